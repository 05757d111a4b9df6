"""One city's fitted model, and the one path from requests to ranked places."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from chaml_core.data.catalogue import Catalogue
from chaml_core.data.city import Requests, Visits
from chaml_core.data.history import History
from chaml_core.models import rules
from chaml_core.models.base import Recommender, Statistics, Weights
from chaml_core.ranking.shortlist import shortlist
from chaml_core.runtime.cores import in_parallel
from chaml_core.runtime.errors import ChamlError
from chaml_core.runtime.tensor_trees import to_device

PAIRS_AT_ONCE = 16_384  # of a request and a candidate: small enough for the processor's cache
PAIRS_AT_ONCE_ON_A_GPU = 131_072


@dataclass(frozen=True)
class Candidates:
    places: Tensor  # [R, C]
    is_real: Tensor  # [R, C]


def chunks(requests: int, candidates: int, pairs: int = PAIRS_AT_ONCE) -> Iterator[slice]:
    size = max(pairs // max(candidates, 64), 1)
    return (slice(start, start + size) for start in range(0, requests, size))


@dataclass(frozen=True)
class CityModel:
    name: str
    recommender: Recommender
    weights: Weights
    catalogue: Catalogue
    statistics: Statistics
    counts: Statistics  # for the rules, the shortlist and requests with no history
    last_event_us: int
    shortlist: int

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

    def score_lists(self, visits: Visits, requests: Requests, places: Tensor) -> Tensor:
        """Like `score`, for any number of requests."""
        parts = self._chunks(*places.shape)
        return torch.cat(list(in_parallel(lambda part: self.score(visits, requests[part], places[part]), parts)))

    def _chunks(self, requests: int, candidates: int) -> Iterator[slice]:
        on_cpu = self.recommender.hardware.device == "cpu"
        return chunks(requests, candidates, self.recommender.pairs_at_once if on_cpu else PAIRS_AT_ONCE_ON_A_GPU)

    @cached_property
    def _appeal_and_xy(self) -> tuple[Tensor, Tensor]:
        """Each coordinate is contiguous, since the prior runs over every place."""
        return rules.smoothed_popularity(self.counts["visits"][:-1]), self.catalogue.places.xy.T.contiguous().T

    def prior(self, visits: Visits, requests: Requests) -> Tensor:
        """[R, P] popularity, discounted by distance where the user's position is known."""
        return rules.near_and_popular(*self._appeal_and_xy, visits.origin(requests))

    def candidates(self, visits: Visits, requests: Requests, limit: int) -> Candidates:
        """The catalogue in the order of its ids, then the places that only the request's history knows.

        Of a catalogue above `limit`: the user's own places, where people went from the last one, and the prior's best.
        """
        size = len(self.catalogue)
        if size <= limit:
            listed = torch.arange(size).expand(len(requests), -1)
        else:
            listed = shortlist(self.prior(visits, requests), self.counts["move_keys"], visits, requests, limit)
        if len(visits.places) == size:
            return Candidates(listed.contiguous(), torch.ones_like(listed, dtype=torch.bool))
        own = History.of(visits, requests, rules.HISTORY).own
        extra = own.sort(descending=True).values[:, : int((own >= size).sum(1).max())]
        is_real = torch.cat([torch.ones_like(listed, dtype=torch.bool), extra >= size], 1)
        return Candidates(torch.cat([listed, torch.where(extra >= size, extra, listed[:, :1])], 1), is_real)

    def rank(self, visits: Visits, requests: Requests, k: int = 0) -> Iterator[tuple[slice, Tensor, Tensor]]:
        """Yield a slice of `requests`, its candidates [r, C] and their scores, -inf for padding."""
        limit = max(self.shortlist, k)

        def ranked(part: slice) -> tuple[slice, Tensor, Tensor]:
            candidates = self.candidates(visits, requests[part], limit)
            scores = self.score(visits, requests[part], candidates.places)
            return part, candidates.places, scores.masked_fill(~candidates.is_real, -torch.inf)

        parts = list(self._chunks(len(requests), min(len(self.catalogue), limit)))
        # Waking a worker takes longer than it could save a single request.
        return in_parallel(ranked, parts) if len(parts) > 1 else map(ranked, parts)
