"""What the user's position says of the next place. The city's own log teaches how far to trust it."""

from typing import NamedTuple

import numpy as np
import torch
from numpy import float32 as f32
from torch import Tensor

from chaml_core.data.city import Requests, Visits
from chaml_core.models.base import Statistics
from chaml_core.models.relational.arithmetic import log_count, log_km
from chaml_core.models.relational.columns import columns_of
from chaml_core.models.relational.history_features import VISIT, Histories
from chaml_core.models.relational.pair_features import PAIR, Candidates
from chaml_core.runtime.compiled import array, compiled

# Formulas: `_add_position`.
POSITION_FEATURES = ("has_position", "city_log_positions", "city_position_lift", "log_km_position_from_last")
POSITION = columns_of(POSITION_FEATURES)
# A distance is shared between the two nearest of these knots, which are evenly spaced on the scale of `log_km`.
KNOTS, FIRST_KNOT, KNOT_SPACING = 13, f32(np.log(0.05) / 2), f32(0.3)
_KNOT_KM = np.exp(2 * (FIRST_KNOT + KNOT_SPACING * np.arange(KNOTS))) - 0.05
# Until a log shows otherwise, the next place is taken to lie within a kilometre or two of the position.
PRIOR_ODDS, PRIOR_EVENTS = 16 / (1 + _KNOT_KM / 1.5) ** 3, 2
LIFT_SCALE = 3  # the feature `position_lift` is the log of the odds divided by this
SQUARE_KM, HERE_KM2 = 0.25, f32(0.2**2)
DEPARTURES = 24  # the latest that are read


class _Tables(NamedTuple):
    positions: np.ndarray  # [1] how many events have one
    position_lifts: np.ndarray  # [KNOTS]
    trip_keys: np.ndarray  # sorted: the position's square << 32 | the place
    trips: np.ndarray


def position_statistics(visits: Visits, rows: Tensor) -> Statistics:
    """Count the tables of `_Tables` from those of the events `rows` that have a position.

    A lift is the log of how much more often a position lies so far from its own event's place than from another's.
    """
    position, place = array(visits.requests.position[rows]), array(visits.place[rows])
    is_given = ~np.isnan(position[:, 0])
    position, place = position[is_given], place[is_given]
    xy = array(visits.places.xy)[place]
    shifts = [len(place) * part // 4 for part in (1, 2, 3)]
    by_chance = sum(_at_knots(position - np.roll(xy, shift, 0)) for shift in shifts) / len(shifts)
    prior = PRIOR_EVENTS * np.sqrt(PRIOR_ODDS), PRIOR_EVENTS / np.sqrt(PRIOR_ODDS)
    lifts = np.log((_at_knots(position - xy) + prior[0]) / (by_chance + prior[1]))
    keys, trips = np.unique(_squares(position) << 32 | place, return_counts=True)
    tables = _Tables(np.array([len(place)], f32), lifts.astype(f32), keys, trips.astype(f32))
    return {name: torch.from_numpy(table) for name, table in tables._asdict().items()}


def _at_knots(offsets: np.ndarray) -> np.ndarray:
    """Count the lengths of `offsets` [N, 2] at each knot."""
    knot = ((np.log(np.hypot(*offsets.T) + 0.05) / 2 - FIRST_KNOT) / KNOT_SPACING).clip(0, KNOTS - 1.001)
    before = knot.astype(np.int64)
    return np.bincount(before, before + 1 - knot, KNOTS) + np.bincount(before + 1, knot - before, KNOTS)


@compiled
def _squares(position: np.ndarray) -> np.ndarray:
    """Number the squares of the grid in which the points [N, 2] lie."""
    cell = np.floor(position / SQUARE_KM).astype(np.int64) & 0x7FFF
    return cell[:, 0] << 15 | cell[:, 1]


def add_positions(
    pair: np.ndarray,
    lists: Candidates,
    statistics: Statistics,
    visits: Visits,
    requests: Requests,
    histories: Histories,
) -> np.ndarray:
    """Fill in the columns of `pair` that need positions, and return [R, POSITION_FEATURES]."""
    context, xy = np.zeros((len(pair), len(POSITION_FEATURES)), f32), array(visits.places.xy)
    _add_departures(pair, lists, histories, array(visits.requests.position), array(requests.end), xy)
    _add_position(pair, context, lists, histories, _Tables(*(array(statistics[name]) for name in _Tables._fields)), xy)
    return context


@compiled
def _add_position(
    pair: np.ndarray, context: np.ndarray, lists: Candidates, histories: Histories, tables: _Tables, xy: np.ndarray
) -> None:
    lifts, square = tables.position_lifts, _squares(lists.origin)
    for r in range(len(pair)):
        if not lists.has_position[r]:
            continue
        context[r, POSITION.has_position] = 1
        context[r, POSITION.city_log_positions] = np.log1p(tables.positions[0]) / 4
        context[r, POSITION.city_position_lift] = lifts[:4].mean() / LIFT_SCALE
        if histories.own_count[r]:
            east, north = xy[histories.own[histories.first[r]]] - lists.origin[r]
            context[r, POSITION.log_km_position_from_last] = log_km(np.hypot(east, north))
        start, end = np.searchsorted(tables.trip_keys, np.array([square[r] << 32, (square[r] + 1) << 32]))
        keys, trips = tables.trip_keys[start:end], tables.trips[start:end]
        total = trips.sum() + f32(2)
        for c in range(pair.shape[1]):
            place, features = lists.place[r, c], pair[r, c]
            km2 = (xy[place, 0] - lists.origin[r, 0]) ** 2 + (xy[place, 1] - lists.origin[r, 1]) ** 2
            knot = min(max(float((log_km(np.sqrt(km2)) - FIRST_KNOT) / KNOT_SPACING), 0), KNOTS - 1.001)
            before = int(knot)
            lift = lifts[before] + (knot - before) * (lifts[before + 1] - lifts[before])
            features[PAIR.position_lift] = lift / LIFT_SCALE
            features[PAIR.at_position] = f32(2) / (f32(1) + km2 / f32(0.02**2))
            at = np.searchsorted(keys, square[r] << 32 | place)
            if at < len(keys) and keys[at] == square[r] << 32 | place:
                features[PAIR.from_position_log_trips] = log_count(trips[at]) / f32(2)
                features[PAIR.from_position_share] = f32(3) * np.sqrt(trips[at] / total)


@compiled
def _add_departures(
    pair: np.ndarray, lists: Candidates, histories: Histories, positions: np.ndarray, end: np.ndarray, xy: np.ndarray
) -> None:
    """People go back to where they set out from, which only the positions of their earlier visits show."""
    for r in range(len(pair)):
        for age in range(min(histories.first[r + 1] - histories.first[r], DEPARTURES)):
            x, y = positions[end[r] - 1 - age]
            if np.isnan(x):
                continue
            today, recency = histories.visit[histories.first[r] + age, VISIT.today], f32(0.3 * 0.9**age)
            for c in range(pair.shape[1]):
                km2 = (xy[lists.place[r, c], 0] - x) ** 2 + (xy[lists.place[r, c], 1] - y) ** 2
                here = HERE_KM2 / (HERE_KM2 + km2)
                pair[r, c, PAIR.left_from_last] += here * f32(age == 0)
                pair[r, c, PAIR.left_from_today] = max(pair[r, c, PAIR.left_from_today], here * today)
                pair[r, c, PAIR.left_from_lately] += here * recency


@compiled
def add_trips_from_here(pair: np.ndarray, histories: Histories, visit_candidate: np.ndarray) -> None:
    """The user's earlier visits to each candidate that set out from about where the user is now."""
    weight = np.empty(3, f32)
    counts = (PAIR.from_here_log_visits, PAIR.from_here_log_near_hour, PAIR.from_here_log_lately)
    shares = (PAIR.from_here_share, PAIR.from_here_share_near_hour, PAIR.from_here_share_lately)
    for r in range(len(pair)):
        sums = np.zeros((pair.shape[1] + 1, 3), f32)  # the first row is for the visits to no candidate
        for age, at in enumerate(range(histories.first[r], histories.first[r + 1])):
            km = np.exp(f32(2) * histories.visit[at, VISIT.log_km_between_origins]) - f32(0.05)
            weight[0] = HERE_KM2 / (HERE_KM2 + km * km)
            weight[1] = weight[0] * histories.visit[at, VISIT.near_hour]
            weight[2] = weight[0] * np.exp2(f32(-age / 15))
            for k in range(3):
                sums[visit_candidate[at], k] += weight[k]
        for k in range(3):
            total = sums[:, k].sum() + f32(0.3)
            for c in range(pair.shape[1]):
                if sums[c + 1, k]:
                    pair[r, c, counts[k]] = log_count(sums[c + 1, k])
                    pair[r, c, shares[k]] = f32(2) * sums[c + 1, k] / total
