"""Features of a request and a candidate: the columns of `pair` [R, C, PAIR_FEATURES]. What no loop sets is 0."""

from typing import NamedTuple

import numpy as np
import torch
from numpy import float32 as f32
from torch import Tensor
from torch.nn.functional import normalize

from chaml_core.data.clock import DAY_US, HOUR_US
from chaml_core.models.relational.arithmetic import log_count, log_hours, log_km, weekday
from chaml_core.models.relational.columns import columns_of, positions, prefixed
from chaml_core.models.relational.history_features import WEIGHTING, WEIGHTINGS, Histories
from chaml_core.models.relational.place_spread import SPREAD_TRAITS
from chaml_core.models.relational.place_traits import ARRIVAL_TRAITS, PLACE_TRAITS, USAGE_TRAITS
from chaml_core.models.relational.relations import RELATION, Relations
from chaml_core.models.relational.surroundings import SURROUNDINGS
from chaml_core.runtime.compiled import compiled

# What is counted for each pair of places. Formulas: `statistics._moves`.
MOVE_COUNTS = ("moves", "users", "same_outing_moves")
MOVE = columns_of(MOVE_COUNTS)
SHARE_WEIGHTINGS = tuple(name for name in WEIGHTINGS if name != "in_statistics")
PAIR_FEATURES = (
    # `add_own_visits`
    *prefixed("own_log_visits_", WEIGHTINGS),
    *prefixed("own_share_", SHARE_WEIGHTINGS),
    "is_own",
    "own_log_hours_ago",
    "own_log_places_ago",
    "own_log_visits_ago",
    "own_hour_cosine",
    "is_last_place",
    "log_visits_by_others",
    # `add_place_and_time`
    *prefixed("place_", USAGE_TRAITS),
    # `add_moves`
    *prefixed("from_last_log_", MOVE_COUNTS),
    *prefixed("from_last_share_", MOVE_COUNTS),
    # `add_place_and_time`
    "hour_lift",
    "weekday_lift",
    # `add_moves`
    "to_last_log_users",
    "from_before_last_log_users",
    # `add_geography`
    "log_km_from_origin",
    "log_km_from_nearest_recent",
    "recent_next_door",
    "recent_same_district",
    "recent_shared_visitors",
    "last_shared_visitors",
    "most_shared_visitors",
    # The weights of the rest start at zero, since a log may have no category, position or place vector to teach them.
    "category_hour_lift",  # `add_place_and_time`
    "category_move_lift",  # `add_moves`
    "recent_same_category",  # `add_geography`
    "last_same_category",
    "log_km_last_minus_position",
    "log_km_from_position",
    "last_vector_cosine",  # `add_vector_cosines`
    "recent_vector_cosine",
    *prefixed("place_", ARRIVAL_TRAITS),  # `add_place_and_time`
    # `taste_features.add_tastes`
    "own_places_next_door",
    "own_places_same_district",
    "own_places_shared_visitors",
    "own_places_same_category",
    "own_places_visitors_gap",
    "elsewhere_log_same_category",
    "elsewhere_last_same_category",
    *prefixed("place_", SPREAD_TRAITS),  # `add_place_and_time`
    # `occasions.add_occasions`
    "similar_gap_log_visits",
    "similar_gap_lift",
    "similar_gap_log_share",
    "near_hour_log_visits",
    "near_hour_log_visitors",
    "near_hour_log_day_type",
    "near_hour_log_returns",
    "near_hour_log_newcomers",
    "near_hour_log_newcomer_share",
    # `outings.add_outings`
    "outings_with_last",
    "outings_with_recent",
    "outings_with_own",
    "two_outings_from_last",
    "two_outings_from_own",
    "outings_next_door",
    "outings_within_a_walk",
    # `positions.add_positions`
    "position_lift",
    "at_position",
    "from_position_log_trips",
    "from_position_share",
    "left_from_last",
    "left_from_today",
    "left_from_lately",
    # `positions.add_trips_from_here`
    "from_here_log_visits",
    "from_here_log_near_hour",
    "from_here_log_lately",
    "from_here_share",
    "from_here_share_near_hour",
    "from_here_share_lately",
    *prefixed("place_", SURROUNDINGS),  # `add_place_and_time`
)
PAIR = columns_of(PAIR_FEATURES)
FIRST_OPTIONAL = PAIR.category_hour_lift

OWN_VISITS_COLUMNS = positions(prefixed("own_log_visits_", WEIGHTINGS), PAIR_FEATURES)
OWN_SHARE_COLUMNS = positions(prefixed("own_share_", SHARE_WEIGHTINGS), PAIR_FEATURES)
OWN_SHARE_SOURCES = positions(SHARE_WEIGHTINGS, WEIGHTINGS)
TRAIT_COLUMNS = positions(prefixed("place_", PLACE_TRAITS), PAIR_FEATURES)
SURROUNDINGS_COLUMNS = positions(prefixed("place_", SURROUNDINGS), PAIR_FEATURES)
MOVE_COUNT_COLUMNS = positions(prefixed("from_last_log_", MOVE_COUNTS), PAIR_FEATURES)
MOVE_SHARE_COLUMNS = positions(prefixed("from_last_share_", MOVE_COUNTS), PAIR_FEATURES)

CATEGORIES = 1 << 32  # as the keys of category moves count them
# Pseudo-counts: as many visits or moves as the prior is worth.
CATEGORY_HOUR_PRIOR, HOUR_PRIOR, WEEKDAY_PRIOR = f32(10), f32(5), f32(7)
MOVE_PRIOR, OWN_SHARE_PRIOR = f32(2), f32(0.1)


class Candidates(NamedTuple):
    """R requests with C candidates. A `row` is a place's in `CityTables`."""

    place: np.ndarray  # [R, C]
    row: np.ndarray  # [R, C]
    category: np.ndarray  # [R, C] 0 is unknown
    last_row: np.ndarray  # [R] of the place that the user visited last
    before_last_row: np.ndarray  # [R]
    last_category: np.ndarray  # [R]
    local_time: np.ndarray  # [R] microseconds
    origin: np.ndarray  # [R, 2] km: the user's position, else the last place's
    has_position: np.ndarray  # [R]


class CityTables(NamedTuple):
    """The tables of `city_statistics` with these names."""

    visits: np.ndarray
    traits: np.ndarray
    surroundings: np.ndarray
    hours: np.ndarray
    weekdays: np.ndarray
    city_hours: np.ndarray
    city_weekdays: np.ndarray
    category_keys: np.ndarray
    category_hours: np.ndarray
    move_keys: np.ndarray
    moves: np.ndarray
    moves_out: np.ndarray
    category_move_keys: np.ndarray
    category_move_lift: np.ndarray


@compiled
def add_own_visits(
    pair: np.ndarray, lists: Candidates, city: CityTables, histories: Histories, places: int
) -> np.ndarray:
    """The user's own visits to each candidate. Returns each past visit's candidate [E], counted from 1; 0 for none."""
    own_of, visit_candidate = np.full(places, -1, np.int32), np.empty(len(histories.visit), np.int64)
    for r in range(len(pair)):
        start, own_count = histories.first[r], histories.own_count[r]
        candidate_of = np.zeros(own_count, np.int64)
        for own in range(own_count):
            own_of[histories.own[start + own]] = own
        for c in range(pair.shape[1]):
            own, by_others = own_of[lists.place[r, c]], city.visits[lists.row[r, c]]
            if own >= 0 and not candidate_of[own]:  # padding repeats a candidate, and takes nothing from it
                candidate_of[own] = c + 1
                at = start + own
                for k in range(len(OWN_VISITS_COLUMNS)):
                    pair[r, c, OWN_VISITS_COLUMNS[k]] = log_count(histories.own_sums[at, k])
                for k in range(len(OWN_SHARE_COLUMNS)):
                    here = histories.own_sums[at, OWN_SHARE_SOURCES[k]]
                    anywhere = histories.sums[r, OWN_SHARE_SOURCES[k]]
                    pair[r, c, OWN_SHARE_COLUMNS[k]] = f32(2) * here / (anywhere + OWN_SHARE_PRIOR)
                hours_ago = histories.own_hours_ago[at]
                pair[r, c, PAIR.is_own] = 1
                pair[r, c, PAIR.own_log_hours_ago] = log_hours(hours_ago)
                pair[r, c, PAIR.own_log_places_ago] = log_count(f32(own)) / f32(2)
                pair[r, c, PAIR.own_log_visits_ago] = log_count(histories.own_visits_ago[at]) / f32(2)
                pair[r, c, PAIR.own_hour_cosine] = np.cos(hours_ago * f32(np.pi / 12))
                pair[r, c, PAIR.is_last_place] = own == 0
                by_others = max(by_others - histories.own_sums[at, WEIGHTING.in_statistics], f32(0))
            pair[r, c, PAIR.log_visits_by_others] = log_count(by_others) / f32(3)
        for own in range(own_count):
            own_of[histories.own[start + own]] = -1
        for at in range(start, histories.first[r + 1]):
            visit_candidate[at] = candidate_of[histories.visit_own[at]]
    return visit_candidate


@compiled
def add_place_and_time(pair: np.ndarray, lists: Candidates, city: CityTables) -> None:
    """A place's traits, and its lifts: the log of its share of visits at this hour, or weekday, over the city's."""
    category_visits = np.zeros(len(city.category_keys), f32)
    for at in range(len(category_visits)):
        for hour in range(24):
            category_visits[at] += city.category_hours[at, hour]
    for r in range(len(pair)):
        hour, day = lists.local_time[r] % DAY_US // HOUR_US, weekday(lists.local_time[r])
        city_at_hour, city_on_day = city.city_hours[hour], city.city_weekdays[day]
        for c in range(pair.shape[1]):
            row, category = lists.row[r, c], lists.category[r, c]
            for k in range(len(TRAIT_COLUMNS)):
                pair[r, c, TRAIT_COLUMNS[k]] = city.traits[row, k]
            for k in range(len(SURROUNDINGS_COLUMNS)):
                pair[r, c, SURROUNDINGS_COLUMNS[k]] = city.surroundings[row, k]
            category_at_hour = city_at_hour
            at = _find(city.category_keys, category) if category else -1
            if at >= 0:
                in_hour = city.category_hours[at, hour]
                category_at_hour = _smoothed_share(in_hour, category_visits[at], city_at_hour, CATEGORY_HOUR_PRIOR)
                pair[r, c, PAIR.category_hour_lift] = np.log(category_at_hour / city_at_hour)
            at_hour = _smoothed_share(city.hours[row, hour], city.visits[row], category_at_hour, HOUR_PRIOR)
            on_day = _smoothed_share(city.weekdays[row, day], city.visits[row], city_on_day, WEEKDAY_PRIOR)
            pair[r, c, PAIR.hour_lift] = np.log(at_hour / city_at_hour)
            pair[r, c, PAIR.weekday_lift] = np.log(on_day / city_on_day)


@compiled
def add_moves(pair: np.ndarray, lists: Candidates, city: CityTables) -> None:
    """Everybody's moves from the last place, back to it, from the one before it, and between the categories."""
    size = len(city.moves_out)
    for r in range(len(pair)):
        last, before_last = lists.last_row[r], lists.before_last_row[r]
        last_category = lists.last_category[r]
        keys_from_last, moves_from_last = _from_source(city.move_keys, city.moves, last, size)
        keys_from_before, moves_from_before = _from_source(city.move_keys, city.moves, before_last, size)
        category_keys, lifts = _from_source(city.category_move_keys, city.category_move_lift, last_category, CATEGORIES)
        for c in range(pair.shape[1]):
            row, category = lists.row[r, c], lists.category[r, c]
            at = _find(keys_from_last, last * size + row)
            if at >= 0:
                for k in range(len(MOVE)):
                    count, total = moves_from_last[at, k], city.moves_out[last, k]
                    pair[r, c, MOVE_COUNT_COLUMNS[k]] = log_count(count)
                    pair[r, c, MOVE_SHARE_COLUMNS[k]] = f32(2) * np.sqrt(count / (total + MOVE_PRIOR))
            at = _find(city.move_keys, row * size + last) if city.moves_out[row, MOVE.moves] else -1
            if at >= 0:
                pair[r, c, PAIR.to_last_log_users] = log_count(city.moves[at, MOVE.users])
            at = _find(keys_from_before, before_last * size + row)
            if at >= 0:
                pair[r, c, PAIR.from_before_last_log_users] = log_count(moves_from_before[at, MOVE.users])
            at = _find(category_keys, last_category * CATEGORIES + category) if category else -1
            if at >= 0:
                pair[r, c, PAIR.category_move_lift] = lifts[at, 0]


@compiled
def add_geography(pair: np.ndarray, lists: Candidates, relations: Relations, xy: np.ndarray) -> None:
    """Distances, and the relations to the last place and to the recent ones as a whole. `xy` [P, 2] is in km."""
    for r in range(len(pair)):
        last, to_last, to_recent = relations.recent[r, 0], relations.to_each[r, 0], relations.mean[r]
        has_origin = lists.has_position[r] or last >= 0
        for c in range(pair.shape[1]):
            x, y = xy[lists.place[r, c], 0], xy[lists.place[r, c], 1]
            from_origin = _log_distance(x - lists.origin[r, 0], y - lists.origin[r, 1]) if has_origin else f32(0)
            pair[r, c, PAIR.log_km_from_origin] = from_origin
            pair[r, c, PAIR.log_km_from_nearest_recent] = log_km(np.sqrt(relations.nearest_km2[r, c]))
            pair[r, c, PAIR.recent_next_door] = np.sqrt(to_recent[RELATION.next_door, c])
            pair[r, c, PAIR.recent_same_district] = np.sqrt(to_recent[RELATION.same_district, c])
            pair[r, c, PAIR.recent_shared_visitors] = np.sqrt(to_recent[RELATION.shared_visitors, c])
            pair[r, c, PAIR.recent_same_category] = np.sqrt(to_recent[RELATION.same_category, c])
            pair[r, c, PAIR.last_shared_visitors] = to_last[RELATION.shared_visitors, c]
            pair[r, c, PAIR.last_same_category] = to_last[RELATION.same_category, c]
            pair[r, c, PAIR.most_shared_visitors] = relations.most_shared_visitors[r, c]
            if lists.has_position[r]:
                from_last = _log_distance(x - xy[last, 0], y - xy[last, 1]) if last >= 0 else from_origin
                pair[r, c, PAIR.log_km_last_minus_position] = from_last - from_origin
                pair[r, c, PAIR.log_km_from_position] = from_origin


def add_vector_cosines(pair: np.ndarray, lists: Candidates, relations: Relations, vectors: Tensor) -> None:
    """Cosines of the place `vectors` [P, d] keep their meaning when each city has its own axes."""
    if not vectors.shape[1]:
        return
    candidates, recent, recency = map(torch.from_numpy, (lists.place, relations.recent, relations.recency))
    cosine = normalize(vectors[candidates], dim=-1) @ normalize(vectors[recent], dim=-1).mT
    pair[..., PAIR.last_vector_cosine] = (cosine[..., 0] * (recent[:, :1] >= 0)).numpy()
    pair[..., PAIR.recent_vector_cosine] = (cosine * recency[:, None]).sum(-1).numpy()


@compiled
def _find(keys: np.ndarray, key: int) -> int:
    """The position of `key` among the sorted `keys`, or -1. The search has no branch to mispredict."""
    low, count = 0, len(keys)
    while count > 1:
        half = count >> 1
        low += half * (keys[low + half] <= key)
        count -= half
    return low if count and keys[low] == key else -1


@compiled
def _from_source(keys: np.ndarray, table: np.ndarray, source: int, targets: int) -> tuple[np.ndarray, np.ndarray]:
    """Of the sorted `keys` (source * targets + target) and their `table`, the rows of one source."""
    start, end = np.searchsorted(keys, source * targets), np.searchsorted(keys, (source + 1) * targets)
    return keys[start:end], table[start:end]


@compiled
def _smoothed_share(count: f32, total: f32, prior_share: f32, prior_count: f32) -> f32:
    return (count + prior_count * prior_share) / (total + prior_count)


@compiled
def _log_distance(east_km: f32, north_km: f32) -> f32:
    return log_km(np.sqrt(east_km**2 + north_km**2))
