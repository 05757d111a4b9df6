"""On what occasions people come to each place: after how long a gap, and at what hour as a newcomer or on a weekend."""

from typing import NamedTuple

import numpy as np
import torch
from numpy import float32 as f32
from torch import Tensor

from chaml_core.data.city import Requests, Visits
from chaml_core.data.clock import DAY_US, HOUR_US
from chaml_core.models.base import Statistics
from chaml_core.models.relational.arithmetic import SATURDAY, log_count, weekday
from chaml_core.models.relational.columns import columns_of
from chaml_core.models.relational.pair_features import PAIR, Candidates
from chaml_core.runtime.compiled import array, compiled

GAP_EDGES = np.array([0.3, 1.5, 6, 30, 150])  # hours between the classes of gaps
LONG_GAP, NEWCOMER = len(GAP_EDGES), len(GAP_EDGES) + 1  # the last two classes
GAP_PRIOR = f32(4)  # visits with the city's gaps that every place is given
# The kinds of visits that are counted around the clock. A return is a newcomer's visit, or one after a long gap.
PROFILE = columns_of(("first_visits", "newcomers", "returns", "weekdays", "weekends"))
# A visit is shared between the two nearest of so many hours, and read from them likewise: a kernel in a small table.
CLOCK_POINTS = 8


class _OccasionTables(NamedTuple):
    gaps: np.ndarray  # [places, classes of gaps]
    city_gaps: np.ndarray  # its sum over the places
    hour_profiles: np.ndarray  # [places, PROFILE, CLOCK_POINTS]
    city_hour_profiles: np.ndarray


def occasion_statistics(visits: Visits, rows: Tensor, size: int) -> Statistics:
    """Count the tables of `_OccasionTables` from the events `rows`."""
    place, local_time = array(visits.place[rows]), array(visits.requests.local_time[rows])
    gap_class = _gap_class(array(visits.gap[rows]))
    gaps = np.bincount(place * (NEWCOMER + 1) + gap_class, minlength=size * (NEWCOMER + 1)).reshape(size, -1)
    profiles = _count_around_the_clock(place, local_time, gap_class, array(visits.visit_number[rows]) == 0, size)
    tables = _OccasionTables(gaps, gaps.sum(0), profiles, profiles.sum(0))
    return {name: torch.from_numpy(table).float() for name, table in tables._asdict().items()}


def add_occasions(
    pair: np.ndarray, lists: Candidates, statistics: Statistics, visits: Visits, requests: Requests
) -> None:
    """Fill in the columns of `pair` that compare the request's gap and hour with those of a place's visits."""
    has_history, gap = array(requests.length) > 0, np.full(len(requests), np.nan, f32)
    last_time = array(visits.time)[array(requests.end)[has_history] - 1]
    gap[has_history] = (array(requests.time)[has_history] - last_time) / HOUR_US
    _add(pair, lists, _OccasionTables(*(array(statistics[name]) for name in _OccasionTables._fields)), _gap_class(gap))


def _gap_class(hours: np.ndarray) -> np.ndarray:
    return np.where(np.isnan(hours), NEWCOMER, GAP_EDGES.searchsorted(hours, "right"))


@compiled
def _on_the_clock(local_time: int) -> tuple[int, int, f32]:
    """Return the clock points before and after this time, and the weight of the later one."""
    position = local_time % DAY_US * CLOCK_POINTS / DAY_US
    before = int(position)
    return before, (before + 1) % CLOCK_POINTS, f32(position - before)


@compiled
def _count_around_the_clock(
    place: np.ndarray, local_time: np.ndarray, gap_class: np.ndarray, is_first_visit: np.ndarray, size: int
) -> np.ndarray:
    profiles, counts_for = np.zeros((size, len(PROFILE), CLOCK_POINTS), f32), np.empty(len(PROFILE), f32)
    for at in range(len(place)):
        counts_for[PROFILE.first_visits] = is_first_visit[at]
        counts_for[PROFILE.newcomers] = gap_class[at] == NEWCOMER
        counts_for[PROFILE.returns] = gap_class[at] >= LONG_GAP
        counts_for[PROFILE.weekends] = weekday(local_time[at]) >= SATURDAY
        counts_for[PROFILE.weekdays] = 1 - counts_for[PROFILE.weekends]
        before, after, share = _on_the_clock(local_time[at])
        for k in range(len(PROFILE)):
            profiles[place[at], k, before] += counts_for[k] * (1 - share)
            profiles[place[at], k, after] += counts_for[k] * share
    return profiles


@compiled
def _near_this_hour(profiles: np.ndarray, kind: int, clock: tuple[int, int, f32]) -> f32:
    """About how many visits of this kind came within two hours. `profiles` is [PROFILE, CLOCK_POINTS]."""
    before, after, share = clock
    return f32(1.5) * (profiles[kind, before] * (f32(1) - share) + profiles[kind, after] * share)


@compiled
def _add(pair: np.ndarray, lists: Candidates, tables: _OccasionTables, gap_class: np.ndarray) -> None:
    for r in range(len(pair)):
        clock, gap = _on_the_clock(lists.local_time[r]), gap_class[r]
        day_type = PROFILE.weekends if weekday(lists.local_time[r]) >= SATURDAY else PROFILE.weekdays
        city_share = (tables.city_gaps[gap] + f32(1)) / (tables.city_gaps.sum() + f32(len(tables.city_gaps)))
        city_newcomers = _near_this_hour(tables.city_hour_profiles, PROFILE.newcomers, clock)
        for c in range(pair.shape[1]):
            features, gaps, profiles = pair[r, c], tables.gaps[lists.row[r, c]], tables.hour_profiles[lists.row[r, c]]
            features[PAIR.similar_gap_log_visits] = log_count(gaps[gap]) / f32(1.5)
            features[PAIR.similar_gap_lift] = np.log((gaps[gap] / city_share + GAP_PRIOR) / (gaps.sum() + GAP_PRIOR))
            of_city = (gaps[gap] + f32(0.2)) / (tables.city_gaps[gap] + f32(5))
            features[PAIR.similar_gap_log_share] = np.log(of_city) / f32(2) + f32(2)

            newcomers = _near_this_hour(profiles, PROFILE.newcomers, clock)
            visits = _near_this_hour(profiles, PROFILE.weekdays, clock)
            visits += _near_this_hour(profiles, PROFILE.weekends, clock)
            features[PAIR.near_hour_log_visits] = log_count(visits) / f32(1.5)
            features[PAIR.near_hour_log_visitors] = log_count(_near_this_hour(profiles, PROFILE.first_visits, clock))
            features[PAIR.near_hour_log_day_type] = log_count(_near_this_hour(profiles, day_type, clock)) / f32(1.5)
            features[PAIR.near_hour_log_returns] = log_count(_near_this_hour(profiles, PROFILE.returns, clock))
            features[PAIR.near_hour_log_newcomers] = log_count(newcomers)
            if gap == NEWCOMER:
                of_city = (newcomers + f32(0.1) * gaps[NEWCOMER] + f32(0.05)) / (city_newcomers + f32(2))
                features[PAIR.near_hour_log_newcomer_share] = np.log(of_city) / f32(2) + f32(2)
