"""Episodes: a city's statistics from before a cut, and its requests from after it."""

import threading
from functools import cached_property

import torch
from cachetools import LRUCache, cached
from torch import Tensor

from chaml_core.data.city import City
from chaml_core.models.base import Batch, Statistics
from chaml_core.models.config import RelationalConfig
from chaml_core.models.relational.candidates import draw_candidates
from chaml_core.models.relational.features import relational_inputs
from chaml_core.models.relational.statistics import city_statistics

STATISTICS_BYTES = 1_200_000_000
MIN_THINNED_USERS = 40
CUT_RANGE = (0.15, 0.85)  # as shares of the events
SUPPORT_CUT = 0.5
POSITION_DROPOUT = 0.15  # a log that has positions must still serve requests without one


class CutEpisode:
    """The events `included` [N], cut at the time `cut`."""

    def __init__(self, city: City, included: Tensor, cut: int, config: RelationalConfig) -> None:
        self.city, self.cut, self._config = city, cut, config
        self.key = object()  # names it in the cache without keeping its city alive
        visits = city.visits
        self.before = included & (visits.time < cut)
        known = city.listed.clone()
        known[visits.place[self.before]] = True
        rows = (included & (visits.time >= cut) & (city.is_support | city.is_query)).nonzero()[:, 0]
        # An answer that no ranking could contain teaches nothing, but that a place with no visits is a good bet.
        self.rows = rows[known[visits.place[rows]] | (visits.visit_number[rows] > 0)]
        self.users = visits.user[self.rows].unique()

    @classmethod
    def at_share(cls, city: City, included: Tensor, share: float, config: RelationalConfig) -> "CutEpisode | None":
        """Cut after `share` of the events, and never inside the slice that the place vectors saw."""
        times = city.visits.time[included]
        if not len(times):
            return None
        cut = max(int(times.kthvalue(int(share * (len(times) - 1)) + 1).values), int(times.min()) + 1)
        episode = cls(city, included, max(cut, city.slice_end), config)
        return episode if len(episode.rows) else None

    @property
    def statistics(self) -> Statistics:
        return _statistics_of(self)

    @cached_property
    def _past(self) -> "CutEpisode | None":
        """The episode on which a city with only the events before the cut would be adapted."""
        return CutEpisode.at_share(self.city, self.before, SUPPORT_CUT, self._config)

    def support(self, users: Tensor, rng: torch.Generator) -> Batch | None:
        return self._past.sample(self._config.support_requests, rng) if self._past else None

    def sample(self, count: int, rng: torch.Generator) -> Batch:
        rows = self.rows[torch.randperm(len(self.rows), generator=rng)[:count]]
        return self._batch(rows, torch.ones(len(rows)), rng)

    def query(self, users: Tensor, rng: torch.Generator) -> Batch:
        """One request of each user, then more at random. The weights make every event of these users count alike."""
        owner = self.city.visits.user
        rows = self.rows[torch.isin(owner[self.rows], users)]
        _, user, have = owner[rows].unique_consecutive(return_inverse=True, return_counts=True)
        key = torch.rand(len(rows), generator=rng)
        lowest = torch.ones(len(have)).scatter_reduce(0, user, key, "amin")
        count = max(min(self._config.query_requests, len(rows) // 2), len(have))
        chosen = torch.where(key == lowest[user], -1, key).topk(count, largest=False).indices
        weight = (have / torch.bincount(user[chosen], minlength=len(have)))[user[chosen]]
        return self._batch(rows[chosen], weight, rng)

    mixed = query

    def _batch(self, rows: Tensor, weight: Tensor, rng: torch.Generator) -> Batch:
        visits, config, statistics = self.city.visits, self._config, self.statistics
        candidates, stands_for = draw_candidates(statistics, visits, rows, config.candidates, config.history, rng)
        requests = visits.moments[rows]
        requests.position[torch.rand(len(rows), generator=rng) < POSITION_DROPOUT] = torch.nan
        inputs = relational_inputs(statistics, visits, requests, candidates, config.history)
        return Batch(inputs, visits.user[rows], weight, stands_for)


def _bytes_held(statistics: Statistics) -> int:
    return sum(table.nbytes for table in statistics.values())


@cached(LRUCache(STATISTICS_BYTES, _bytes_held), key=lambda episode: episode.key, lock=threading.Lock())
def _statistics_of(episode: CutEpisode) -> Statistics:
    """Kept for all episodes of all cities, they would fill the memory. One that was dropped is computed again."""
    return city_statistics(episode.city, episode.before)


def draw_episodes(city: City, config: RelationalConfig, rng: torch.Generator) -> list[CutEpisode]:
    """Cuts spread over the city's time. Two in three keep only some users, so that a rich city imitates a cold one."""
    user = city.visits.user
    users = int(user.max()) + 1
    episodes = []
    for index in range(config.episodes):
        kept = max((1, 1 / 2, 1 / 6)[index % 3], MIN_THINNED_USERS / users)
        included = city.seen & (torch.rand(users, generator=rng) < kept)[user]
        share = CUT_RANGE[0] + (CUT_RANGE[1] - CUT_RANGE[0]) * (index + 0.5) / config.episodes
        episodes.append(CutEpisode.at_share(city, included, share, config))
    return [episode for episode in episodes if episode]
