"""Training lists: the answer among hard candidates, each weighted by the places that it stands for."""

from typing import NamedTuple

import numpy as np
import torch
from numpy import float32 as f32
from torch import Tensor

from chaml_core.data.city import Visits
from chaml_core.models.base import Statistics
from chaml_core.models.relational.arithmetic import insert_ranked
from chaml_core.models.rules import NEAR_KM, REACH_FLOOR, smoothed_popularity
from chaml_core.runtime.compiled import array, compiled
from chaml_core.runtime.randomness import priority_sample, uniform

POOL = 512  # places drawn for a whole batch, so that its cost does not grow with the catalogue
OWN_RANK_OFFSET = 3  # an own place weighs its visits / (its rank by recency + this)


class _Pool(NamedTuple):
    """The N places that were drawn for the whole batch."""

    place: np.ndarray  # [N]
    probability: np.ndarray  # [N] that it had of being in the pool
    popularity: np.ndarray  # [N] divided by that probability
    xy: np.ndarray  # [2, N] km


class _Requests(NamedTuple):
    """R requests. A history is the `length` events before `end`."""

    answer: np.ndarray  # [R]
    end: np.ndarray  # [R]
    length: np.ndarray  # [R]
    origin: np.ndarray  # [R, 2] km
    event_place: np.ndarray  # [events]
    event_visit_number: np.ndarray  # [events]


def draw_candidates(
    statistics: Statistics, visits: Visits, rows: Tensor, count: int, history_limit: int, rng: torch.Generator
) -> tuple[Tensor, Tensor]:
    """Return distinct candidates [R, C] for the events `rows`, the answer first, and `Batch.importance_weight`.

    A request can be served the places that the statistics know and those in its own history. Half the draw goes to
    the latter, by recency and visits; half to the rest, by popularity and nearness.
    """
    popularity = smoothed_popularity(statistics["visits"][:-1])
    place, probability = priority_sample(popularity * statistics["known"], POOL, rng)
    drawn = probability > 0
    place, probability = place[drawn], probability[drawn]
    pool = _Pool(
        place=array(place),
        probability=array(probability),
        popularity=array(popularity[place] / probability),
        xy=array(visits.places.xy[place].T),
    )
    end = visits.requests.end[rows]
    length = (end - visits.requests.start[rows]).clamp(max=history_limit)
    requests = _Requests(
        answer=array(visits.place[rows]),
        end=array(end),
        length=array(length),
        origin=array(visits.origins[rows]),
        event_place=array(visits.place),
        event_visit_number=array(visits.visit_number),
    )
    uniforms = array(uniform((len(rows), len(place) + int(length.max())), rng))
    candidates, importance_weight = _draw(requests, pool, uniforms, count, len(visits.places))
    return torch.from_numpy(candidates), torch.from_numpy(importance_weight)


@compiled
def _draw(
    requests: _Requests, pool: _Pool, uniforms: np.ndarray, count: int, places: int
) -> tuple[np.ndarray, np.ndarray]:
    """Priority sampling, as in `priority_sample`. A request's options are the pool, then its own places.

    `uniforms` [R, most options] are random numbers in [0, 1).
    """
    candidates, importance_weight = np.empty((len(uniforms), count), np.int64), np.zeros((len(uniforms), count), f32)
    pool_size, most = len(pool.place), uniforms.shape[1]
    options, weight, priority = np.empty(most, np.int64), np.empty(most, f32), np.empty(most, f32)
    top_priority, top_option = np.empty(count, f32), np.empty(count, np.int64)
    pool_index, last_seen_by = np.full(places, -1, np.int32), np.full(places, -1, np.int32)
    for j in range(pool_size):
        options[j] = pool.place[j]
        pool_index[pool.place[j]] = j

    for r in range(len(candidates)):
        answer = requests.answer[r]
        _weigh_pool(weight, pool, requests.origin[r, 0], requests.origin[r, 1])
        total = pool_size + _weigh_own_places(options[pool_size:], weight[pool_size:], last_seen_by, requests, r)
        # The pool stands only for the places that are neither the user's own nor the answer.
        for j in range(pool_size, total):
            if pool_index[options[j]] >= 0:
                weight[pool_index[options[j]]] = 0
        if pool_index[answer] >= 0:
            weight[pool_index[answer]] = 0
        _prioritise(priority[:pool_size], weight[:pool_size], uniforms[r, :pool_size])
        _prioritise(priority[pool_size:total], weight[pool_size:total], uniforms[r, pool_size:total])

        top_priority[:] = 0
        threshold = f32(0)  # in the end, the priority of the best option that is not drawn
        for j in range(total - 1, -1, -1):  # own places first: they raise the bar early
            if priority[j] > threshold:
                insert_ranked(top_priority, top_option, count - 1, priority[j], j)
                threshold = top_priority[count - 1]

        # Padding repeats the answer: look-ups find a place's first column, so it takes nothing from a real candidate.
        candidates[r] = answer
        importance_weight[r, 0] = 1
        for c in range(count - 1):
            if top_priority[c] > 0:
                j = top_option[c]
                in_pool = pool.probability[j] if j < pool_size else f32(1)
                candidates[r, c + 1] = options[j]
                importance_weight[r, c + 1] = max(threshold / weight[j], f32(1)) / in_pool
    return candidates, importance_weight


@compiled
def _weigh_pool(weight: np.ndarray, pool: _Pool, x: f32, y: f32) -> None:
    """Weigh the pool as `rules.near_and_popular` does, for a user at (x, y), which may be NaN."""
    if np.isnan(x):
        weight[: len(pool.place)] = pool.popularity
        return
    for j in range(len(pool.place)):
        km = np.sqrt((pool.xy[0, j] - x) ** 2 + (pool.xy[1, j] - y) ** 2)
        weight[j] = pool.popularity[j] * (f32(1) / (km + f32(NEAR_KM)) + f32(REACH_FLOOR))


@compiled
def _weigh_own_places(
    own: np.ndarray, weight: np.ndarray, last_seen_by: np.ndarray, requests: _Requests, r: int
) -> int:
    """Fill in request r's distinct places, latest first, and return their number. The answer weighs 0.

    `last_seen_by` [P] is the latest request whose history had each place.
    """
    count = 0
    for age in range(requests.length[r]):
        row = requests.end[r] - 1 - age
        place = requests.event_place[row]
        if last_seen_by[place] != r:
            last_seen_by[place] = r
            own[count] = place
            times_visited = requests.event_visit_number[row] + 1
            weight[count] = times_visited / (count + OWN_RANK_OFFSET) * (place != requests.answer[r])
            count += 1
    return count


@compiled
def _prioritise(priority: np.ndarray, weight: np.ndarray, uniforms: np.ndarray) -> None:
    """Scale `weight` to a sum of 1, and draw each option's `priority`."""
    total = max(weight.sum(), f32(1e-12))
    for j in range(len(weight)):
        weight[j] /= total
        priority[j] = weight[j] / (f32(1) - uniforms[j])
