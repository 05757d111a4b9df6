"""One city's fitted model."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from chaml_core.data.city import Requests, Visits
from chaml_core.models.base import Recommender, Statistics, Weights
from chaml_core.ranking.ranker import FallbackRanker, Ranker
from chaml_core.runtime.errors import ChamlError
from chaml_core.runtime.tensor_trees import to_device


@dataclass(frozen=True)
class CityModel(Ranker):
    name: str
    recommender: Recommender
    weights: Weights
    statistics: Statistics
    last_event_us: int
    shortlist: int

    @property
    def max_candidates(self) -> int:
        return self.shortlist

    @property
    def pairs_at_once(self) -> int:
        return self.recommender.pairs_at_once if self.recommender.hardware.device == "cpu" else super().pairs_at_once

    @cached_property
    def fallback(self) -> Ranker:
        return FallbackRanker(self.catalogue, self.counts)

    @cached_property
    def _weights_on_device(self) -> Weights:
        return to_device(self.weights, self.recommender.hardware.device)

    @torch.no_grad()
    def score(self, visits: Visits, requests: Requests, places: Tensor) -> Tensor:
        """[R, C] for requests that have a history."""
        inputs = self.recommender.inputs(self.statistics, visits, requests, places)
        scores = self.recommender.scores(self._weights_on_device, inputs)
        if not scores.isfinite().all():
            raise ChamlError(f"The model gives scores that are not numbers in {self.name}: its training diverged.")
        return scores
