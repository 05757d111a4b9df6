"""Features of a user's taste: from all of their own places, and from their visits in other cities."""

import numpy as np
from numpy import float32 as f32

from chaml_core.data.city import Places, Requests
from chaml_core.data.clock import DAY_US
from chaml_core.data.elsewhere import HOURS_AGO, PLACES, VISITS
from chaml_core.models.base import Statistics
from chaml_core.models.relational.columns import columns_of
from chaml_core.models.relational.history_features import Histories
from chaml_core.models.relational.pair_features import PAIR, Candidates
from chaml_core.models.relational.place_traits import PLACE_TRAITS
from chaml_core.models.relational.relations import DISTRICT_KM2, NEXT_DOOR_KM2, PlaceTables
from chaml_core.runtime.compiled import array, compiled

# Formulas: `_describe_user`.
USER_FEATURES = (
    "is_newcomer",
    "own_mean_log_visitors",
    "log_days_since_statistics",
    "elsewhere_log_visits",
    "elsewhere_log_hours_ago",
    "elsewhere_new_place_share",
)
USER = columns_of(USER_FEATURES)
OWN_PLACES = 64  # the latest that are read
LOG_VISITORS = PLACE_TRAITS.index("log_visitors")
MOST_DAYS = 180


def add_tastes(
    pair: np.ndarray,
    lists: Candidates,
    statistics: Statistics,
    places: Places,
    histories: Histories,
    requests: Requests,
) -> np.ndarray:
    """Fill in the columns of `pair` that describe the user's taste, and return [R, USER_FEATURES]."""
    tables = PlaceTables.of(places, statistics)
    own_mean_log_visitors = _add_own_places(pair, lists, tables, array(statistics["traits"]), histories)
    if (category := array(requests.elsewhere_category)).any():
        is_same = (category[:, None] == lists.category[..., None]) & (lists.category[..., None] > 0)
        pair[..., PAIR.elsewhere_log_same_category] = np.log1p(is_same.sum(2))
        pair[..., PAIR.elsewhere_last_same_category] = is_same[..., 0]
    days = (array(requests.time) - int(statistics["last_time"])) / DAY_US
    return _describe_user(histories.own_count, own_mean_log_visitors, days, array(requests.elsewhere))


@compiled
def _describe_user(
    own_count: np.ndarray, own_mean_log_visitors: np.ndarray, days: np.ndarray, elsewhere: np.ndarray
) -> np.ndarray:
    """`days` [R] have passed since the last event in the city's statistics."""
    user = np.zeros((len(days), len(USER)), f32)
    for r in range(len(user)):
        user[r, USER.is_newcomer] = 2 * (own_count[r] == 0)
        user[r, USER.own_mean_log_visitors] = own_mean_log_visitors[r]
        user[r, USER.log_days_since_statistics] = np.log1p(min(max(days[r], 0), MOST_DAYS)) / 2 - 1.5
        visits = elsewhere[r, VISITS]
        if visits > 0:
            user[r, USER.elsewhere_log_visits] = np.log1p(visits) / 2
            user[r, USER.elsewhere_log_hours_ago] = np.log1p(elsewhere[r, HOURS_AGO]) / 2 - 3
            user[r, USER.elsewhere_new_place_share] = 3 * ((elsewhere[r, PLACES] + 1) / (visits + 2) - 0.5)
    return user


@compiled
def _add_own_places(
    pair: np.ndarray, lists: Candidates, places: PlaceTables, traits: np.ndarray, histories: Histories
) -> np.ndarray:
    """Each candidate's relations, summed over the user's other places. Returns their mean `log_visitors` [R]."""
    count, means = pair.shape[1], np.zeros(len(pair), f32)
    x, y, column_of = np.empty(count, f32), np.empty(count, f32), np.full(len(places.xy), -1, np.int32)
    for r in range(len(pair)):
        own = histories.own[histories.first[r] : histories.first[r] + min(histories.own_count[r], OWN_PLACES)]
        if not len(own):
            continue
        candidates, category = lists.place[r], lists.category[r]
        next_door, district = np.zeros(count, f32), np.zeros(count, f32)
        shared_visitors, same_category = np.zeros(count, f32), np.zeros(count, f32)
        for c in range(count - 1, -1, -1):  # backwards, so that a repeated place keeps its first column
            x[c], y[c], column_of[candidates[c]] = places.xy[candidates[c], 0], places.xy[candidates[c], 1], c
        for place in own:
            row, own_x, own_y = min(place, len(traits) - 1), places.xy[place, 0], places.xy[place, 1]
            own_category = places.category[place] if places.category[place] else -1  # unknown matches nothing
            means[r] += traits[row, LOG_VISITORS] / len(own)
            for c in range(count):
                km2, is_other = (x[c] - own_x) ** 2 + (y[c] - own_y) ** 2, f32(candidates[c] != place)
                next_door[c] += is_other * NEXT_DOOR_KM2 / (NEXT_DOOR_KM2 + km2)
                district[c] += is_other * DISTRICT_KM2 / (DISTRICT_KM2 + km2)
                same_category[c] += is_other * f32(category[c] == own_category)
            for k in range(places.related.shape[1]):
                related = places.related[row, k]
                if related >= 0 and column_of[related] >= 0:
                    shared_visitors[column_of[related]] += places.relatedness[row, k]
        for c in range(count):
            pair[r, c, PAIR.own_places_next_door] = np.log(next_door[c] / f32(len(own)) + f32(0.003)) / f32(2) + f32(2)
            pair[r, c, PAIR.own_places_same_district] = np.log(district[c] / f32(len(own)) + f32(0.03)) + f32(1.5)
            pair[r, c, PAIR.own_places_shared_visitors] = np.log1p(f32(3) * shared_visitors[c])
            pair[r, c, PAIR.own_places_same_category] = np.log1p(same_category[c])
            pair[r, c, PAIR.own_places_visitors_gap] = f32(2) * abs(traits[lists.row[r, c], LOG_VISITORS] - means[r])
            column_of[candidates[c]] = -1
    return means
