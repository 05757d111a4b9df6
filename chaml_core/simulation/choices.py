"""Where each simulated visit goes: back to one of the user's own places, or to a new one.

This is exploration and preferential return (Song et al., 2010), with a fading memory, habits and distance.
"""

from typing import NamedTuple

import numpy as np

from chaml_core.runtime.compiled import compiled
from chaml_core.simulation.laws import Behaviour
from chaml_core.simulation.people import Diary, People
from chaml_core.simulation.places import Places

REMEMBERED_VISITS = 200
OPTIONS = 24  # popular places that are weighed for one new visit
FESTIVAL_APPEAL = 4.0
OUTING_HOURS = 4  # after a longer gap, people set out from home or from work


class Moment(NamedTuple):
    user: int
    hours: float
    origin: int  # the place that the user sets out from
    is_out: bool  # on an outing already
    reach_km: float


@compiled
def choose_places(
    diary: Diary, people: People, places: Places, law: Behaviour, gateway: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return each visit's place [N] and the one that it set out from [N]. A visit at a gateway takes `gateway` [N]."""
    chosen, origins = np.empty(len(diary.user), np.int64), np.empty(len(diary.user), np.int64)
    popularity, pull, first = np.exp(places.appeal).cumsum(), np.zeros(len(places.xy)), 0
    for at in range(len(chosen)):
        user, hours = diary.user[at], diary.hours[at]
        if user != diary.user[first]:
            first = at
        gap = hours - diary.hours[at - 1] if at > first else np.inf
        is_out = gap < 1 or (gap < OUTING_HOURS and not (diary.at_gateway[at - 1] and rng.random() < 0.8))
        is_at_work = people.work[user] >= 0 and not _is_weekend(hours) and 10 < hours % 24 < 19
        origins[at] = chosen[at - 1] if is_out else people.work[user] if is_at_work else people.base[user]
        if diary.at_gateway[at]:
            chosen[at] = gateway[at]
            continue
        reach_km = min(law.reach_km * (1 + 2 * (not is_out)), 0.03 + law.walk_kmh * 0.3 * gap)
        now, start = Moment(user, hours, origins[at], is_out, reach_km), max(first, at - REMEMBERED_VISITS)
        own, weight = _own_places(now, chosen[start:at], origins[start:at], diary.hours[start:at], people, law, pull)
        for k in range(len(own)):
            fit = _demand(places, law, own[k], hours) + places.loyalty[own[k]]
            if is_out:
                fit -= law.own_distance_decay * (_log_distance(places, now, own[k]) - 1)
            weight[k] *= np.exp(fit) * _rested(places, law, own[k], hours, chosen[start:at], diary.hours[start:at])
        pull_of_own = weight.sum() ** law.saturation
        pull_of_new = np.exp(people.exploration[user] + law.exploration_on_outing * is_out)
        if rng.random() * (pull_of_own + pull_of_new) < pull_of_own:
            chosen[at] = own[_draw(weight.cumsum(), rng)]
        else:
            chosen[at] = _new_place(now, people, places, law, popularity, rng)
    return chosen, origins


@compiled
def _is_weekend(hours: float) -> bool:
    return hours // 24 % 7 >= 5


@compiled
def _draw(cumulative: np.ndarray, rng: np.random.Generator) -> int:
    return min(np.searchsorted(cumulative, rng.random() * cumulative[-1]), len(cumulative) - 1)


@compiled
def _log_distance(places: Places, now: Moment, place: int) -> float:
    km = np.hypot(places.xy[place, 0] - places.xy[now.origin, 0], places.xy[place, 1] - places.xy[now.origin, 1])
    return np.log1p(km / now.reach_km)


@compiled
def _demand(places: Places, law: Behaviour, place: int, hours: float) -> float:
    """The logarithm of how much more than usual the place is wanted now."""
    day = hours / 24
    if not places.open_days[place, 0] <= day <= places.open_days[place, 1]:
        return -30.0
    has_festival = places.festival_days[place, 0] <= day <= places.festival_days[place, 1]
    return (
        law.hour_fit * places.demand[place, int(_is_weekend(hours)), int(hours % 24)] + FESTIVAL_APPEAL * has_festival
    )


@compiled
def _own_places(
    now: Moment,
    past: np.ndarray,
    origins: np.ndarray,
    hours: np.ndarray,
    people: People,
    law: Behaviour,
    pull: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the user's places, and how strongly each is remembered. `pull` [P] is scratch, all 0."""
    haunts = people.haunts[now.user]
    for k in range(len(haunts)):
        if haunts[k] >= 0:
            pull[haunts[k]] += people.haunt_strength[now.user, k]
    same_hour, same_weekday = law.same_hour * people.habit[now.user], law.same_weekday * people.habit[now.user]
    memory_hours, usual = 24 * law.memory_days * people.memory[now.user], (1 + same_hour / 6) * (1 + same_weekday / 7)
    for k in range(len(past)):
        ago = now.hours - hours[k]
        habit = 1 + same_hour * np.exp(6 * (np.cos(ago * np.pi / 12) - 1))
        habit *= 1 + same_weekday * (now.hours // 24 % 7 == hours[k] // 24 % 7)
        route = 1 + law.same_route * (now.is_out and origins[k] == now.origin)
        pull[past[k]] += (1 + ago / memory_hours) ** -law.forgetting * habit * route / usual
    own = np.unique(np.concatenate((past, haunts[haunts >= 0])))
    weight = pull[own] ** law.reinforcement
    pull[own] = 0
    return own, weight


@compiled
def _rested(places: Places, law: Behaviour, place: int, now: float, past: np.ndarray, hours: np.ndarray) -> float:
    """The share of a place's pull that has come back since the last visit to it."""
    for k in range(len(past) - 1, -1, -1):
        if past[k] == place:
            rest_hours = max(places.rest_hours[place] * law.boredom, 8)
            return law.again + (1 - law.again) * -np.expm1(-(((now - hours[k]) / rest_hours) ** 2))
    return 1.0


@compiled
def _new_place(
    now: Moment, people: People, places: Places, law: Behaviour, popularity: np.ndarray, rng: np.random.Generator
) -> int:
    """Choose among well-trodden paths, the neighbourhood or popular places. It may be one of the user's own."""
    way, appeal_counts = rng.random(), 0.8
    if now.is_out and way < law.link_share:
        options = places.links[now.origin].copy()
    elif rng.random() < (law.local_share ** (now.reach_km / law.reach_km) if now.is_out else law.local_share / 4):
        options = places.neighbours[now.origin].copy()
    else:
        options, appeal_counts = np.array([_draw(popularity, rng) for _ in range(OPTIONS)]), 0.0
    weight, decay = np.empty(len(options)), law.distance_decay * (1 if now.is_out else 0.55)
    for k, place in enumerate(options):
        taste = places.liking[place, people.group[now.user]] + people.taste[now.user, places.category[place]]
        fit = appeal_counts * places.appeal[place] + places.trend[place] * now.hours / 24 / 365 + law.taste * taste
        fit += _demand(places, law, place, now.hours) - decay * _log_distance(places, now, place)
        fit += law.same_kind * (now.is_out and places.kind[place] == places.kind[now.origin])
        weight[k] = np.exp(fit) * (law.again if place == now.origin else 1)
    return options[_draw(weight.cumsum(), rng)]
