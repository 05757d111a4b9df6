"""One city's fitted model."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from chaml_core.data.city import Requests, Visits
from chaml_core.models.base import Recommender, Statistics, Weights
from chaml_core.ranking.probability import Calibration
from chaml_core.ranking.ranker import FallbackRanker, Ranker
from chaml_core.runtime.errors import ChamlError


@dataclass(frozen=True)
class CityModel(Ranker):
    name: str
    recommender: Recommender
    weights: Weights
    statistics: Statistics
    last_event_us: int
    shortlist: int
    calibration: Calibration = field(default_factory=Calibration)

    @property
    def max_candidates(self) -> int:
        return self.shortlist

    @property
    def pairs_at_once(self) -> int:
        return self.recommender.pairs_at_once if self.recommender.hardware.device == "cpu" else super().pairs_at_once

    @cached_property
    def for_newcomers(self) -> Ranker:
        """The ranker for requests with no history in the city."""
        return self if self.recommender.ranks_newcomers else FallbackRanker(self.catalogue, self.counts)

    @cached_property
    def _scorer(self) -> Callable[[Any], Tensor]:
        return self.recommender.scorer(self.weights)

    @torch.no_grad()
    def score(self, visits: Visits, requests: Requests, places: Tensor) -> Tensor:
        """Score `places` [R, C]. Requests have a history, unless `for_newcomers` gave this model."""
        inputs = self.recommender.inputs(self.statistics, visits, requests, places)
        scores = self._scorer(inputs)
        if not np.isfinite(scores.numpy()).all():
            raise ChamlError(f"The model gives scores that are not numbers in {self.name}: its training diverged.")
        return scores
