"""One pass over each request's history: how each visit relates to the request, and the user's habits."""

from typing import NamedTuple

import numpy as np
from numpy import float32 as f32

from chaml_core.data.city import Requests, Visits
from chaml_core.data.clock import DAY_US, HOUR_US
from chaml_core.runtime.compiled import array, compiled

VISIT_FEATURES = 18
HABITS = 20
WEIGHTINGS = 14  # fixed ways to weigh a past visit
COUNT, BY_ORDER, SAME_SOURCE, TODAY, IN_STATISTICS = 0, 2, 9, 11, 13  # those that are also read on their own
DAY_STARTS_US = DAY_US // 6  # a night out belongs to the day before


class Histories(NamedTuple):
    """R requests with E visits. Request r's visits, and its distinct ("own") places, start at `first[r]`."""

    first: np.ndarray  # [R + 1]
    visit: np.ndarray  # [E, VISIT_FEATURES], latest first
    visit_own: np.ndarray  # [E] which of its request's own places
    own_count: np.ndarray  # [R]
    own: np.ndarray  # [E] places, latest first
    own_latest: np.ndarray  # [E, 2] the latest visit to each: its age in visits, and in hours
    own_sums: np.ndarray  # [E, WEIGHTINGS]
    sums: np.ndarray  # [R, WEIGHTINGS]
    habits: np.ndarray  # [R, HABITS]


def walk_histories(visits: Visits, requests: Requests, origin: np.ndarray, last_time: int, limit: int) -> Histories:
    """`origin` [R, 2] is each user's position, and `last_time` that of the last event in the city's statistics."""
    first = np.concatenate([[0], array(requests.length).clip(max=limit).cumsum()])
    log = visits.place, visits.previous, visits.visit_number, visits.time, visits.requests.local_time
    measures = visits.gap, visits.travelled, visits.origins
    moments = requests.end, requests.time, requests.local_time
    arrays = map(array, (*log, *measures, *moments))
    return Histories(first, *_walk(first, len(visits.places), last_time, origin, *arrays))


@compiled
def _log_hours(span: f32, missing: float) -> f32:
    return f32(missing) if np.isnan(span) else np.log(span + f32(0.02)) / f32(3) - f32(0.7)


@compiled
def _log_km(distance: f32, missing: float) -> f32:
    return f32(missing) if np.isnan(distance) else np.log(distance + f32(0.05)) / f32(2)


@compiled
def _walk(
    first: np.ndarray,
    places: int,
    last_time: int,
    origin: np.ndarray,
    place: np.ndarray,
    previous: np.ndarray,
    visit_number: np.ndarray,
    time: np.ndarray,
    local_time: np.ndarray,
    gap: np.ndarray,
    travelled: np.ndarray,
    origins: np.ndarray,
    end: np.ndarray,
    now: np.ndarray,
    local_now: np.ndarray,
) -> tuple[np.ndarray, ...]:
    requests, events = len(end), first[-1]
    visit, visit_own = np.empty((events, VISIT_FEATURES), f32), np.empty(events, np.int64)
    own_count, own, own_latest = np.zeros(requests, np.int64), np.empty(events, np.int64), np.empty((events, 2), f32)
    own_sums, sums = np.empty((events, WEIGHTINGS), f32), np.zeros((requests, WEIGHTINGS), f32)
    habits, own_of = np.zeros((requests, HABITS), f32), np.full(places, -1, np.int32)
    for r in range(requests):
        start, length, last_row = first[r], first[r + 1] - first[r], end[r] - 1
        last, before_last = place[last_row], place[previous[last_row]] if previous[last_row] >= 0 else -1
        since_last = _log_hours(f32((now[r] - time[last_row]) / HOUR_US), 0.0)
        log_length, day = np.log(f32(length)) / f32(2) - f32(1.5), (local_now[r] // DAY_US + 3) % 7
        by_2, by_10, by_50 = 1.0, 1.0, 1.0  # half-lives in visits
        for age in range(length):
            row, at = last_row - age, start + age
            ago = f32((now[r] - time[row]) / HOUR_US)
            clock = np.cos(f32((local_now[r] - local_time[row]) % DAY_US * (2 * np.pi / DAY_US)))
            near_hour, same_hour = np.exp(f32(4) * (clock - f32(1))), np.exp(f32(25) * (clock - f32(1)))
            its_day = (local_time[row] // DAY_US + 3) % 7
            same_weekday, same_kind = f32(its_day == day), f32((its_day > 4) == (day > 4))
            today = f32((local_time[row] - DAY_STARTS_US) // DAY_US == (local_now[r] - DAY_STARTS_US) // DAY_US)
            source = place[previous[row]] if previous[row] >= 0 else -1
            same_source, same_two = f32(source == last), f32(0)
            if source == last:
                earlier = previous[previous[row]]
                same_two = f32((place[earlier] if earlier >= 0 else -1) == before_last)
            led_to_last, is_first = f32(age > 0 and place[row + 1] == last), f32(visit_number[row] == 0)
            its_gap = _log_hours(gap[row], 2.0)
            gap_difference = abs(its_gap - since_last)
            east, north = origins[row, 0] - origin[r, 0], origins[row, 1] - origin[r, 1]
            when = np.log(f32(age + 1)) / f32(2) - f32(1), _log_hours(ago, 0.0), np.log(ago + f32(1)) / f32(2) - f32(3)
            how = its_gap, gap_difference, _log_km(np.sqrt(east * east + north * north), 1.0), since_last, log_length
            flags = same_weekday, same_kind, today, same_source, same_two, led_to_last, is_first
            for k, value in enumerate((*when, clock, same_hour, near_hour, *how, *flags)):
                visit[at, k] = value

            if own_of[place[row]] < 0:
                own_of[place[row]], new = own_count[r], start + own_count[r]
                own[new], own_latest[new, 0], own_latest[new, 1], own_sums[new] = place[row], age, ago, 0
                own_count[r] += 1
            visit_own[at] = own_of[place[row]]
            by_age = f32(1), f32(by_2), f32(by_10), f32(by_50), np.exp2(ago / f32(-168)), np.exp2(ago / f32(-1080))
            by_clock = same_hour, near_hour * same_kind, near_hour * same_weekday
            by_route = same_source, led_to_last, today, np.exp(f32(-3) * gap_difference)
            for k, weight in enumerate((*by_age, *by_clock, *by_route, f32(time[row] <= last_time))):
                own_sums[start + visit_own[at], k] += weight
                sums[r, k] += weight
            known_gap = f32(0) if np.isnan(gap[row]) else its_gap
            for k, habit in enumerate((is_first, f32(place[row] == source), _log_km(travelled[row], 0.0), known_gap)):
                habits[r, 10 + k] += habit
                habits[r, 14 + k] += habit * f32(by_10)
            by_2, by_10, by_50 = by_2 * 0.5 ** (1 / 2), by_10 * 0.5 ** (1 / 10), by_50 * 0.5 ** (1 / 50)

        for at in range(start, start + own_count[r]):
            own_of[own[at]] = -1
        angle = f32(local_now[r] % DAY_US * (2 * np.pi / DAY_US))
        hour = np.sin(angle), np.cos(angle), np.sin(angle + angle), np.cos(angle + angle)
        at_last = _log_hours(gap[last_row], 0.0), np.log(f32(visit_number[last_row] + 1)) / f32(2)
        variety = np.log(f32(own_count[r])) / f32(2)
        for k, value in enumerate((since_last, log_length, f32(day > 4), *hour, *at_last, variety)):
            habits[r, k] = value
        for k in range(4):
            habits[r, 10 + k] *= 2 / sums[r, COUNT]
            habits[r, 14 + k] *= 2 / sums[r, BY_ORDER]
        habits[r, 18], habits[r, 19] = np.log1p(sums[r, SAME_SOURCE]), np.log1p(sums[r, TODAY])
    return visit, visit_own, own_count, own, own_latest, own_sums, sums, habits
