"""The one path from requests to scored candidates, for models and rules, in evaluation and in serving."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import torch
from pydantic import Field
from torch import Tensor
from torch.nn.functional import pad

from chaml_core.data.catalogue import Catalogue
from chaml_core.data.city import Requests, Visits
from chaml_core.data.history import own_places
from chaml_core.models import rules
from chaml_core.models.base import Statistics
from chaml_core.ranking.filtering import ControlFilter
from chaml_core.ranking.shortlist import shortlist
from chaml_core.runtime.cores import in_parallel
from chaml_core.runtime.settings import Settings


class RankingConfig(Settings):
    """Ranking a city's catalogue, in evaluation and in serving."""

    shortlist: int = Field(
        default=500, ge=10, description="In a larger catalogue, only this many likely places are scored."
    )


class Scored(NamedTuple):
    rows: slice  # of the requests
    places: Tensor  # [r, C]
    scores: Tensor  # [r, C]; -inf is padding


Restriction = Callable[[np.ndarray, np.ndarray], None]  # see `ControlFilter.restrict`


def chunks(requests: int, candidates: int, pairs: int) -> list[slice]:
    """Slices of the requests, each with about so many `pairs` of a request and a candidate."""
    size = max(pairs // max(candidates, 64), 1)
    return [slice(start, start + size) for start in range(0, requests, size)]


@dataclass(frozen=True)
class Ranker(ABC):
    catalogue: Catalogue
    counts: Statistics  # of visits and moves: see `rules.count_visits`

    @abstractmethod
    def score(self, visits: Visits, requests: Requests, places: Tensor) -> Tensor:
        """Score `places` [R, C]. Higher is better."""

    @property
    def max_candidates(self) -> int:
        return len(self.catalogue)

    @property
    def pairs_at_once(self) -> int:
        return 131_072

    def rank(
        self, visits: Visits, requests: Requests, k: int = 0, controls: ControlFilter | None = None
    ) -> Iterator[Scored]:
        """Score each request's candidates, of which there are at least `k` if the catalogue has so many."""
        limit = max(self.max_candidates, k)
        parts = chunks(len(requests), min(len(self.catalogue), limit), self.pairs_at_once)

        def scored(rows: slice) -> Scored:
            chunk = requests[rows] if len(parts) > 1 else requests
            restrict = partial(controls.restrict, rows) if controls else None
            places, is_real = self.candidates(visits, chunk, limit, restrict)
            return Scored(rows, places, self.score(visits, chunk, places).masked_fill(~is_real, -torch.inf))

        # Waking a worker takes longer than it could save a single request.
        return in_parallel(scored, parts) if len(parts) > 1 else map(scored, parts)

    def score_lists(self, visits: Visits, requests: Requests, places: Tensor) -> Tensor:
        """Like `score`, for any number of requests."""
        parts = chunks(len(requests), places.shape[1], self.pairs_at_once)
        return torch.cat(list(in_parallel(lambda rows: self.score(visits, requests[rows], places[rows]), parts)))

    @cached_property
    def _popularity_and_xy(self) -> tuple[Tensor, Tensor]:
        """Each coordinate is contiguous, since the prior runs over every place."""
        counted = self.counts["visits"][:-1]
        visits = pad(counted, (0, len(self.catalogue) - len(counted)))  # places that were added since have none
        return rules.smoothed_popularity(visits), self.catalogue.places.xy.T.contiguous().T

    def visits_of_top(self, share: float) -> float:
        """The fewest visits among the most visited `share` of the places."""
        return float(self._sorted_visits[-max(round(share * len(self.catalogue)), 1) :][0])

    @cached_property
    def _sorted_visits(self) -> np.ndarray:
        return np.sort(self.counts["visits"].numpy())

    def candidates(
        self, visits: Visits, requests: Requests, limit: int, restrict: Restriction | None = None
    ) -> tuple[Tensor, Tensor]:
        """Return each request's candidates [R, C], and which of them may be offered [R, C].

        The catalogue's places come first, and then those that only the request's history knows. A catalogue above
        `limit` is cut to a shortlist.
        """
        size, extra = len(self.catalogue), self._history_only_places(visits, requests)
        allowed = np.empty((len(requests), size + extra.shape[1]), bool)
        allowed[:, :size], allowed[:, size:] = self.catalogue.is_public, extra >= 0
        for row, own in enumerate(own_places(visits, requests)):
            own = own[own < size]
            allowed[row, own] = self.catalogue.is_open[own]
        if restrict:
            restrict(allowed, extra)
        if size <= limit:
            listed = np.broadcast_to(np.arange(size), (len(requests), size))
        else:
            most_allowed = max(int(np.count_nonzero(row)) for row in allowed[:, :size])
            count = min(limit, max(most_allowed, 1))
            prior = rules.near_and_popular(*self._popularity_and_xy, visits.origin(requests))
            listed = shortlist(prior, allowed[:, :size], self.counts["move_keys"], visits, requests, count).numpy()
        places = np.concatenate([listed, np.where(extra >= 0, extra, listed[:, :1])], 1)
        is_real = np.concatenate([np.take_along_axis(allowed, listed, 1), allowed[:, size:]], 1)
        return torch.from_numpy(np.ascontiguousarray(places)), torch.from_numpy(is_real)

    def _history_only_places(self, visits: Visits, requests: Requests) -> np.ndarray:
        """Return the places [R, E] among each request's latest visits that the catalogue lacks, padded with -1."""
        size = len(self.catalogue)
        if len(visits.places) == size:
            return np.empty((len(requests), 0), np.int64)
        latest = (own[-rules.HISTORY :] for own in own_places(visits, requests))
        of_requests = [sorted(set(own[own >= size].tolist()), reverse=True) for own in latest]
        width = max(map(len, of_requests))
        return np.array([places + [-1] * (width - len(places)) for places in of_requests], np.int64)


@dataclass(frozen=True)
class RuleRanker(Ranker):
    rule: rules.Rule

    def score(self, visits: Visits, requests: Requests, places: Tensor) -> Tensor:
        return self.rule(self.counts, visits, requests, places)


class FallbackRanker(Ranker):
    """For requests with no history: popular places, near the user's position if it is known."""

    @property
    def max_candidates(self) -> int:
        return RankingConfig().shortlist  # the shortlist goes by these same scores, so it loses nothing

    def score(self, visits: Visits, requests: Requests, places: Tensor) -> Tensor:
        counts = self.counts["visits"]
        popularity = rules.smoothed_popularity(counts[places.clamp(max=len(counts) - 1)])
        return rules.near_and_popular(popularity, visits.places.xy[places], visits.origin(requests)).log()
