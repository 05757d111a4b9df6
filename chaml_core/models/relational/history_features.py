"""What each request's history says: features of each past visit, weightings of visits, and features of the request.

A visit's *source* is the place that the user came from, its *gap* the time since then, and its *origin* the user's
position before it. A user's *own* places are the distinct places of the history.
"""

from typing import NamedTuple

import numpy as np
from numpy import float32 as f32

from chaml_core.data.city import Requests, Visits
from chaml_core.data.clock import DAY_US, HOUR_US
from chaml_core.models.relational.arithmetic import DAY_STARTS_US, SATURDAY, clock_angle, log_hours, log_km, weekday
from chaml_core.models.relational.columns import columns_of, positions, prefixed
from chaml_core.runtime.compiled import array, compiled

# How a past visit relates to the request, for the attention. Formulas: `_describe_visits`.
VISIT_FEATURES = (
    "log_visits_ago",
    "log_hours_ago",
    "log1p_hours_ago",
    "hour_cosine",
    "same_hour",
    "near_hour",
    "log_gap",
    "gap_difference",
    "log_km_between_origins",
    "request_log_gap",
    "log_history_length",
    "same_weekday",
    "same_day_type",  # both on a weekend, or neither
    "today",
    "same_source",
    "same_two_sources",
    "led_to_last",
    "first_visit",
)
# Fixed ways to weigh a past visit. Each gives pair features: see `pair_features.py`. Formulas: `_weigh_visits`.
WEIGHTINGS = (
    "all",
    "half_life_2_visits",
    "half_life_10_visits",
    "half_life_50_visits",
    "half_life_7_days",
    "half_life_45_days",
    "same_hour",
    "near_hour_same_day_type",
    "near_hour_same_weekday",
    "same_source",
    "led_to_last",
    "today",
    "similar_gap",
    "in_statistics",  # the city's statistics count this visit too
)
# Measures of a visit whose means, over the history and lately, describe the user. Formulas: `_average_habits`.
HABITS = ("first_visit", "same_place_again", "log_km_travelled", "log_gap")
# The request and its user. Formulas: `_describe_clock`, `_describe_request`. A newcomer has only the clock's.
REQUEST_FEATURES = (
    "log_gap",
    "log_history_length",
    "weekend",
    "hour_sin",
    "hour_cos",
    "half_day_sin",
    "half_day_cos",
    "last_visit_log_gap",
    "log_visits_to_last_place",
    "log_own_places",
    *prefixed("mean_", HABITS),
    *prefixed("recent_mean_", HABITS),
    "log_moves_from_last_place",
    "log_visits_today",
)
VISIT, WEIGHTING, HABIT, REQUEST = map(columns_of, (VISIT_FEATURES, WEIGHTINGS, HABITS, REQUEST_FEATURES))
MEAN_COLUMNS = positions(prefixed("mean_", HABITS), REQUEST_FEATURES)
RECENT_MEAN_COLUMNS = positions(prefixed("recent_mean_", HABITS), REQUEST_FEATURES)

UNKNOWN_LOG_GAP, UNKNOWN_LOG_KM = f32(2), f32(1)  # for a user's first event: long ago and far away


class Histories(NamedTuple):
    """R requests with E visits. Request r's visits, and its own places, start at `first[r]`, latest first."""

    first: np.ndarray  # [R + 1]
    visit: np.ndarray  # [E, VISIT_FEATURES]
    visit_own: np.ndarray  # [E] which of its request's own places the visit was to
    own_count: np.ndarray  # [R]
    own: np.ndarray  # [E] places
    own_visits_ago: np.ndarray  # [E] the age of the latest visit to each
    own_hours_ago: np.ndarray  # [E]
    own_sums: np.ndarray  # [E, WEIGHTINGS] over the visits to each
    sums: np.ndarray  # [R, WEIGHTINGS] over the whole history
    request: np.ndarray  # [R, REQUEST_FEATURES]


class _Events(NamedTuple):
    """[N] columns of `Visits`."""

    place: np.ndarray
    previous: np.ndarray
    previous_place: np.ndarray
    visit_number: np.ndarray
    time: np.ndarray
    local_time: np.ndarray
    gap: np.ndarray
    travelled: np.ndarray
    origin: np.ndarray


class _Requests(NamedTuple):
    """[R] when and where each request is made."""

    last_row: np.ndarray  # of `_Events`: the visit of age `a` is row `last_row - a`
    time: np.ndarray
    local_time: np.ndarray
    origin: np.ndarray


def walk_histories(visits: Visits, requests: Requests, origin: np.ndarray, last_time: int, limit: int) -> Histories:
    """Read up to `limit` visits of each request.

    `origin` [R, 2] is each user's position in km, and `last_time` that of the last event in the city's statistics.
    """
    first = np.concatenate([[0], array(requests.length).clip(max=limit).cumsum()])
    count, total = len(first) - 1, first[-1]
    histories = Histories(
        first=first,
        visit=np.empty((total, len(VISIT)), f32),
        visit_own=np.empty(total, np.int64),
        own_count=np.empty(count, np.int64),
        own=np.empty(total, np.int64),
        own_visits_ago=np.empty(total, f32),
        own_hours_ago=np.empty(total, f32),
        own_sums=np.empty((total, len(WEIGHTING)), f32),
        sums=np.zeros((count, len(WEIGHTING)), f32),
        request=np.zeros((count, len(REQUEST)), f32),
    )
    events = _Events(
        place=array(visits.place),
        previous=array(visits.previous),
        previous_place=array(visits.previous_place),
        visit_number=array(visits.visit_number),
        time=array(visits.time),
        local_time=array(visits.requests.local_time),
        gap=array(visits.gap),
        travelled=array(visits.travelled),
        origin=array(visits.origins),
    )
    asked = _Requests(array(requests.end) - 1, array(requests.time), array(requests.local_time), origin)
    _walk(histories, events, asked, last_time, len(visits.places))
    return histories


@compiled
def _walk(histories: Histories, events: _Events, requests: _Requests, last_time: int, places: int) -> None:
    own_of = np.full(places, -1, np.int32)
    for r in range(len(requests.time)):
        visit = histories.visit[histories.first[r] : histories.first[r + 1]]
        _describe_clock(histories.request[r], requests.local_time[r])
        if not len(visit):
            histories.own_count[r] = 0
            continue
        _describe_visits(visit, events, requests, r)
        weights = _weigh_visits(visit, events, requests, r, last_time)
        _sum_by_place(histories, weights, own_of, events, requests, r)
        _describe_request(histories, events, requests, r)
        _average_habits(histories, weights, events, requests, r)


@compiled
def _hours_between(earlier: int, later: int) -> f32:
    return f32((later - earlier) / HOUR_US)


@compiled
def _if_unknown(value: f32, default: f32) -> f32:
    return default if np.isnan(value) else value


@compiled
def _describe_visits(visit: np.ndarray, events: _Events, requests: _Requests, r: int) -> None:
    """Fill request r's rows `visit` [length, VISIT_FEATURES]."""
    last_row, now, local_now = requests.last_row[r], requests.time[r], requests.local_time[r]
    last_place, before_last = events.place[last_row], events.previous_place[last_row]
    request_log_gap = log_hours(_hours_between(events.time[last_row], now))
    log_history_length = np.log(f32(len(visit))) / f32(2) - f32(1.5)
    request_day = weekday(local_now)
    for age in range(len(visit)):
        row, features = last_row - age, visit[age]
        features[VISIT.request_log_gap] = request_log_gap
        features[VISIT.log_history_length] = log_history_length

        hours_ago = _hours_between(events.time[row], now)
        features[VISIT.log_visits_ago] = np.log(f32(age + 1)) / f32(2) - f32(1)
        features[VISIT.log_hours_ago] = log_hours(hours_ago)
        features[VISIT.log1p_hours_ago] = np.log(hours_ago + f32(1)) / f32(2) - f32(3)

        local_time = events.local_time[row]
        hour_cosine, day = np.cos(clock_angle(local_now - local_time)), weekday(local_time)
        features[VISIT.hour_cosine] = hour_cosine
        features[VISIT.same_hour] = np.exp(f32(25) * (hour_cosine - f32(1)))
        features[VISIT.near_hour] = np.exp(f32(4) * (hour_cosine - f32(1)))
        features[VISIT.same_weekday] = day == request_day
        features[VISIT.same_day_type] = (day >= SATURDAY) == (request_day >= SATURDAY)
        features[VISIT.today] = (local_time - DAY_STARTS_US) // DAY_US == (local_now - DAY_STARTS_US) // DAY_US

        log_gap = _if_unknown(log_hours(events.gap[row]), UNKNOWN_LOG_GAP)
        features[VISIT.log_gap] = log_gap
        features[VISIT.gap_difference] = abs(log_gap - request_log_gap)

        east = events.origin[row, 0] - requests.origin[r, 0]
        north = events.origin[row, 1] - requests.origin[r, 1]
        km = np.sqrt(east * east + north * north)
        features[VISIT.log_km_between_origins] = _if_unknown(log_km(km), UNKNOWN_LOG_KM)

        same_source = events.previous_place[row] == last_place
        features[VISIT.same_source] = same_source
        features[VISIT.same_two_sources] = same_source & (events.previous_place[events.previous[row]] == before_last)
        features[VISIT.led_to_last] = (age > 0) & (events.place[min(row + 1, last_row)] == last_place)
        features[VISIT.first_visit] = events.visit_number[row] == 0


@compiled
def _weigh_visits(visit: np.ndarray, events: _Events, requests: _Requests, r: int, last_time: int) -> np.ndarray:
    """[length, WEIGHTINGS] from 0 to 1, for request r's rows `visit`."""
    weights = np.empty((len(visit), len(WEIGHTING)), f32)
    decay_2 = decay_10 = decay_50 = 1.0
    for age in range(len(visit)):
        features, weight = visit[age], weights[age]
        time = events.time[requests.last_row[r] - age]
        hours_ago = _hours_between(time, requests.time[r])
        weight[WEIGHTING.all] = 1
        weight[WEIGHTING.half_life_2_visits] = decay_2
        weight[WEIGHTING.half_life_10_visits] = decay_10
        weight[WEIGHTING.half_life_50_visits] = decay_50
        weight[WEIGHTING.half_life_7_days] = np.exp2(hours_ago / f32(-7 * 24))
        weight[WEIGHTING.half_life_45_days] = np.exp2(hours_ago / f32(-45 * 24))
        weight[WEIGHTING.same_hour] = features[VISIT.same_hour]
        weight[WEIGHTING.near_hour_same_day_type] = features[VISIT.near_hour] * features[VISIT.same_day_type]
        weight[WEIGHTING.near_hour_same_weekday] = features[VISIT.near_hour] * features[VISIT.same_weekday]
        weight[WEIGHTING.same_source] = features[VISIT.same_source]
        weight[WEIGHTING.led_to_last] = features[VISIT.led_to_last]
        weight[WEIGHTING.today] = features[VISIT.today]
        weight[WEIGHTING.similar_gap] = np.exp(f32(-3) * features[VISIT.gap_difference])
        weight[WEIGHTING.in_statistics] = time <= last_time
        decay_2 *= 0.5 ** (1 / 2)
        decay_10 *= 0.5 ** (1 / 10)
        decay_50 *= 0.5 ** (1 / 50)
    return weights


@compiled
def _sum_by_place(
    histories: Histories, weights: np.ndarray, own_of: np.ndarray, events: _Events, requests: _Requests, r: int
) -> None:
    """List request r's own places, and sum the `weights` of the visits to each. `own_of` [P] is scratch, all -1."""
    start, count = histories.first[r], 0
    for age in range(len(weights)):
        row = requests.last_row[r] - age
        place = events.place[row]
        if own_of[place] < 0:
            own_of[place] = count
            histories.own[start + count] = place
            histories.own_visits_ago[start + count] = age
            histories.own_hours_ago[start + count] = _hours_between(events.time[row], requests.time[r])
            histories.own_sums[start + count] = 0
            count += 1
        own = own_of[place]
        histories.visit_own[start + age] = own
        for k in range(len(WEIGHTING)):
            histories.own_sums[start + own, k] += weights[age, k]
            histories.sums[r, k] += weights[age, k]
    histories.own_count[r] = count
    for own in range(count):
        own_of[histories.own[start + own]] = -1


@compiled
def _describe_clock(features: np.ndarray, local_time: int) -> None:
    angle = clock_angle(local_time)
    features[REQUEST.weekend] = weekday(local_time) >= SATURDAY
    features[REQUEST.hour_sin] = np.sin(angle)
    features[REQUEST.hour_cos] = np.cos(angle)
    features[REQUEST.half_day_sin] = np.sin(angle + angle)
    features[REQUEST.half_day_cos] = np.cos(angle + angle)


@compiled
def _describe_request(histories: Histories, events: _Events, requests: _Requests, r: int) -> None:
    features, sums, last_visit = histories.request[r], histories.sums[r], histories.visit[histories.first[r]]
    last_row = requests.last_row[r]
    features[REQUEST.log_gap] = last_visit[VISIT.request_log_gap]
    features[REQUEST.log_history_length] = last_visit[VISIT.log_history_length]
    features[REQUEST.last_visit_log_gap] = _if_unknown(log_hours(events.gap[last_row]), f32(0))
    features[REQUEST.log_visits_to_last_place] = np.log(f32(events.visit_number[last_row] + 1)) / f32(2)
    features[REQUEST.log_own_places] = np.log(f32(histories.own_count[r])) / f32(2)
    features[REQUEST.log_moves_from_last_place] = np.log1p(sums[WEIGHTING.same_source])
    features[REQUEST.log_visits_today] = np.log1p(sums[WEIGHTING.today])


@compiled
def _average_habits(histories: Histories, weights: np.ndarray, events: _Events, requests: _Requests, r: int) -> None:
    """Twice each habit's mean over request r's visits: plain, and with a half-life of 10 visits."""
    features, sums, habit = histories.request[r], histories.sums[r], np.empty(len(HABIT), f32)
    for age in range(len(weights)):
        row, visit = requests.last_row[r] - age, histories.visit[histories.first[r] + age]
        habit[HABIT.first_visit] = visit[VISIT.first_visit]
        habit[HABIT.same_place_again] = events.place[row] == events.previous_place[row]
        habit[HABIT.log_km_travelled] = _if_unknown(log_km(events.travelled[row]), f32(0))
        habit[HABIT.log_gap] = visit[VISIT.log_gap] * f32(not np.isnan(events.gap[row]))
        for k in range(len(HABIT)):
            features[MEAN_COLUMNS[k]] += habit[k]
            features[RECENT_MEAN_COLUMNS[k]] += habit[k] * weights[age, WEIGHTING.half_life_10_visits]
    for k in range(len(HABIT)):
        features[MEAN_COLUMNS[k]] *= 2 / sums[WEIGHTING.all]
        features[RECENT_MEAN_COLUMNS[k]] *= 2 / sums[WEIGHTING.half_life_10_visits]
