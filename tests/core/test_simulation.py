"""The simulator for pretraining: seeded, varied, and true to its laws."""

import numpy as np
import pandas as pd
import pytest

from chaml_core.data.clock import HOUR_US
from chaml_core.serving.matching import km_between
from chaml_core.simulation.laws import AT_A_DOCK, NEAR_THE_PLACE, NO_POSITION, draw_laws
from chaml_core.simulation.logs import ELSEWHERE, simulate_city


@pytest.fixture(scope="module")
def cities():
    simulated = [simulate_city(number, seed=1) for number in range(24)]
    return [(city, city.events.to_pandas().query("city != @ELSEWHERE")) for city in simulated]


def test_a_city_depends_only_on_its_number_and_the_seed(cities):
    assert simulate_city(3, seed=1).events.equals(cities[3][0].events)
    assert simulate_city(3, seed=2).laws != cities[3][0].laws != cities[4][0].laws


def test_the_laws_span_small_and_huge_catalogues_and_every_kind_of_position():
    rng = np.random.default_rng(0)
    laws = [draw_laws(rng) for _ in range(1000)]
    places = [one.layout.places for one in laws]
    assert 50 <= min(places) < 60 and 30_000 < max(places) <= 50_000
    assert len({one.logging.position for one in laws}) == 4


def test_a_log_follows_its_laws(cities):
    for city, events in cities:
        logging, positioned = city.laws.logging, events.dropna(subset="user_lat")
        assert events["category"].notna().all() == events["category"].notna().any() == logging.has_categories
        assert (len(city.listed_places) > 0) == logging.has_place_table
        assert positioned.empty == (logging.position == NO_POSITION)
        km = km_between(positioned["lat"], positioned["lon"], positioned["user_lat"], positioned["user_lon"])
        if logging.position == NEAR_THE_PLACE:  # the median of a Rayleigh distribution
            assert km.median() == pytest.approx(1.177 * logging.position_noise_km, rel=0.2)
        if logging.position == AT_A_DOCK:
            assert positioned["user_lat"].isin(events["lat"]).mean() > 0.3


def test_people_return_sleep_and_stay_near_after_a_short_gap(cities):
    events = pd.concat([events for _, events in cities], ignore_index=True).sort_values(["city", "user_id", "time_us"])
    before = events.groupby(["city", "user_id"])[["time_us", "lat", "lon"]].shift()
    hours = (events["time_us"] - before["time_us"]) / HOUR_US
    km = km_between(events["lat"], events["lon"], before["lat"], before["lon"])
    assert 0.4 < events.duplicated(["city", "user_id", "poi_id"]).mean() < 0.8
    assert (events["time_us"] // HOUR_US % 24).between(2, 4).mean() < 0.03
    assert km[hours < 0.3].median() < km[hours.between(1, 3)].median() < km[hours > 12].median()
    assert any(ELSEWHERE in city.events["city"].unique().to_pylist() for city, _ in cities)
