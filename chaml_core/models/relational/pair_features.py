"""Features of a request and a candidate. Each loop fills its own columns of `pair` [R, C, PAIR_FEATURES]."""

import numpy as np
from numpy import float32 as f32

from chaml_core.data.clock import DAY_US, HOUR_US
from chaml_core.models.relational.history_features import BY_ORDER, IN_STATISTICS, WEIGHTINGS, Histories
from chaml_core.models.relational.place_traits import PLACE_TRAITS
from chaml_core.runtime.compiled import compiled

RECENT_PLACES = 16
RELATIONS = 4
# Where each group of columns starts. Saved weights depend on this order.
OWN_SHARES = WEIGHTINGS
OWN_LATEST = OWN_SHARES + WEIGHTINGS - 1
BY_OTHERS = OWN_LATEST + 6
TRAITS = BY_OTHERS + 1
MOVES = TRAITS + PLACE_TRAITS
LIFTS = MOVES + 6
GEOGRAPHY = LIFTS + 4
OPTIONAL = GEOGRAPHY + 7  # from here on, zeros where the log has no category, position or place vector
COSINES = OPTIONAL + 6
PAIR_FEATURES = COSINES + 2
NO_PLACE_KM2 = 1e8


@compiled
def _find(keys: np.ndarray, key: int) -> int:
    """The position of `key` among the sorted `keys`, or -1."""
    low, count = 0, len(keys)
    while count > 1:
        half = count >> 1
        low, count = low + half * (keys[low + half] <= key), count - half
    return low if count and keys[low] == key else -1


@compiled
def _log_km(squared: f32) -> f32:
    return np.log(np.sqrt(squared) + f32(0.05)) / f32(2)


@compiled
def user_and_place(
    pair: np.ndarray, candidates: np.ndarray, histories: Histories, places: int, visits: np.ndarray
) -> np.ndarray:
    """The user's visits to each candidate under each weighting. Returns each visit's candidate [E], counted from 1."""
    first, own, own_sums, sums = histories.first, histories.own, histories.own_sums, histories.sums
    own_of, visit_candidate = np.full(places, -1, np.int32), np.empty(first[-1], np.int64)
    for r in range(len(candidates)):
        start, count = first[r], histories.own_count[r]
        column_of = np.zeros(count, np.int64)
        for order in range(count):
            own_of[own[start + order]] = order
        for c in range(candidates.shape[1]):
            order, by_all = own_of[candidates[r, c]], visits[min(candidates[r, c], len(visits) - 1)]
            if order >= 0 and not column_of[order]:  # padding repeats a candidate, and takes nothing from it
                column_of[order], at = c + 1, start + order
                for k in range(WEIGHTINGS):
                    pair[r, c, k] = np.log(own_sums[at, k] + f32(1))
                for k in range(WEIGHTINGS - 1):
                    pair[r, c, OWN_SHARES + k] = f32(2) * own_sums[at, k] / (sums[r, k] + f32(0.1))
                age, hours = histories.own_latest[at, 0], histories.own_latest[at, 1]
                in_turn = np.log(f32(order + 1)) / f32(2), np.log(age + f32(1)) / f32(2)
                since, clock = np.log(hours + f32(0.02)) / f32(3) - f32(0.7), np.cos(hours * f32(np.pi / 12))
                for k, value in enumerate((f32(1), since, *in_turn, clock, f32(order == 0))):
                    pair[r, c, OWN_LATEST + k] = value
                by_all = max(by_all - own_sums[at, IN_STATISTICS], f32(0))
            pair[r, c, BY_OTHERS] = np.log(by_all + f32(1)) / f32(3)
        for order in range(count):
            own_of[own[start + order]] = -1
        for at in range(start, first[r + 1]):
            visit_candidate[at] = column_of[histories.visit_own[at]]
    return visit_candidate


@compiled
def place_and_moment(
    pair: np.ndarray,
    listed: np.ndarray,
    category: np.ndarray,
    local_time: np.ndarray,
    visits: np.ndarray,
    traits: np.ndarray,
    hours: np.ndarray,
    weekdays: np.ndarray,
    city_hours: np.ndarray,
    city_weekdays: np.ndarray,
    category_keys: np.ndarray,
    category_hours: np.ndarray,
) -> None:
    """How a place is used, and its lift at this hour and weekday, smoothed toward its category's and the city's."""
    category_visits = np.zeros(len(category_keys), f32)
    for at in range(len(category_keys)):
        for hour in range(24):
            category_visits[at] += category_hours[at, hour]
    for r in range(len(listed)):
        hour, day = local_time[r] % DAY_US // HOUR_US, (local_time[r] // DAY_US + 3) % 7
        usual_hour, usual_day = city_hours[hour], city_weekdays[day]
        for c in range(listed.shape[1]):
            place, category_hour = listed[r, c], usual_hour
            for k in range(PLACE_TRAITS):
                pair[r, c, TRAITS + k] = traits[place, k]
            at = _find(category_keys, category[r, c]) if category[r, c] else -1
            if at >= 0:
                category_hour = (category_hours[at, hour] + f32(10) * usual_hour) / (category_visits[at] + f32(10))
                pair[r, c, OPTIONAL] = np.log(category_hour / usual_hour)
            at_hour = (hours[place, hour] + f32(5) * category_hour) / (visits[place] + f32(5))
            on_day = (weekdays[place, day] + f32(7) * usual_day) / (visits[place] + f32(7))
            pair[r, c, LIFTS], pair[r, c, LIFTS + 1] = np.log(at_hour / usual_hour), np.log(on_day / usual_day)


@compiled
def moves_to_place(
    pair: np.ndarray,
    listed: np.ndarray,
    category: np.ndarray,
    last: np.ndarray,
    before_last: np.ndarray,
    last_category: np.ndarray,
    move_keys: np.ndarray,
    moves: np.ndarray,
    moves_out: np.ndarray,
    category_move_keys: np.ndarray,
    category_move_lift: np.ndarray,
) -> None:
    """Everybody's moves from the last place, back to it, from the one before it, and between the categories."""
    size = len(moves_out)
    for r in range(len(listed)):
        onward = np.searchsorted(move_keys, np.array([last[r], last[r] + 1, before_last[r], before_last[r] + 1]) * size)
        from_last, from_before = move_keys[onward[0] : onward[1]], move_keys[onward[2] : onward[3]]
        for c in range(listed.shape[1]):
            place = listed[r, c]
            at = _find(from_last, last[r] * size + place)
            for k in range(3 if at >= 0 else 0):
                count = moves[onward[0] + at, k]
                pair[r, c, MOVES + k] = np.log(count + f32(1))
                pair[r, c, MOVES + 3 + k] = f32(2) * np.sqrt(count / (moves_out[last[r], k] + f32(2)))
            at = _find(move_keys, place * size + last[r]) if moves_out[place, 0] else -1
            if at >= 0:
                pair[r, c, LIFTS + 2] = np.log(moves[at, 1] + f32(1))
            at = _find(from_before, before_last[r] * size + place)
            if at >= 0:
                pair[r, c, LIFTS + 3] = np.log(moves[onward[2] + at, 1] + f32(1))
            at = _find(category_move_keys, last_category[r] << 32 | category[r, c]) if category[r, c] else -1
            if at >= 0:
                pair[r, c, OPTIONAL + 1] = category_move_lift[at, 0]


@compiled
def recent_places(histories: Histories) -> tuple[np.ndarray, np.ndarray]:
    """Each user's latest distinct places [R, RECENT_PLACES], -1 for none; and their shares of the recent visits."""
    shape = len(histories.own_count), RECENT_PLACES
    recent, recency = np.full(shape, -1, np.int64), np.zeros(shape, f32)
    for r in range(len(recent)):
        start, count, total = histories.first[r], min(histories.own_count[r], RECENT_PLACES), f32(0)
        for u in range(count):
            total += histories.own_sums[start + u, BY_ORDER]
        for u in range(count):
            recent[r, u], recency[r, u] = histories.own[start + u], histories.own_sums[start + u, BY_ORDER] / total
    return recent, recency


@compiled
def relations_to_recent(
    pair: np.ndarray,
    candidates: np.ndarray,
    recent: np.ndarray,
    recency: np.ndarray,
    origin: np.ndarray,
    has_position: np.ndarray,
    xy: np.ndarray,
    category: np.ndarray,
    related: np.ndarray,
    relatedness: np.ndarray,
) -> np.ndarray:
    """Returns [R, RECENT_PLACES, RELATIONS, C]: next door, same district, shared visitors and same category."""
    count = candidates.shape[1]
    relations, column_of = np.zeros((len(candidates), RECENT_PLACES, RELATIONS, count), f32), np.full(len(xy), -1)
    x, y, kind = np.empty(count, f32), np.empty(count, f32), np.empty(count, np.int64)
    for r in range(len(candidates)):
        around, most_shared = np.zeros((RELATIONS, count), f32), np.zeros(count, f32)
        nearest, places, last = np.full(count, 50**2, f32), candidates[r], recent[r, 0]
        for c in range(count - 1, -1, -1):
            x[c], y[c], kind[c], column_of[places[c]] = xy[places[c], 0], xy[places[c], 1], category[places[c]], c
        for u in range(RECENT_PLACES):
            place, relation = recent[r, u], relations[r, u]
            if place < 0:
                break
            its_x, its_y, its_kind = xy[place, 0], xy[place, 1], category[place] if category[place] else -1
            for c in range(count):
                is_other = places[c] != place
                squared = (x[c] - its_x) ** 2 + (y[c] - its_y) ** 2 if is_other else f32(NO_PLACE_KM2)
                relation[0, c], relation[1, c] = f32(0.09) / (f32(0.09) + squared), f32(9) / (f32(9) + squared)
                relation[3, c], nearest[c] = f32(is_other & (kind[c] == its_kind)), min(nearest[c], squared)
            row = min(place, len(related) - 1)
            for k in range(related.shape[1]):
                c = column_of[related[row, k]] if related[row, k] >= 0 else -1
                if c >= 0:
                    relation[2, c] = f32(3) * relatedness[row, k]
                    most_shared[c] = max(most_shared[c], relation[2, c])
            share = recency[r, u]
            for k in range(RELATIONS):
                for c in range(count):
                    around[k, c] += share * relation[k, c]
        for c in range(count):
            column_of[places[c]] = -1
            from_origin = _log_km((x[c] - origin[r, 0]) ** 2 + (y[c] - origin[r, 1]) ** 2)
            pair[r, c, GEOGRAPHY], pair[r, c, GEOGRAPHY + 1] = from_origin, _log_km(nearest[c])
            for k in range(3):
                pair[r, c, GEOGRAPHY + 2 + k] = np.sqrt(around[k, c])
            pair[r, c, GEOGRAPHY + 5], pair[r, c, GEOGRAPHY + 6] = relations[r, 0, 2, c], most_shared[c]
            pair[r, c, OPTIONAL + 2], pair[r, c, OPTIONAL + 3] = np.sqrt(around[3, c]), relations[r, 0, 3, c]
            if has_position[r]:
                from_last = _log_km((x[c] - xy[last, 0]) ** 2 + (y[c] - xy[last, 1]) ** 2)
                pair[r, c, OPTIONAL + 4], pair[r, c, OPTIONAL + 5] = from_last - from_origin, from_origin
    return relations
