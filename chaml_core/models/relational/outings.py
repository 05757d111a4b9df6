"""A graph of the places that people visit on one outing, in any order, and short walks on it from a user's places."""

from typing import NamedTuple

import numpy as np
import torch
from numpy import float32 as f32
from scipy import sparse
from torch import Tensor

from chaml_core.data.city import Visits
from chaml_core.data.clock import DAY_US
from chaml_core.models.base import Statistics
from chaml_core.models.relational.arithmetic import insert_ranked, log_count
from chaml_core.models.relational.columns import columns_of
from chaml_core.models.relational.history_features import WEIGHTING, Histories
from chaml_core.models.relational.pair_features import PAIR, Candidates
from chaml_core.models.relational.relations import NEXT_DOOR_KM2
from chaml_core.models.relational.taste_features import OWN_PLACES
from chaml_core.runtime.compiled import array, compiled

NEIGHBOURS = 24
VISITS_APART = 4  # at most, of two visits that link their places
FADING_DAYS, MOST_DAYS = 2, 6  # a link falls by a factor of e with each `FADING_DAYS` between its visits
DEGREE_PRIOR = 2
WALK_KM2 = f32(1.5**2)
START = columns_of(("last", "recent", "own"))  # where a walk starts: three weightings of the user's places


class _Graph(NamedTuple):
    """Each place's neighbours, [places, NEIGHBOURS], strongest first."""

    outing_places: np.ndarray  # -1 for none
    outing_strengths: np.ndarray  # a link's weight over the geometric mean of its two places' degrees


def outing_graph(visits: Visits, rows: Tensor, size: int) -> Statistics:
    """Build the tables of `_Graph` from the events `rows`."""
    user, place, time = (array(values[rows]) for values in (visits.user, visits.place, visits.time))
    links = sparse.csr_array((size, size), dtype=f32)
    for apart in range(1, VISITS_APART + 1):
        days = (time[apart:] - time[:-apart]) / DAY_US
        linked = (user[apart:] == user[:-apart]) & (place[apart:] != place[:-apart]) & (days < MOST_DAYS)
        weight = np.exp(-days[linked] / FADING_DAYS, dtype=f32)
        links += sparse.csr_array((weight, (place[:-apart][linked], place[apart:][linked])), (size, size))
    links = (links + links.T).sqrt()  # so that one commuter does not outweigh several people
    norm = np.sqrt(links.sum(1) + DEGREE_PRIOR)
    graph = _Graph(*_strongest(links.indptr.astype(np.int64), links.indices.astype(np.int64), links.data, norm))
    return {name: torch.from_numpy(table) for name, table in graph._asdict().items()}


@compiled
def _strongest(
    indptr: np.ndarray, indices: np.ndarray, weight: np.ndarray, norm: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    places, strengths = np.full((len(norm), NEIGHBOURS), -1, np.int32), np.zeros((len(norm), NEIGHBOURS), f32)
    for place in range(len(norm)):
        inserted = 0
        for at in range(indptr[place], indptr[place + 1]):
            strength = f32(weight[at] / (norm[place] * norm[indices[at]]))
            if strength > strengths[place, -1]:
                insert_ranked(strengths[place], places[place], min(inserted, NEIGHBOURS - 1), strength, indices[at])
                inserted += 1
    return places, strengths


def add_outings(pair: np.ndarray, lists: Candidates, statistics: Statistics, histories: Histories, xy: Tensor) -> None:
    """Fill in the columns of `pair` that come from walks on the graph. `xy` [P, 2] is in km."""
    _walk(pair, lists, _Graph(*(array(statistics[name]) for name in _Graph._fields)), histories, array(xy))


@compiled
def _walk(pair: np.ndarray, lists: Candidates, graph: _Graph, histories: Histories, xy: np.ndarray) -> None:
    """The first step goes out from the user's places. The second goes back from each candidate, to meet it."""
    reached, weight = np.zeros((len(graph.outing_places), len(START)), f32), np.empty(len(START), f32)
    for r in range(len(pair)):
        first, count = histories.first[r], min(histories.own_count[r], OWN_PLACES)
        own_rows = np.minimum(histories.own[first : first + count], len(reached) - 1)
        for own, row in enumerate(own_rows):
            recent = WEIGHTING.half_life_10_visits
            weight[START.last] = own == 0
            weight[START.recent] = histories.own_sums[first + own, recent] / histories.sums[r, recent]
            weight[START.own] = 1 / (count + 1)
            for k in range(NEIGHBOURS):
                other = graph.outing_places[row, k]
                if other < 0:
                    break
                for start in range(len(START)):
                    reached[other, start] += weight[start] * graph.outing_strengths[row, k]
        if count or lists.has_position[r]:
            for c in range(pair.shape[1]):
                _describe(pair[r, c], lists.row[r, c], lists.origin[r], graph, reached, xy)
        for row in own_rows:
            for other in graph.outing_places[row]:
                reached[other] = 0


@compiled
def _describe(
    features: np.ndarray, row: int, origin: np.ndarray, graph: _Graph, reached: np.ndarray, xy: np.ndarray
) -> None:
    from_last = from_own = next_door = within_a_walk = f32(0)
    for k in range(NEIGHBOURS):
        other, strength = graph.outing_places[row, k], graph.outing_strengths[row, k]
        if other < 0:
            break
        from_last += strength * reached[other, START.last]
        from_own += strength * reached[other, START.own]
        km2 = (xy[other, 0] - origin[0]) ** 2 + (xy[other, 1] - origin[1]) ** 2
        next_door += strength * (NEXT_DOOR_KM2 / (NEXT_DOOR_KM2 + km2)) ** 2
        within_a_walk += strength * (WALK_KM2 / (WALK_KM2 + km2)) ** 2
    features[PAIR.outings_with_last] = log_count(f32(30) * reached[row, START.last])
    features[PAIR.outings_with_recent] = log_count(f32(100) * reached[row, START.recent])
    features[PAIR.outings_with_own] = log_count(f32(100) * reached[row, START.own])
    features[PAIR.two_outings_from_last] = log_count(f32(200) * from_last)
    features[PAIR.two_outings_from_own] = log_count(f32(400) * from_own)
    features[PAIR.outings_next_door] = log_count(f32(15) * next_door)
    features[PAIR.outings_within_a_walk] = log_count(f32(8) * within_a_walk)
