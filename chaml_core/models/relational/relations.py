"""How each candidate relates to each of the user's recent places. The attention passes weight along these."""

from typing import NamedTuple

import numpy as np
from numpy import float32 as f32

from chaml_core.data.city import Places
from chaml_core.models.base import Statistics
from chaml_core.models.relational.columns import columns_of
from chaml_core.models.relational.history_features import WEIGHTING, Histories
from chaml_core.runtime.compiled import array, compiled

# Formulas: `_relate`. No place is related to itself.
RELATIONS = ("next_door", "same_district", "shared_visitors", "same_category")
RELATION = columns_of(RELATIONS)

RECENT_PLACES = 16
NEXT_DOOR_KM2, DISTRICT_KM2 = f32(0.3**2), f32(3**2)  # squared distances at which those relations are a half
FARTHEST_KM2 = f32(50**2)  # caps the distance to the nearest recent place
UNRELATED_KM2 = f32(1e8)  # stands for a place's distance from itself


class Relations(NamedTuple):
    """The relations of R requests' C candidates to each user's latest distinct places, latest first."""

    recent: np.ndarray  # [R, RECENT_PLACES] -1 for none
    recency: np.ndarray  # [R, RECENT_PLACES] their shares of the recent visits
    to_each: np.ndarray  # [R, RECENT_PLACES, RELATIONS, C]
    mean: np.ndarray  # [R, RELATIONS, C] over the recent places, weighted by `recency`
    most_shared_visitors: np.ndarray  # [R, C] with any recent place
    nearest_km2: np.ndarray  # [R, C] squared distance to the nearest other recent place


class PlaceTables(NamedTuple):
    xy: np.ndarray  # [P, 2] km
    category: np.ndarray  # [P] 0 is unknown
    related: np.ndarray  # see `related_places`
    relatedness: np.ndarray

    @classmethod
    def of(cls, places: Places, statistics: Statistics) -> "PlaceTables":
        return cls(*map(array, (places.xy, places.category, statistics["related"], statistics["relatedness"])))


def relations_to_recent(
    statistics: Statistics, places: Places, candidates: np.ndarray, histories: Histories
) -> Relations:
    requests, count = candidates.shape
    relations = Relations(
        *_recent_places(histories),
        to_each=np.zeros((requests, RECENT_PLACES, len(RELATION), count), f32),
        mean=np.zeros((requests, len(RELATION), count), f32),
        most_shared_visitors=np.zeros((requests, count), f32),
        nearest_km2=np.full((requests, count), FARTHEST_KM2),
    )
    _relate(relations, candidates, PlaceTables.of(places, statistics))
    return relations


@compiled
def _recent_places(histories: Histories) -> tuple[np.ndarray, np.ndarray]:
    """Compute `Relations.recent` and `Relations.recency`."""
    shape = len(histories.own_count), RECENT_PLACES
    recent, recency = np.full(shape, -1, np.int64), np.zeros(shape, f32)
    for r in range(len(recent)):
        start, count = histories.first[r], min(histories.own_count[r], RECENT_PLACES)
        total = f32(0)
        for u in range(count):
            total += histories.own_sums[start + u, WEIGHTING.half_life_10_visits]
        for u in range(count):
            recent[r, u] = histories.own[start + u]
            recency[r, u] = histories.own_sums[start + u, WEIGHTING.half_life_10_visits] / total
    return recent, recency


@compiled
def _relate(relations: Relations, candidates: np.ndarray, places: PlaceTables) -> None:
    count = candidates.shape[1]
    column_of = np.full(len(places.xy), -1, np.int32)
    # One request's candidates side by side, so that the loops over them are vectorised.
    x, y, category = np.empty(count, f32), np.empty(count, f32), np.empty(count, np.int64)
    for r in range(len(candidates)):
        mean, most_shared, nearest_km2 = relations.mean[r], relations.most_shared_visitors[r], relations.nearest_km2[r]
        for c in range(count - 1, -1, -1):  # backwards, so that a repeated place keeps its first column
            place = candidates[r, c]
            x[c], y[c] = places.xy[place, 0], places.xy[place, 1]
            category[c] = places.category[place]
            column_of[place] = c

        for u in range(RECENT_PLACES):
            recent, relation = relations.recent[r, u], relations.to_each[r, u]
            if recent < 0:
                break
            recent_x, recent_y = places.xy[recent, 0], places.xy[recent, 1]
            recent_category = places.category[recent] if places.category[recent] else -1  # unknown matches nothing
            for c in range(count):
                is_other = candidates[r, c] != recent
                km2 = (x[c] - recent_x) ** 2 + (y[c] - recent_y) ** 2 if is_other else UNRELATED_KM2
                relation[RELATION.next_door, c] = NEXT_DOOR_KM2 / (NEXT_DOOR_KM2 + km2)
                relation[RELATION.same_district, c] = DISTRICT_KM2 / (DISTRICT_KM2 + km2)
                relation[RELATION.same_category, c] = is_other & (category[c] == recent_category)
                nearest_km2[c] = min(nearest_km2[c], km2)

            row = min(recent, len(places.related) - 1)
            for k in range(places.related.shape[1]):
                related = places.related[row, k]
                c = column_of[related] if related >= 0 else -1
                if c >= 0:
                    shared_visitors = f32(3) * places.relatedness[row, k]
                    relation[RELATION.shared_visitors, c] = shared_visitors
                    most_shared[c] = max(most_shared[c], shared_visitors)

            recency = relations.recency[r, u]
            for k in range(len(RELATION)):
                for c in range(count):
                    mean[k, c] += recency * relation[k, c]

        for c in range(count):
            column_of[candidates[r, c]] = -1
