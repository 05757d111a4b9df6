"""Episodes: a city's statistics from before a cut, and its requests from after it."""

import threading
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from cachetools import LRUCache
from torch import Tensor

from chaml_core.data.city import City
from chaml_core.data.history import RowsByUser, ragged
from chaml_core.data.signal_config import NO_SIGNALS, SignalConfig
from chaml_core.models.base import Batch, Statistics
from chaml_core.models.relational.candidates import draw_candidates
from chaml_core.models.relational.config import RelationalConfig
from chaml_core.models.relational.features import relational_inputs
from chaml_core.models.relational.signal_features import event_weights
from chaml_core.models.relational.statistics import city_statistics
from chaml_core.runtime.allocator import release_freed_memory
from chaml_core.runtime.randomness import choose, make_rng, shuffled

STATISTICS_BYTES = 1_200_000_000
BYTES_A_PLACE = 1500  # about, in one episode's statistics
FEWEST_EPISODES = 6
EVENTS_KEPT = 2_000_000  # a city keeps as many episodes as have masks over this many events
MIN_THINNED_USERS = 40
CUT_RANGE = (0.15, 0.85)  # as shares of the events
SUPPORT_CUT = 0.5
DAY_ZERO_USERS = (0, 20, 5, 0, 60, 12, 0, 30)  # counted in a day-zero episode, in turn
LEFT_OUT_SHARE = 0.15  # of positions, of context and of visits elsewhere: a request may come without any of them
LEAST_WEIGHT = 1e-3  # so that no batch weighs nothing


class StatisticsCache:
    """The statistics of the episodes used last, for any number of cities and threads. All would fill the memory."""

    def __init__(self, max_bytes: int = STATISTICS_BYTES) -> None:
        self._kept: LRUCache[object, Statistics] = LRUCache(max_bytes, _bytes_held)
        self._lock = threading.Lock()
        self._bytes_since_release = 0

    def get(self, key: object, compute: Callable[[], Statistics]) -> Statistics:
        with self._lock:
            if key in self._kept:
                return self._kept[key]
        statistics = compute()  # outside the lock, so that other threads go on
        if _bytes_held(statistics) <= self._kept.maxsize:
            with self._lock:
                self._kept[key] = statistics
                self._release_now_and_then(_bytes_held(statistics))
        return statistics

    def _release_now_and_then(self, added_bytes: int) -> None:
        """Evicted tables leave holes in the heap that others seldom fit. They would double a large run's memory."""
        self._bytes_since_release += added_bytes
        if self._bytes_since_release > STATISTICS_BYTES / 2:
            self._bytes_since_release = 0
            release_freed_memory()


def _bytes_held(statistics: Statistics) -> int:
    return sum(table.nbytes for table in statistics.values())


class CutEpisode:
    """The events `included` [N], cut at the time `cut`. With no `cache`, it has one of its own."""

    def __init__(
        self,
        city: City,
        included: Tensor,
        cut: int,
        config: RelationalConfig,
        cache: StatisticsCache | None = None,
        signals: SignalConfig = NO_SIGNALS,
    ) -> None:
        self.city, self.cut, self._config, self._signals = city, cut, config, signals
        self._cache = cache or StatisticsCache()
        self._key = object()  # names it in the cache without keeping its city alive
        visits = city.visits
        self.before = included & (visits.time < cut)
        known, place = city.listed.numpy().copy(), visits.place.numpy()
        known[place[self.before.numpy()]] = True
        # An answer that no ranking could contain teaches nothing, but that a place with no visits is a good bet.
        reachable = torch.from_numpy(known[place]) | (visits.visit_number > 0)
        is_sample = city.is_support | city.is_query | (visits.is_arrival & bool(config.newcomer_weight))
        self._asked = RowsByUser(visits, included & ~self.before & is_sample & reachable)
        self.known = torch.from_numpy(known)
        self.rows, self.users = self._asked.rows, self._asked.counts.nonzero()[:, 0]

    @classmethod
    def at_share(
        cls,
        city: City,
        included: Tensor,
        share: float,
        config: RelationalConfig,
        cache: StatisticsCache | None = None,
        signals: SignalConfig = NO_SIGNALS,
    ) -> Self | None:
        """Cut after `share` of the events, and never inside the slice that the place vectors saw."""
        times = city.visits.time.numpy()[included.numpy()]
        if not len(times):
            return None
        cut = max(int(np.partition(times, at := int(share * (len(times) - 1)))[at]), int(times.min()) + 1)
        episode = cls(city, included, max(cut, city.slice_end), config, cache, signals)
        return episode if len(episode.rows) else None

    @property
    def statistics(self) -> Statistics:
        return self._cache.get(self._key, lambda: city_statistics(self.city, self.before, signals=self._signals))

    @cached_property
    def _past(self) -> "CutEpisode | None":
        """The episode on which a city with only the events before the cut would be adapted."""
        return CutEpisode.at_share(self.city, self.before, SUPPORT_CUT, self._config, self._cache, self._signals)

    def support(self, users: Tensor, rng: torch.Generator) -> Batch | None:
        return self._past.sample(self._config.support_requests, rng) if self._past else None

    def sample(self, count: int, rng: torch.Generator) -> Batch:
        rows = self.rows[choose(len(self.rows), count, rng)]
        return self._batch(rows, torch.ones(len(rows)), rng)

    def query(self, users: Tensor, rng: torch.Generator) -> Batch:
        """One request of each user, then more at random. The weights make every event of these users count alike."""
        have = self._asked.counts[users]
        user, within = ragged(have)
        rows = self._asked.at(users[user], within)
        key = torch.rand(len(rows), generator=rng)
        lowest = torch.ones(len(have)).scatter_reduce(0, user, key, "amin")
        count = max(min(self._config.query_requests, len(rows) // 2), len(have))
        chosen = torch.where(key == lowest[user], -1, key).topk(count, largest=False).indices
        weight = (have / torch.bincount(user[chosen], minlength=len(have)))[user[chosen]]
        return self._batch(rows[chosen], weight, rng)

    mixed = query

    def _batch(self, rows: Tensor, weight: Tensor, rng: torch.Generator) -> Batch:
        visits, config, statistics = self.city.visits, self._config, self.statistics
        candidates, importance_weight = draw_candidates(
            statistics, visits, rows, config.candidates, config.history, rng
        )
        requests = visits.requests[rows]
        weight = weight * event_weights(statistics, requests.signals, self._signals).clamp(min=LEAST_WEIGHT)
        weight = weight * torch.where(requests.length > 0, 1, config.newcomer_weight or 1)
        left_out = torch.rand(3, len(rows), generator=rng) < LEFT_OUT_SHARE
        requests.position[left_out[0]] = requests.signals[left_out[1]] = torch.nan
        requests.elsewhere[left_out[2]] = requests.elsewhere_category[left_out[2]] = 0
        inputs = relational_inputs(statistics, visits, requests, candidates, config.history, self._signals)
        return Batch(inputs, visits.user[rows], weight, importance_weight)


class DayZeroEpisode(CutEpisode):
    """A city that has just been added: its place table is whole, and only a few users are counted.

    Requests still bring their users' own histories. There is too little to adapt on, so it has no support set.
    """

    counted_users = 0

    @property
    def statistics(self) -> Statistics:
        return self._cache.get(self._key, self._early_statistics)

    def _early_statistics(self) -> Statistics:
        user = self.city.visits.user
        everybody = user[self.before].unique_consecutive()
        counted = shuffled(everybody, make_rng("day zero", self.city.name, self.cut))[: self.counted_users]
        return city_statistics(self.city, self.before & torch.isin(user, counted), self.known, self._signals)

    def support(self, users: Tensor, rng: torch.Generator) -> None:
        return None


class CutEpisodes(Sequence[CutEpisode]):
    """Cuts spread over the city's time, each made when it is first asked for.

    A large catalogue gets only as many as the cache has room for. Otherwise every step would count the city again.
    """

    def __init__(
        self,
        city: City,
        config: RelationalConfig,
        seed: int,
        cache: StatisticsCache | None = None,
        signals: SignalConfig = NO_SIGNALS,
    ) -> None:
        self._city, self._config, self._seed, self._signals = city, config, seed, signals
        self._cache = cache or StatisticsCache()
        self._made: LRUCache[int, CutEpisode | None] = LRUCache(max(EVENTS_KEPT // len(city.visits), 2))
        room = STATISTICS_BYTES / BYTES_A_PLACE / len(city.visits.places) / (1 + config.day_zero_share)
        self._ordinary_count = min(config.episodes, max(int(room), FEWEST_EPISODES))
        self._day_zero_count = round(config.day_zero_share * self._ordinary_count)
        has_requests = any(map(self._episode, range(self._ordinary_count)))
        self._count = self._ordinary_count + self._day_zero_count if has_requests else 0

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, index: Any) -> Any:
        """An episode with no request gives way to the next."""
        first = range(self._count)[index]
        return next(filter(None, (self._episode((first + on) % self._count) for on in range(self._count))))

    def _episode(self, index: int) -> CutEpisode | None:
        if index not in self._made:
            ordinary = self._ordinary_count
            self._made[index] = self._thinned(index) if index < ordinary else self._day_zero(index - ordinary)
        return self._made[index]

    def _thinned(self, index: int) -> CutEpisode | None:
        """Two in three keep only some users, so that a rich city imitates a cold one."""
        city, user = self._city, self._city.visits.user
        users = int(user[-1]) + 1
        kept = max((1, 1 / 2, 1 / 6)[index % 3], MIN_THINNED_USERS / users)
        draw = torch.rand(users, generator=make_rng(self._seed, "episode", city.name, index))
        included = city.seen & (draw < kept).index_select(0, user)
        return CutEpisode.at_share(
            city, included, _cut_share(index, self._ordinary_count), self._config, self._cache, self._signals
        )

    def _day_zero(self, index: int) -> CutEpisode | None:
        share = _cut_share(index, self._day_zero_count)
        episode = DayZeroEpisode.at_share(self._city, self._city.seen, share, self._config, self._cache, self._signals)
        if episode:
            episode.counted_users = DAY_ZERO_USERS[index % len(DAY_ZERO_USERS)]
        return episode


def _cut_share(index: int, count: int) -> float:
    return CUT_RANGE[0] + (CUT_RANGE[1] - CUT_RANGE[0]) * (index + 0.5) / count
