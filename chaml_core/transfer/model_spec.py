"""Fits a city's model from starting weights, and scores starting weights on the validation cities in that way."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import pyarrow as pa
import torch

from chaml_core.data.catalogue import Catalogue, column
from chaml_core.data.city import City
from chaml_core.data.privacy import PrivacyConfig
from chaml_core.models.base import Weights, network_weights
from chaml_core.models.registry import RecommenderSpec
from chaml_core.models.rules import count_visits
from chaml_core.ranking.city_model import CityModel
from chaml_core.ranking.metrics import full_ranks, ndcg
from chaml_core.ranking.ranker import RankingConfig
from chaml_core.runtime.cores import one_thread
from chaml_core.runtime.randomness import make_rng, shuffled
from chaml_core.transfer.base import Adaptation
from chaml_core.transfer.registry import ADAPTATIONS, transfer_method
from chaml_core.transfer.weights import frozen

MAX_VALIDATION_REQUESTS = 2000


@dataclass(frozen=True)
class ModelSpec:
    """All that fitting a city reads, besides the city and the starting weights."""

    recommender: RecommenderSpec
    adaptation: Adaptation
    ranking: RankingConfig
    privacy: PrivacyConfig

    @classmethod
    def of(cls, settings: Mapping[str, Any]) -> Self:
        adaptation = ADAPTATIONS[transfer_method(settings).adaptation].of(settings)
        ranking = RankingConfig.model_validate(settings["ranking"])
        privacy = PrivacyConfig.model_validate(settings["privacy"])
        return cls(RecommenderSpec.of(settings), adaptation, ranking, privacy)

    @one_thread()
    def fit(self, initial_weights: Weights, city: City, catalogue: Catalogue, *, adapt: bool = True) -> CityModel:
        """Adapt on episodes, and only then take the statistics of all events, which hold the episodes' answers."""
        recommender = self.recommender.build(len(catalogue.categories))
        weights = self.adaptation.adapt_to(city, recommender, initial_weights) if adapt else initial_weights
        return CityModel(
            catalogue=self.privacy.applied_to(city, catalogue),
            counts=count_visits(city),
            name=city.name,
            recommender=recommender,
            weights=frozen(network_weights(weights)),
            statistics=recommender.statistics(city),
            last_event_us=int(city.visits.time[city.seen].numpy().max(initial=0)),
            shortlist=self.ranking.shortlist,
        )


class Validator:
    """Scores starting weights. Each of `cities` is a training part, its catalogue, and all of its samples."""

    def __init__(self, spec: ModelSpec, cities: Sequence[tuple[City, Catalogue, pa.Table]]) -> None:
        self._spec = spec
        self._cities = []
        for city, catalogue, samples in cities:
            rows = shuffled(column(samples, "is_test").nonzero()[:, 0], make_rng("validation", city.name))
            rows = rows[: max(MAX_VALIDATION_REQUESTS // len(cities), 200)].sort().values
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
