"""How each place is used. These traits tell an office from an airport where no category does."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from chaml_core.data.city import Visits
from chaml_core.data.clock import DAY_US, HOUR_US
from chaml_core.models.relational.columns import columns_of, prefixed
from chaml_core.models.relational.place_spread import SPREAD_TRAITS, spread_traits
from chaml_core.runtime.compiled import array, compiled

# Sums over a place's events, which are set against the mean place's. Formulas: `_count_usage`.
USAGE_AMOUNTS = ("visits", "visitors", "visits_7_days", "visits_45_days", "new_visitors_30_days")
# A place's newcomers came there first in the city. Its early visits are among a user's first few.
ARRIVAL_AMOUNTS = ("visits_1_day", "newcomers", "newcomers_30_days", "early_visits")
AMOUNTS = USAGE_AMOUNTS + ARRIVAL_AMOUNTS
# Means over the arrivals at a place or the departures from it, minus the city's. Formulas: `_sum_means`.
MEANS = (
    "log_hours_to_return",
    "arrival_log_gap",
    "arrival_log_km",
    "visitor_log_history_length",
    "departure_log_gap",
    "departure_log_km",
    "departure_to_same_place",
    "departure_to_new_place",
)
# Formulas: `place_traits`.
USAGE_TRAITS = (
    "visited",
    "log_visits",
    "log_visitors",
    *prefixed("relative_", USAGE_AMOUNTS),
    "log_days_since_latest",
    "log_days_since_earliest",
    "log_visits_a_visitor",
    "return_rate",
    *prefixed("mean_", MEANS),
)
ARRIVAL_TRAITS = (
    *prefixed("relative_", ARRIVAL_AMOUNTS),
    "log_newcomers",
    "block_log_places",
    "block_relative_visitors",
)
PLACE_TRAITS = USAGE_TRAITS + ARRIVAL_TRAITS + SPREAD_TRAITS
USAGE = columns_of((*AMOUNTS, "returning_visitors", "days_since_latest", "days_since_earliest"))
MEAN = columns_of(MEANS)
EARLY_VISITS = 4
BLOCK_KM = 0.5  # the side of the squares in which places and visitors are summed
MEAN_PRIOR = 3  # events at the city's mean that every place is given


class _Events(NamedTuple):
    """[N] which events count, and columns of `Visits`."""

    included: np.ndarray
    place: np.ndarray
    previous_place: np.ndarray
    time: np.ndarray
    visit_number: np.ndarray
    next_visit: np.ndarray
    gap: np.ndarray
    travelled: np.ndarray
    history_length: np.ndarray


def place_traits(visits: Visits, included: Tensor, size: int) -> Tensor:
    """[size, PLACE_TRAITS] from the events `included` [N]."""
    events = _Events(
        included=array(included),
        place=array(visits.place),
        previous_place=array(visits.previous_place),
        time=array(visits.time),
        visit_number=array(visits.visit_number),
        next_visit=array(visits.next_visit),
        gap=array(visits.gap),
        travelled=array(visits.travelled),
        history_length=array(visits.requests.length),
    )
    rows = np.flatnonzero(events.included)
    usage = torch.from_numpy(_count_usage(events, rows, size))
    count, visitors = usage[:, USAGE.visits], usage[:, USAGE.visitors]
    visited = (count > 0).float()

    amounts = usage[:, : len(AMOUNTS)]
    mean_place = (amounts.sum(0) / visited.sum().clamp(min=1)).clamp(min=1e-9)
    relative = (amounts / mean_place + 0.05).log() / 2

    sums, counts = map(torch.from_numpy, _sum_means(events, rows, size))
    city_mean = sums.sum(0) / counts.sum(0).clamp(min=1)
    means = 2 * (sums - counts * city_mean) / (counts + MEAN_PRIOR)

    square = (visits.places.xy.numpy() // BLOCK_KM).astype(np.int64)
    block = torch.from_numpy(np.unique(square[:, 0] << 32 | square[:, 1] & 0xFFFFFFFF, return_inverse=True)[1])
    block_places, block_visitors = (pad(torch.bincount(block, one[:-1])[block], (0, 1)) for one in (visited, visitors))

    traits = {
        "log_newcomers": (usage[:, USAGE.newcomers] + 1).log() / 2,
        "block_log_places": block_places.log1p() / 2,
        "block_relative_visitors": (block_visitors / visitors.sum().clamp(min=1) + 1e-3).log() / 2 + 2,
        "visited": visited,
        "log_visits": (count + 1).log() / 3,
        "log_visitors": (visitors + 1).log() / 3,
        "log_days_since_latest": (usage[:, USAGE.days_since_latest] + 1).log() / 3,
        "log_days_since_earliest": (usage[:, USAGE.days_since_earliest] + 1).log() / 3,
        "log_visits_a_visitor": ((count + 1) / (visitors + 1)).log(),
        "return_rate": 2 * (usage[:, USAGE.returning_visitors] + 0.3) / (visitors + 1.5),
        **dict(zip(prefixed("relative_", AMOUNTS), relative.unbind(1), strict=True)),
        **dict(zip(prefixed("mean_", MEANS), means.unbind(1), strict=True)),
        **spread_traits(visits, included, size),
    }
    return torch.stack([traits[name] for name in PLACE_TRAITS], 1)


@compiled
def _count_usage(events: _Events, rows: np.ndarray, size: int) -> np.ndarray:
    """[size, USAGE]. Days count back from the last of the events `rows`; those in an amount's name are a half-life."""
    usage = np.zeros((size, len(USAGE)), np.float32)
    last_time = events.time[rows].max() if len(rows) else 0
    for row in rows:
        of_place = usage[events.place[row]]
        days, first_visit = (last_time - events.time[row]) / DAY_US, 1.0 * (events.visit_number[row] == 0)
        latest = min(of_place[USAGE.days_since_latest], days)
        of_place[USAGE.days_since_latest] = latest if of_place[USAGE.visits] else days
        of_place[USAGE.days_since_earliest] = max(of_place[USAGE.days_since_earliest], days)
        of_place[USAGE.visits] += 1
        of_place[USAGE.visitors] += first_visit
        of_place[USAGE.visits_7_days] += np.exp2(-days / 7)
        of_place[USAGE.visits_45_days] += np.exp2(-days / 45)
        of_place[USAGE.new_visitors_30_days] += first_visit * np.exp2(-days / 30)
        of_place[USAGE.visits_1_day] += np.exp2(-days)
        of_place[USAGE.newcomers] += events.history_length[row] == 0
        of_place[USAGE.newcomers_30_days] += (events.history_length[row] == 0) * np.exp2(-days / 30)
        of_place[USAGE.early_visits] += first_visit * (events.history_length[row] < EARLY_VISITS)
        of_place[USAGE.returning_visitors] += events.visit_number[row] == 1
    return usage


@compiled
def _sum_means(events: _Events, rows: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """The sums and the counts [size, MEANS] over the events `rows`."""
    sums, counts = np.zeros((size, len(MEAN)), np.float32), np.zeros((size, len(MEAN)), np.float32)

    def observe(place: int, column: int, value: float) -> None:
        if place >= 0 and not np.isnan(value):
            sums[place, column] += value
            counts[place, column] += 1

    for row in rows:
        place, source, next_visit = events.place[row], events.previous_place[row], events.next_visit[row]
        # Under a cut, the next visit counts only if it too is included.
        returns = next_visit < len(events.included) and events.included[next_visit]
        hours_to_return = (events.time[next_visit] - events.time[row]) / HOUR_US if returns else np.nan
        # The scales of `log_hours` and `log_km`, in double precision.
        log_gap, log_km = np.log(events.gap[row] + 0.02) / 3 - 0.7, np.log(events.travelled[row] + 0.05) / 2
        observe(place, MEAN.log_hours_to_return, np.log(hours_to_return + 0.02) / 3 - 0.7)
        observe(place, MEAN.arrival_log_gap, log_gap)
        observe(place, MEAN.arrival_log_km, log_km)
        observe(place, MEAN.visitor_log_history_length, np.log(events.history_length[row] + 1) / 2)
        observe(source, MEAN.departure_log_gap, log_gap)
        observe(source, MEAN.departure_log_km, log_km)
        observe(source, MEAN.departure_to_same_place, 1.0 * (place == source))
        observe(source, MEAN.departure_to_new_place, 1.0 * (events.visit_number[row] == 0))
    return sums, counts
