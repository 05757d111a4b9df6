"""Training lists: the answer among hard candidates, each weighted by the places that it stands for."""

import numpy as np
import torch
from numpy import float32 as f32
from torch import Tensor

from chaml_core.data.city import Visits
from chaml_core.models.base import Statistics
from chaml_core.models.rules import NEAR_KM, REACH_FLOOR, smoothed_popularity
from chaml_core.runtime.compiled import array, compiled
from chaml_core.runtime.randomness import priority_sample, uniform

POOL = 512  # places drawn for a whole batch, so that its cost does not grow with the catalogue


def draw_candidates(
    statistics: Statistics, visits: Visits, rows: Tensor, count: int, history_limit: int, rng: torch.Generator
) -> tuple[Tensor, Tensor]:
    """Return distinct candidates [R, C] for the events `rows`, the answer first, and `Batch.importance_weight`.

    A request can be served the places that the statistics know and those in its own history. Half the draw goes to
    the latter, by recency and visits; half to the rest, by popularity and nearness.
    """
    popularity = smoothed_popularity(statistics["visits"][:-1])
    pool, in_pool = priority_sample(popularity * statistics["known"], POOL, rng)
    pool, in_pool = pool[in_pool > 0], in_pool[in_pool > 0]
    moments = visits.requests
    length = (moments.end[rows] - moments.start[rows]).clamp(max=history_limit)
    of_requests = visits.place[rows], moments.end[rows], length, visits.origins[rows]
    of_pool = pool, in_pool, popularity[pool] / in_pool, visits.places.xy[pool].T
    luck = uniform((len(rows), len(pool) + int(length.max())), rng)
    arrays = map(array, (*of_requests, *of_pool, visits.place, visits.visit_number, luck))
    candidates, importance_weight = _draw(count, len(visits.places), *arrays)
    return torch.from_numpy(candidates), torch.from_numpy(importance_weight)


@compiled
def _draw(
    count: int,
    places: int,
    answer: np.ndarray,
    end: np.ndarray,
    length: np.ndarray,
    origin: np.ndarray,
    pool: np.ndarray,
    in_pool: np.ndarray,
    popularity: np.ndarray,
    pool_xy: np.ndarray,
    place: np.ndarray,
    visit_number: np.ndarray,
    luck: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Priority sampling, as in `priority_sample`, from the pool followed by each request's own places."""
    candidates, importance_weight = np.empty((len(answer), count), np.int64), np.zeros((len(answer), count), f32)
    size, most = len(pool), luck.shape[1]
    options, weight, priority = np.empty(most, np.int64), np.empty(most, f32), np.empty(most, f32)
    column_of, met_by = np.full(places, -1, np.int32), np.full(places, -1, np.int32)
    best, drawn = np.empty(count, f32), np.empty(count, np.int64)
    for j in range(size):
        options[j], column_of[pool[j]] = pool[j], j
    for r in range(len(answer)):
        x, y, total = origin[r, 0], origin[r, 1], size
        for j in range(size):
            km = np.sqrt((pool_xy[0, j] - x) ** 2 + (pool_xy[1, j] - y) ** 2)
            weight[j] = popularity[j] * (f32(1) / (km + f32(NEAR_KM)) + f32(REACH_FLOOR))
        for row in range(end[r] - 1, end[r] - 1 - length[r], -1):
            own = place[row]
            if met_by[own] != r:
                met_by[own], options[total] = r, own
                weight[total] = (visit_number[row] + 1) / (total - size + 3) * (own != answer[r])
                total += 1
                if column_of[own] >= 0:
                    weight[column_of[own]] = 0
        if column_of[answer[r]] >= 0:
            weight[column_of[answer[r]]] = 0
        for low, high in ((0, size), (size, total)):
            mass = max(weight[low:high].sum(), f32(1e-12))
            for j in range(low, high):
                weight[j] /= mass
                priority[j] = weight[j] / (f32(1) - luck[r, j])

        best[:] = 0
        for j in range(total - 1, -1, -1):  # own places first: they raise the bar early
            at = count - 1
            if priority[j] > best[at]:
                while at and priority[j] > best[at - 1]:
                    best[at], drawn[at], at = best[at - 1], drawn[at - 1], at - 1
                best[at], drawn[at] = priority[j], j
        # Padding repeats the answer: look-ups find a place's first column, so it takes nothing from a real candidate.
        candidates[r], importance_weight[r, 0] = answer[r], 1
        for c in range(count - 1):
            if best[c] > 0:
                j = drawn[c]
                candidates[r, c + 1] = options[j]
                importance_weight[r, c + 1] = max(best[count - 1] / weight[j], f32(1)) / (
                    in_pool[j] if j < size else f32(1)
                )
    return candidates, importance_weight
