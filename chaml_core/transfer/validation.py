"""Scores starting weights on the validation cities, as a target city would use them: adapt, then rank."""

from collections.abc import Sequence

import pyarrow as pa
import torch

from chaml_core.data.catalogue import Catalogue, column
from chaml_core.data.city import City
from chaml_core.models.base import Weights
from chaml_core.ranking.metrics import full_ranks, ndcg
from chaml_core.runtime.randomness import make_rng, shuffled
from chaml_core.transfer.model_spec import ModelSpec

MAX_REQUESTS = 2000


class Validator:
    """`cities` holds each city's training part, its catalogue, and its samples with the held-out events."""

    def __init__(self, spec: ModelSpec, cities: Sequence[tuple[City, Catalogue, pa.Table]]) -> None:
        self._spec = spec
        self._cities = []
        for city, catalogue, samples in cities:
            rows = shuffled(column(samples, "is_test").nonzero()[:, 0], make_rng("validation", city.name))
            rows = rows[: max(MAX_REQUESTS // len(cities), 200)].sort().values
            self._cities.append((city, catalogue, catalogue.encode(samples).visits, rows))

    def __call__(self, initial_weights: Weights) -> tuple[float, float]:
        """NDCG@10 on the whole catalogue, and the mean log-likelihood of the answers that it holds."""
        ranks, likelihoods = [], []
        for city, catalogue, visits, rows in self._cities:
            model = self._spec.fit(initial_weights, city, catalogue)
            rank, likelihood, _ = full_ranks(model.rank(visits, visits.requests[rows]), visits.place[rows])
            ranks.append(rank)
            likelihoods.append(likelihood[rank.isfinite()])
        return float(ndcg(torch.cat(ranks).numpy(), 10).mean()), float(torch.cat(likelihoods).mean().nan_to_num())
