"""Simulated map searches. Nothing here is real: every city's name says so, and so does every figure made from it."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

# Category -> the local hour at which it is most wanted, and the spread in hours.
CATEGORIES = {
    "cafe": (8.5, 2.0),
    "station": (8.0, 1.5),
    "office": (10.0, 2.5),
    "lunch": (12.5, 1.0),
    "park": (15.0, 3.0),
    "shop": (17.0, 3.0),
    "gym": (18.0, 2.0),
    "restaurant": (19.5, 1.5),
    "bar": (22.0, 2.0),
}
START, DAYS = pd.Timestamp("2024-01-01", tz="UTC"), 120  # a Monday
KM_A_DEGREE = 111.2
CUSTOM_HOUR = 15
NEARBY, ANYWHERE, REMEMBERED = 24, 16, 24  # the places that a user weighs at each search


@dataclass(frozen=True)
class CitySpec:
    """`noise` is the difficulty: near 0.5 people keep to their habits, near 2 they hardly do.

    A `custom` above 0 sends people back to their own places before `CUSTOM_HOUR` and to new ones after it; one below 0
    does the reverse. `bots` is the share of users who walk through the catalogue in order, at a person's pace.
    """

    users: int
    places: int
    noise: float
    events_a_user: float = 20
    custom: float = 0
    bots: float = 0


def demo_cities() -> list[CitySpec]:
    sizes = [(400, 0.6), (340, 1.3), (300, 0.8), (260, 1.6), (220, 1.0), (120, 0.9), (70, 0.8), (60, 1.2), (50, 1.0)]
    return [CitySpec(users, 100 + users, noise) for users, noise in sizes]


def simulate(cities: list[CitySpec], seed: int = 0) -> pd.DataFrame:
    """Return events with the contract's columns. City `i` depends only on its spec, `i` and the seed."""
    return pd.concat([simulate_city(spec, number, seed)[0] for number, spec in enumerate(cities)], ignore_index=True)


def _hour_fit(hour: np.ndarray, category: np.ndarray) -> np.ndarray:
    peak, spread = np.array(list(CATEGORIES.values())).T
    away = (hour - peak[category] + 12) % 24 - 12
    return np.log(np.exp(-0.5 * (away / spread[category]) ** 2) + 0.03)


def _search_times(user: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Hours since the start, in order within each user. People search when some category is wanted."""
    peak, spread = np.array(list(CATEGORIES.values()))[rng.integers(len(CATEGORIES), size=len(user))].T
    hours = 24 * rng.integers(DAYS, size=len(user)) + rng.normal(peak, spread) % 24
    return hours[np.lexsort((hours, user))]


def simulate_city(spec: CitySpec, number: int, seed: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the events, and the place table, which also lists the places that nobody visited."""
    rng = np.random.default_rng([seed, number])
    districts = rng.normal(0, 2 + spec.places**0.5 / 20, (max(spec.places // 40, 3), 2))

    def scatter(count: int, among: np.ndarray, km: float) -> np.ndarray:
        return among[rng.integers(len(among), size=count)] + rng.normal(0, km, (count, 2))

    xy, category = scatter(spec.places, districts, 0.6), rng.integers(len(CATEGORIES), size=spec.places)
    appeal = rng.normal(0, 1, spec.places)
    home, work = scatter(spec.users, districts, 1.2), scatter(spec.users, districts[: len(districts) // 3], 0.5)
    taste = rng.normal(0, 1, (spec.users, len(CATEGORIES)))
    counts = 2 + rng.poisson((spec.events_a_user - 2) * rng.gamma(2, 0.5, spec.users))
    user, first = np.repeat(np.arange(spec.users), counts), np.cumsum(counts) - counts
    hours = _search_times(user, rng)
    at_work = (hours // 24 % 7 < 5) & (hours % 24 > 9) & (hours % 24 < 18)
    position = np.where(at_work[:, None], work[user], home[user]) + rng.normal(0, 0.3, (len(user), 2))

    place, tree = np.zeros(len(user), dtype=np.int64), KDTree(xy)
    for step in range(counts.max()):
        rows = first[counts > step] + step
        still_out = rows[hours[rows] - hours[rows - 1] < 3] if step else rows[:0]
        position[still_out] = xy[place[still_out - 1]] + rng.normal(0, 0.1, (len(still_out), 2))
        own = place[rows[:, None] - 1 - np.arange(min(step, REMEMBERED))]
        nearby = tree.query(position[rows], np.arange(min(NEARBY, spec.places)) + 1)[1]
        anywhere = rng.choice(spec.places, (len(rows), ANYWHERE), p=np.exp(appeal) / np.exp(appeal).sum())
        options = np.hstack([own, nearby, anywhere])
        km = np.linalg.norm(xy[options] - position[rows, None], axis=-1)
        liking = 0.7 * appeal[options] + 0.7 * taste[user[rows, None], category[options]] - 1.2 * np.log(km + 0.3)
        habit = 0.8 + spec.custom * np.where(hours[rows, None] % 24 < CUSTOM_HOUR, 1, -1)
        is_own = (
            (options[:, :, None] == own[:, None]).any(2) if spec.custom else np.arange(options.shape[1]) < own.shape[1]
        )
        liking += _hour_fit(hours[rows, None] % 24, category[options]) + habit * is_own
        place[rows] = options[np.arange(len(rows)), (liking + spec.noise * rng.gumbel(size=liking.shape)).argmax(1)]

    is_bot = user < spec.bots * spec.users
    place[is_bot] = np.arange(is_bot.sum()) % spec.places

    # The cities lie in the open South Pacific, where no real one can be taken for them and the clock is UTC-9.
    lat, lon = -30 - 2.0 * (number // 6), -141 + 2.2 * (number % 6)
    east = KM_A_DEGREE * np.cos(np.radians(lat))
    places = pd.DataFrame(
        {
            "poi_id": f"p{number}-" + pd.Series(range(spec.places)).astype(str),
            "lat": lat + xy[:, 1] / KM_A_DEGREE,
            "lon": lon + xy[:, 0] / east,
            "city": f"Simulated {number + 1}",
            "category": np.array(list(CATEGORIES))[category],
        }
    )
    events = places.take(place).reset_index(drop=True)
    events.insert(0, "user_id", f"u{number}-" + pd.Series(user).astype(str))
    events.insert(2, "timestamp", START + pd.to_timedelta(np.round((hours + 9) * 3600), unit="s"))
    return events.assign(user_lat=lat + position[:, 1] / KM_A_DEGREE, user_lon=lon + position[:, 0] / east), places
