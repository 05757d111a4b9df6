"""The one path from requests to scored candidates, for models and rules, in evaluation and in serving."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
from pydantic import Field
from torch import Tensor

from chaml_core.data.catalogue import Catalogue
from chaml_core.data.city import Requests, Visits
from chaml_core.data.history import History
from chaml_core.models import rules
from chaml_core.models.base import Statistics
from chaml_core.ranking.shortlist import shortlist
from chaml_core.runtime.cores import in_parallel
from chaml_core.runtime.settings import Settings


class RankingConfig(Settings):
    """Ranking a city's catalogue, in evaluation and in serving."""

    shortlist: int = Field(
        default=500, ge=10, description="In a larger catalogue, only this many likely places are scored."
    )


class Candidates(NamedTuple):
    places: Tensor  # [R, C]
    is_real: Tensor  # [R, C]


class Scored(NamedTuple):
    rows: slice  # of the requests
    places: Tensor  # [r, C]
    scores: Tensor  # [r, C]; -inf is padding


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
        """[R, C] for `places` [R, C]. Higher is better."""

    @property
    def max_candidates(self) -> int:
        return len(self.catalogue)

    @property
    def pairs_at_once(self) -> int:
        return 131_072

    def rank(self, visits: Visits, requests: Requests, k: int = 0) -> Iterator[Scored]:
        """Score each request's candidates, of which there are at least `k` if the catalogue has so many."""
        limit = max(self.max_candidates, k)

        def scored(rows: slice) -> Scored:
            chunk = requests[rows]
            places, is_real = self.candidates(visits, chunk, limit)
            return Scored(rows, places, self.score(visits, chunk, places).masked_fill(~is_real, -torch.inf))

        parts = chunks(len(requests), min(len(self.catalogue), limit), self.pairs_at_once)
        # Waking a worker takes longer than it could save a single request.
        return in_parallel(scored, parts) if len(parts) > 1 else map(scored, parts)

    def score_lists(self, visits: Visits, requests: Requests, places: Tensor) -> Tensor:
        """Like `score`, for any number of requests."""
        parts = chunks(len(requests), places.shape[1], self.pairs_at_once)
        return torch.cat(list(in_parallel(lambda rows: self.score(visits, requests[rows], places[rows]), parts)))

    @cached_property
    def _popularity_and_xy(self) -> tuple[Tensor, Tensor]:
        """Each coordinate is contiguous, since the prior runs over every place."""
        return rules.smoothed_popularity(self.counts["visits"][:-1]), self.catalogue.places.xy.T.contiguous().T

    def prior(self, visits: Visits, requests: Requests) -> Tensor:
        """[R, P] popularity, discounted by distance where the user's position is known."""
        return rules.near_and_popular(*self._popularity_and_xy, visits.origin(requests))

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


@dataclass(frozen=True)
class RuleRanker(Ranker):
    rule: rules.Rule

    def score(self, visits: Visits, requests: Requests, places: Tensor) -> Tensor:
        return self.rule(self.counts, visits, requests, places)


class FallbackRanker(Ranker):
    """For requests with no history: popular places, near the user's position if it is known."""

    def score(self, visits: Visits, requests: Requests, places: Tensor) -> Tensor:
        return self.prior(visits, requests).log().gather(1, places)
