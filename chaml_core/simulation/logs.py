"""A simulated city's life, as an app would log it."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from chaml_core.data.clock import DAY_US, HOUR_US
from chaml_core.data.place_kinds import KINDS
from chaml_core.simulation.choices import choose_places
from chaml_core.simulation.laws import AT_A_DOCK, NEAR_THE_PLACE, NO_POSITION, Laws, Logging, draw_laws
from chaml_core.simulation.people import Diary, People, make_diary, make_people
from chaml_core.simulation.places import HOME, Places, make_places, scatter

START_US = 19_723 * DAY_US  # Monday, 1 January 2024
KM_A_DEGREE = 111.2  # every city lies where the equator meets the prime meridian, on UTC
ELSEWHERE = "Elsewhere"
FEWEST_EVENTS, FEWEST_PLACES = 600, 25
GOLDEN_RATIO = 1.618034  # its multiples spread evenly between 0 and 1


class SimulatedCity(NamedTuple):
    name: str
    laws: Laws
    events: pa.Table  # as the reader gives them, with the travellers' visits in the city ELSEWHERE
    listed_places: pa.Table


def simulate_city(number: int, seed: int) -> SimulatedCity:
    """The city depends only on its number and the seed. Laws that leave too little to learn from are drawn again."""
    rng, name = np.random.default_rng([seed, number]), f"Simulated {number + 1}"
    while True:
        laws = draw_laws(rng)
        places, people, diary, place, origin = _live(laws, rng)
        kept = (diary.hours >= 0) & (rng.random(len(place)) < laws.logging.kept_share)
        has_enough = np.bincount(place[kept], minlength=len(places.xy)) >= laws.logging.least_visits
        kept = _after_cooldown(np.flatnonzero(kept & has_enough[place]), diary, place, laws.logging)
        if len(kept) >= FEWEST_EVENTS and len(np.unique(place[kept])) >= FEWEST_PLACES:
            break
    position = _positions(laws, places.xy[place], places.xy[origin], diary.hours, rng)
    here = _events(name, laws.logging, places, diary.user[kept], diary.hours[kept], place[kept], position[kept])
    user, hours, abroad = _visits_elsewhere(laws, places, people, diary, rng)
    away = _events(ELSEWHERE, laws.logging, places, user, hours, abroad, np.full((len(user), 2), np.nan))
    is_listed = (places.kind != HOME) & (has_enough | (laws.logging.least_visits == 1)) & laws.logging.has_place_table
    listed = pa.table(_described(laws.logging, places, np.flatnonzero(is_listed)))
    return SimulatedCity(name, laws, pa.concat_tables([here, away]), listed)


def _live(laws: Laws, rng: np.random.Generator) -> tuple[Places, People, Diary, np.ndarray, np.ndarray]:
    """Return the places, the people and their visits, with each visit's place and origin."""
    layout, population = laws.layout, laws.population
    is_traveller = rng.random(population.users) < population.traveller_share
    is_traveller[0] = False
    homes = 1.2 * scatter(layout, (~is_traveller).sum(), rng)
    logs_home = ~is_traveller & (rng.random(population.users) < population.home_share)
    places, gates = make_places(layout, population.days, homes, rng)
    people = make_people(laws, places, is_traveller, logs_home & (laws.logging.position != AT_A_DOCK), rng)
    diary = make_diary(laws, is_traveller, rng)
    # Most travellers keep to the terminal of their airline.
    usual_gate, any_gate = (
        np.where(rng.random(count) < layout.main_gate_share, 0, rng.geometric(0.4, count) % gates)
        for count in (population.users, len(diary.user))
    )
    gate = np.where(rng.random(len(diary.user)) < 0.6, usual_gate[diary.user], any_gate)
    return places, people, diary, *choose_places(diary, people, places, laws.behaviour, gate, rng)


def _after_cooldown(rows: np.ndarray, diary: Diary, place: np.ndarray, logging: Logging) -> np.ndarray:
    is_same = (np.diff(diary.user[rows]) == 0) & (np.diff(place[rows]) == 0)
    return np.delete(rows, 1 + np.flatnonzero(is_same & (np.diff(diary.hours[rows]) < logging.cooldown_hours)))


def _positions(
    laws: Laws, place: np.ndarray, origin: np.ndarray, hours: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Return where the app took the user to be [N, 2], or NaN."""
    logging = laws.logging
    noise = rng.normal(0, logging.position_noise_km, place.shape) * (logging.position != AT_A_DOCK)
    position = (place if logging.position == NEAR_THE_PLACE else origin) + noise
    is_logged = (rng.random(len(place)) < logging.position_share) & (logging.position != NO_POSITION)
    is_logged &= hours >= 24 * laws.population.days * logging.positions_from
    return np.where(is_logged[:, None], position, np.nan)


def _visits_elsewhere(
    laws: Laws, places: Places, people: People, diary: Diary, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the users, hours and places of visits before an arrival. The other city is a twin of this one."""
    users = len(people.base)
    is_logged = rng.random(users) < laws.population.elsewhere_share * np.where(people.group, 0.2, 1)
    arrivals = np.flatnonzero(diary.arrives & is_logged[diary.user])
    before = arrivals.repeat(rng.geometric(0.15, len(arrivals)))
    user, options = diary.user[before], rng.integers(laws.layout.places, size=(users, 12))
    fit = 2 * np.take_along_axis(people.taste, places.category[options], 1) * np.exp(-people.exploration / 2)[:, None]
    place = options[user, (fit[user] + rng.gumbel(size=(len(user), 12))).argmax(1)]
    flights = arrivals[rng.random(len(arrivals)) < np.where(diary.at_gateway[arrivals], 0.5, 0.08)]
    hours_ago = np.append(rng.lognormal(5.5, 1.3, len(before)), rng.lognormal(1.5, 0.5, len(flights)))
    rows = np.append(before, flights)
    return diary.user[rows], diary.hours[rows] - hours_ago, np.append(place, np.zeros(len(flights), np.int64))


def _described(logging: Logging, places: Places, place: np.ndarray) -> dict[str, pa.Array]:
    kinds = dict(zip(places.category.tolist(), np.array(list(KINDS))[places.kind], strict=True))
    is_named = (np.arange(len(kinds)) + len(places.xy)) * GOLDEN_RATIO % 1 < logging.named_share
    names = pa.array([f"{kinds[code] if is_named[code] else 'label'} {code}" for code in range(len(kinds))])
    category = names.take(pa.array(places.category[place], mask=np.full(len(place), not logging.has_categories)))
    return {
        "poi_id": pa.array(place).cast(pa.string()),
        "lat": pa.array(places.xy[place, 1] / KM_A_DEGREE),
        "lon": pa.array(places.xy[place, 0] / KM_A_DEGREE),
        "category": category,
    }


def _events(
    city: str,
    logging: Logging,
    places: Places,
    user: np.ndarray,
    hours: np.ndarray,
    place: np.ndarray,
    position: np.ndarray,
) -> pa.Table:
    columns = {
        "city": pa.repeat(city, len(user)),
        "user_id": pa.array(user).cast(pa.string()),
        "time_us": START_US + (hours * HOUR_US).astype(np.int64),
        "utc_offset": np.zeros(len(user), np.int32),
        "user_lat": pa.array(position[:, 1] / KM_A_DEGREE, from_pandas=True),
        "user_lon": pa.array(position[:, 0] / KM_A_DEGREE, from_pandas=True),
    }
    return pa.table(columns | _described(logging, places, place))
