"""Who lives in a simulated city or comes to it, and when they go out."""

from typing import NamedTuple

import numpy as np

from chaml_core.simulation.laws import Laws
from chaml_core.simulation.places import CAFE, GROCERY, GYM, HOTEL, OFFICE, STATION, TASTE_GROUPS, TRAVELLERS, Places

MOST_OUTINGS = 500
HAUNT_KINDS = STATION, GYM, CAFE, GROCERY


class People(NamedTuple):
    """U users."""

    group: np.ndarray  # [U] of taste
    taste: np.ndarray  # [U, categories] a logarithm
    exploration: np.ndarray  # [U] likewise
    habit: np.ndarray  # [U] this and the next multiply the city's laws
    memory: np.ndarray  # [U]
    base: np.ndarray  # [U] the place at which a day starts: at or near the home, or a hotel
    work: np.ndarray  # [U] a place, or -1
    haunts: np.ndarray  # [U, H] the places that were theirs before the log began, or -1
    haunt_strength: np.ndarray  # [U, H] as a number of visits


class Diary(NamedTuple):
    """N visits, by user and time. Their places are still to be chosen."""

    user: np.ndarray
    hours: np.ndarray  # since the log began, at midnight before a Monday
    arrives: np.ndarray  # the first visit after an absence
    at_gateway: np.ndarray


def _within(counts: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Sum the earlier `values` within each of the groups of these sizes, which lie end to end."""
    before = values.cumsum() - values
    return before - before[counts.cumsum() - counts].repeat(counts)


def _outing_days(laws: Laws, is_traveller: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
    """Return each outing's user and day, and whether an absence precedes it."""
    population, users = laws.population, len(is_traveller)
    usual = np.where(is_traveller, rng.uniform(0.8, 3), population.outings)
    spread = np.where(is_traveller, 0.9, population.outings_spread)
    outings = np.ceil(usual * rng.lognormal(0, spread)).clip(max=MOST_OUTINGS).astype(np.int64)
    user = np.arange(users).repeat(outings)
    pace = population.pace_days * (outings / 10) ** -0.5 * rng.lognormal(0, 0.4, users)
    gap = pace[user] * rng.lognormal(0, population.burstiness, len(user))
    stays = rng.random(len(user)) < rng.beta(2, 1.7, users)[user]
    of_travellers = np.where(stays, rng.lognormal(-0.1, 0.6, len(user)), rng.lognormal(3.6, 1, len(user)))
    gap = np.where(is_traveller[user], of_travellers, gap)
    joins = population.days * (1.1 * rng.random(users) ** (1 / population.growth) - 0.1)
    day = np.floor(joins[user] + _within(outings, gap))
    is_first = np.append(True, user[1:] != user[:-1])
    return user, day, is_first | (np.roll(gap, 1) > 6)


def make_diary(laws: Laws, is_traveller: np.ndarray, rng: np.random.Generator) -> Diary:
    population, users = laws.population, len(is_traveller)
    user, day, arrives = _outing_days(laws, is_traveller, rng)
    usual_hours = rng.normal((8.3, 12.7, 18.3), 1.2, (users, 3))
    part_of_day = (rng.random(len(user))[:, None] > rng.dirichlet([1.3, 1.6, 2], users).cumsum(1)[user]).sum(1)
    start = 24 * day + rng.normal(usual_hours[user, part_of_day.clip(max=2)], 1.6)

    more_stops = population.stops * rng.lognormal(-0.2, 0.7, users) * np.where(is_traveller, 1.3, 1)
    stops = rng.geometric(1 / (1 + more_stops[user])).clip(max=12)
    outing = np.arange(len(user)).repeat(stops)
    waits = population.stop_hours * rng.lognormal(0, 0.4, users)[user[outing]] * rng.lognormal(0, 1, len(outing))
    hours = start[outing] + _within(stops, waits.clip(0.02, 6))
    is_first = np.append(True, outing[1:] != outing[:-1])

    logs_gateway = rng.beta(2 * population.gateway_share, 2 - 2 * population.gateway_share, users)
    logs_gateway *= np.where(is_traveller, 1, 0.25)
    leaves = (np.roll(arrives, -1) & ~arrives)[outing] & np.roll(is_first, -1)
    arrives = arrives[outing] & is_first
    at_gateway = rng.random(len(outing)) < logs_gateway[user[outing]] * np.where(arrives, 1, 0.6 * leaves)
    order = np.lexsort((hours, user[outing]))
    order = order[hours[order] < 24 * population.days]
    return Diary(*(values[order] for values in (user[outing], hours, arrives, at_gateway)))


def make_people(
    laws: Laws, places: Places, is_traveller: np.ndarray, logs_home: np.ndarray, rng: np.random.Generator
) -> People:
    """The last of the `places` are the residents' homes, in their order."""
    users, behaviour = len(is_traveller), laws.behaviour

    def popular(kind: int) -> np.ndarray:
        weight = np.exp(places.appeal) * ((places.kind == kind) + 1e-6)
        return rng.choice(len(weight), users, p=weight / weight.sum())

    def near(place: np.ndarray, kind: int) -> np.ndarray:
        options = places.neighbours[place]
        fit = places.appeal[options] + 10 * (places.kind[options] == kind) - np.log1p(np.arange(options.shape[1]))
        return options[np.arange(users), (fit + rng.gumbel(size=options.shape)).argmax(1)]

    home = laws.layout.places + (~is_traveller).cumsum().clip(min=1) - 1
    home = np.where(logs_home, home, places.neighbours[home, 0])
    base = np.where(is_traveller, popular(HOTEL), home)
    commutes = rng.random(users) < laws.population.commuter_share * np.where(is_traveller, 0.4, 1)
    work = np.where(commutes, popular(OFFICE), -1)
    haunts = [np.where(logs_home | is_traveller, base, -1), work]
    for kind in HAUNT_KINDS:
        around = np.where(commutes & (rng.random(users) < 0.4), work, base)
        haunts.append(np.where(~is_traveller & (rng.random(users) < 0.35), near(around, kind), -1))
    return People(
        group=np.where(is_traveller, TRAVELLERS, rng.integers(1, TASTE_GROUPS, size=users)),
        taste=rng.normal(0, 0.7, (users, places.category.max() + 1)),
        exploration=rng.normal(behaviour.exploration, behaviour.exploration_spread, users),
        habit=rng.lognormal(-0.3, 0.8, users),
        memory=rng.lognormal(0, 0.9, users),
        base=base,
        work=work,
        haunts=np.column_stack(haunts),
        haunt_strength=rng.lognormal(-1.2, 1.3, (users, len(haunts))),
    )
