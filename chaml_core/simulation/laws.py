"""What differs from one simulated city to the next. The ranges are wide on purpose: a real city should lie within."""

from typing import NamedTuple

import numpy as np

NO_POSITION, NEAR_THE_PLACE, AT_THE_ORIGIN, AT_A_DOCK = range(4)


class Layout(NamedTuple):
    places: int
    radius_km: float
    district_km: float
    appeal_spread: float  # of the logarithm
    late_share: float  # of the places, which open during the log
    closing_share: float
    festival_share: float  # of the places, which draw a crowd for a few days
    trend_spread: float
    hour_jitter: float  # hours by which a place differs from its kind
    categories_a_kind: float
    airport_km: float  # 0 where travellers come by train
    main_gate_share: float  # of the arrivals, which name the airport itself and no terminal


class Population(NamedTuple):
    users: int
    days: float
    growth: float  # above 1, more users join late
    outings: float  # of the median resident
    outings_spread: float
    pace_days: float  # between the outings of a resident who has ten
    burstiness: float
    stops: float  # visits in an outing, after its first
    stop_hours: float
    traveller_share: float
    gateway_share: float  # of the travellers' arrivals and departures, which are logged
    commuter_share: float
    home_share: float  # of the residents, who log their home
    elsewhere_share: float  # of the travellers, whose visits in other cities are logged too


class Behaviour(NamedTuple):
    exploration: float  # the logarithm of the pull of new places, against that of a user's own
    exploration_spread: float
    exploration_on_outing: float
    saturation: float  # how fast many own places crowd out new ones
    reinforcement: float  # above 1, the favourite takes more than its share
    memory_days: float
    forgetting: float
    same_hour: float  # how much more a visit at this hour counts
    same_weekday: float
    same_route: float  # and one that came from the same place
    again: float  # what is left of a place's pull just after a visit
    boredom: float  # scales the time until a place is wanted again
    reach_km: float  # within this, distance hardly matters
    walk_kmh: float  # how fast a short gap widens the reach
    distance_decay: float
    own_distance_decay: float
    local_share: float  # of the new places on an outing, which are next door
    link_share: float  # and which follow a well-trodden path
    same_kind: float  # the logarithm of how much an outing keeps to one kind of place
    taste: float
    hour_fit: float


class Logging(NamedTuple):
    kept_share: float  # of the visits
    least_visits: int  # research data often leave out the places with fewer
    cooldown_hours: float  # the app logs no second visit to the same place so soon
    has_categories: bool
    named_share: float  # of the categories, whose name tells their kind
    has_place_table: bool
    position: int
    position_noise_km: float
    position_share: float
    positions_from: float  # the share of the days that pass before the app logs positions


class Laws(NamedTuple):
    layout: Layout
    population: Population
    behaviour: Behaviour
    logging: Logging


def draw_laws(rng: np.random.Generator) -> Laws:
    def between(low: float, high: float) -> float:
        return float(rng.uniform(low, high))

    def scale(low: float, high: float) -> float:
        return float(np.exp(between(np.log(low), np.log(high))))

    def sometimes(chance: float, value: float, otherwise: float = 0) -> float:
        return value if rng.random() < chance else float(otherwise)

    places = round(sometimes(0.03, scale(10_000, 50_000), scale(50, 10_000)))
    layout = Layout(
        places=places,
        radius_km=scale(3, 25),
        district_km=scale(0.12, 0.8),
        appeal_spread=between(0.7, 1.6),
        late_share=between(0, 0.4),
        closing_share=between(0, 0.15),
        festival_share=between(0, 0.04),
        trend_spread=between(0, 1),
        hour_jitter=between(0.3, 2),
        categories_a_kind=scale(1, 15),
        airport_km=sometimes(0.8, scale(5, 35)),
        main_gate_share=between(0.5, 1),
    )
    # Those who log every stop also make many stops, minutes apart, and most of them at new places.
    eagerness = between(0, 1)
    population = Population(
        users=round(scale(120, 1000) * (places / 500) ** 0.25),
        days=scale(90, 900),
        growth=scale(0.4, 2.5),
        outings=scale(6, 50),
        outings_spread=between(0.9, 1.5),
        pace_days=scale(2, 22),
        burstiness=between(0.8, 1.5),
        stops=0.12 * 12**eagerness * scale(0.6, 1.7),
        stop_hours=1.2 * 0.12**eagerness * scale(0.5, 2),
        traveller_share=between(0.05, 0.9),
        gateway_share=between(0.15, 0.95),
        commuter_share=between(0.1, 0.8),
        home_share=sometimes(0.7, between(0.05, 0.5)),
        elsewhere_share=sometimes(0.7, between(0.3, 1)),
    )
    behaviour = Behaviour(
        exploration=1.2 * eagerness + between(-0.2, 1.6),
        exploration_spread=between(0.5, 1.2),
        exploration_on_outing=between(0, 0.8),
        saturation=between(0.45, 0.9),
        reinforcement=between(0.85, 1.2),
        memory_days=scale(2, 40),
        forgetting=between(0.4, 1.1),
        same_hour=scale(1, 12),
        same_weekday=scale(0.2, 3),
        same_route=scale(1, 12),
        again=scale(0.002, 0.1),
        boredom=scale(0.1, 1.5),
        reach_km=scale(0.3, 2.5),
        walk_kmh=scale(1, 8),
        distance_decay=between(0.9, 2.2),
        own_distance_decay=between(0.3, 1.3),
        local_share=between(0.3, 0.8),
        link_share=between(0, 0.2),
        same_kind=between(0, 1.2),
        taste=between(0.3, 1.1),
        hour_fit=between(0.4, 1),
    )
    position = int(rng.choice([NO_POSITION, NEAR_THE_PLACE, AT_THE_ORIGIN, AT_A_DOCK], p=[0.64, 0.16, 0.14, 0.06]))
    logging = Logging(
        kept_share=sometimes(0.5, between(0.4, 1), 1),
        least_visits=round(sometimes(0.5, scale(3, 20), 1)),
        cooldown_hours=sometimes(0.7, scale(1, 12)),
        has_categories=bool(rng.random() < 0.55),
        named_share=sometimes(0.75, between(0.6, 1)),
        has_place_table=bool(rng.random() < 0.35),
        position=position,
        position_noise_km=scale(0.1, 3) if position == NEAR_THE_PLACE else scale(0.02, 0.5),
        position_share=sometimes(0.4, between(0.3, 1), 1),
        positions_from=sometimes(0.4, between(0.5, 0.85)),
    )
    return Laws(layout, population, behaviour, logging)
