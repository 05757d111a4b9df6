"""A simulated city's places: where they lie, when they are wanted, and by whom."""

from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from chaml_core.data.place_kinds import KINDS
from chaml_core.simulation.laws import Layout

# The share of the places that are of each kind, their appeal as a logarithm, and the hours until one is wanted again.
SUPPLY = {
    "home": (0, -9, 4),
    "airport": (0, -1, 20),
    "airport gate": (0, -1, 20),
    "station": (5, 0.8, 4),
    "office": (9, -0.7, 6),
    "hotel": (4, -0.8, 6),
    "gym": (4, -0.3, 24),
    "cafe": (9, 0, 16),
    "grocery": (8, 0.2, 50),
    "fast food": (11, -0.1, 50),
    "restaurant": (16, 0, 100),
    "bar": (10, 0, 40),
    "shop": (12, 0.1, 100),
    "park": (5, 0, 40),
    "museum": (4, 0.3, 300),
    "theatre": (3, 0.8, 60),
}
SHARE, APPEAL, REST_HOURS = np.array([SUPPLY[name] for name in KINDS]).T
HOME, AIRPORT, GATE, STATION, OFFICE, HOTEL, GYM, CAFE, GROCERY = range(9)
NEIGHBOURS, LINKS, TASTE_GROUPS = 48, 3, 6
TRAVELLERS = 0  # their group of taste


class Places(NamedTuple):
    """P places. The first few are the gateway and its terminals, and the last ones people's homes."""

    xy: np.ndarray  # [P, 2] km
    kind: np.ndarray  # [P]
    category: np.ndarray  # [P] a finer label than the kind
    appeal: np.ndarray  # [P] this and the next four are logarithms
    trend: np.ndarray  # [P] what the appeal gains in a year
    loyalty: np.ndarray  # [P]
    liking: np.ndarray  # [P, TASTE_GROUPS]
    demand: np.ndarray  # [P, 2, 24] on weekdays and weekends, by the hour
    rest_hours: np.ndarray  # [P]
    open_days: np.ndarray  # [P, 2] the first and the last
    festival_days: np.ndarray  # [P, 2]
    neighbours: np.ndarray  # [P, NEIGHBOURS]
    links: np.ndarray  # [P, LINKS] where many go next


def scatter(layout: Layout, count: int, rng: np.random.Generator) -> np.ndarray:
    """Return points [count, 2] that are dense in the centre and thin out far from it."""
    km, angle = layout.radius_km * rng.gamma(1.1, 0.8, count), rng.uniform(0, 2 * np.pi, count)
    return np.column_stack([km * np.cos(angle), km * np.sin(angle)])


def _points(layout: Layout, rng: np.random.Generator) -> np.ndarray:
    """Places lie in districts, and within those often along one street or in one mall."""
    districts = scatter(layout, max(round(layout.places**0.6), 4), rng)
    districts[0] = 0
    size = rng.lognormal(0, 1, len(districts))
    size[0] = size.sum() * rng.uniform(0.1, 0.7)
    district = rng.choice(len(districts), layout.places, p=size / size.sum())
    width = layout.district_km * (size / size.mean()) ** 0.3
    xy = districts[district] + rng.normal(0, 1, (layout.places, 2)) * width[district, None]
    next_door = rng.random(layout.places) < 0.3
    xy[next_door] = rng.choice(xy, next_door.sum()) + rng.normal(0, 0.06, (next_door.sum(), 2))
    return xy


def _demand(kind: np.ndarray, layout: Layout, rng: np.random.Generator) -> np.ndarray:
    kinds = list(KINDS.values())
    peaks = np.array([one.peaks for one in kinds])[kind] + rng.normal(0, layout.hour_jitter, (len(kind), 2))
    hours, weekend = np.array([(one.hours, one.weekend) for one in kinds])[kind].T
    away = (np.arange(24) + 0.5 - peaks[..., None] + 12) % 24 - 12
    bumps = np.exp(-0.5 * (away / hours[:, None, None]) ** 2) * rng.dirichlet([2, 2], len(kind))[..., None]
    by_hour = bumps.sum(1) + 0.03
    by_hour = np.log(by_hour / by_hour[:, 7:23].mean(1, keepdims=True))
    weekend = (weekend + rng.normal(0, 0.4, len(kind)))[:, None]
    return np.stack([by_hour - 0.25 * weekend, by_hour + 0.75 * weekend], 1)


def make_places(layout: Layout, days: float, homes: np.ndarray, rng: np.random.Generator) -> tuple[Places, int]:
    """Return the places with the `homes` [H, 2] at their end, and how many of the first belong to the gateway."""
    kinds, gates = list(KINDS.values()), 1 + int(rng.integers(min(layout.places // 15, 12)))
    shares = SHARE * rng.lognormal(0, 0.5, len(kinds))
    kind = np.append(rng.choice(len(kinds), layout.places, p=shares / shares.sum()), np.full(len(homes), HOME))
    xy, count = np.vstack([_points(layout, rng), homes]), len(kind)
    kind[:gates] = GATE if layout.airport_km else STATION
    kind[: 1 + rng.binomial(gates - 1, 0.15)] = AIRPORT if layout.airport_km else STATION
    xy[:gates] = rng.normal((layout.airport_km or 1, 0), 0.4 if layout.airport_km else 0.05, (gates, 2))

    def of_kind(name: str, spread: float) -> np.ndarray:
        usual = np.array([getattr(one, name) for one in kinds]) + rng.normal(0, spread, len(kinds))
        return usual[kind]

    variant = rng.geometric(1 / layout.categories_a_kind, count) * (kind > GATE)
    category = np.unique(kind * 1000 + variant, return_inverse=True)[1]
    central = -rng.uniform(0, 0.5) * np.log1p(np.hypot(*xy.T) / layout.district_km / 3)
    own_appeal = rng.normal(0, layout.appeal_spread, count) + rng.normal(0, 0.4, count)[category]
    appeal = (APPEAL + rng.normal(0, 0.4, len(kinds)))[kind] + central + own_appeal
    liking = rng.normal(0, 0.8, (count, TASTE_GROUPS)) + rng.normal(0, 0.6, (count, TASTE_GROUPS))[category]
    liking[:, TRAVELLERS] = 0.7 * liking[:, TRAVELLERS] + 1.5 * of_kind("travellers", 0.2) + 2 * central

    opens = np.where(rng.random(count) < layout.late_share, rng.uniform(0, days, count), -np.inf)
    closes = np.where(rng.random(count) < layout.closing_share, rng.uniform(0, days, count), np.inf)
    open_days = np.column_stack([opens, np.where(closes > opens, closes, np.inf)])
    open_days[:gates] = -np.inf, np.inf
    festival = np.where(rng.random(count) < layout.festival_share, rng.uniform(0, days, count), np.inf)

    neighbours = KDTree(xy[: layout.places]).query(xy, NEIGHBOURS)[1]
    linked = (appeal[neighbours] + rng.gumbel(size=neighbours.shape)).argsort(1)[:, -LINKS:]
    places = Places(
        xy=xy,
        kind=kind,
        category=category,
        appeal=appeal,
        trend=rng.normal(0, layout.trend_spread, count),
        loyalty=of_kind("loyalty", 0.2) + rng.normal(0, 0.4, count) + rng.normal(0, 0.3, count)[category],
        liking=liking,
        demand=_demand(kind, layout, rng),
        rest_hours=REST_HOURS[kind],
        open_days=open_days,
        festival_days=np.column_stack([festival, festival + rng.uniform(1, 6, count)]),
        neighbours=np.ascontiguousarray(neighbours),
        links=np.take_along_axis(neighbours, linked, 1),
    )
    return places, gates
