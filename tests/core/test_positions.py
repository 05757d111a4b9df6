"""Features of positions and surroundings against their formulas, and round trips against check-ins."""

import numpy as np
import pytest
import torch

from chaml_core.api import train
from chaml_core.data.place_kinds import KINDS, kind_of
from chaml_core.models.relational.features import relational_inputs
from chaml_core.models.relational.pair_features import PAIR
from chaml_core.models.relational.positions import KNOTS, LIFT_SCALE, PRIOR_ODDS
from chaml_core.models.relational.statistics import city_statistics
from chaml_core.models.relational.surroundings import SURROUNDINGS
from helpers import BASE, city_of, samples_of, visits_of


@pytest.fixture(scope="module")
def town(events):
    return events[events["city"] == BASE[0]]


def statistics_of(events):
    city = city_of(events)[0]
    return city_statistics(city, city.seen), city.visits


def test_a_log_teaches_how_far_to_trust_a_position(town):
    rng = np.random.default_rng(0)

    def lifts(user_lat, user_lon):
        return statistics_of(town.assign(user_lat=user_lat, user_lon=user_lon))[0]["position_lifts"].numpy()

    np.testing.assert_allclose(lifts(np.nan, np.nan), np.log(PRIOR_ODDS), rtol=1e-5)
    close = lifts(town["lat"] + rng.normal(0, 0.001, len(town)), town["lon"])
    order = rng.permutation(len(town))
    unrelated = lifts(town["user_lat"].to_numpy()[order], town["user_lon"].to_numpy()[order])
    assert close[1] - close[7] > 6 and np.abs(unrelated[5:9]).max() < 0.3


def test_the_features_of_positions_follow_their_formulas(town):
    statistics, visits = statistics_of(town)
    row = int(visits.requests.length.argmax())
    requests, places = visits.requests[row : row + 1], torch.arange(len(visits.places))[None]
    pair = relational_inputs(statistics, visits, requests, places, 256).pair[0].numpy()
    xy, positions, visited = visits.places.xy.numpy(), visits.requests.position.numpy(), visits.place.numpy()
    here, past = positions[row], np.arange(int(requests.end) - 1, int(requests.start) - 1, -1)

    def near(one, other):
        return 1 / (1 + ((one - other) ** 2).sum(-1) / 0.2**2)

    knot = np.log(np.hypot(*(xy - here).T) / 0.05 + 1) / 0.6
    trips = np.bincount(visited[(positions // 0.25 == here // 0.25).all(1)], minlength=len(xy))
    from_here = np.bincount(visited[past], near(positions[past], here), len(xy))
    lately = sum(0.3 * 0.9**age * near(xy, positions[at]) for age, at in enumerate(past[:24]))
    expected = {
        "position_lift": np.interp(knot, range(KNOTS), statistics["position_lifts"]) / LIFT_SCALE,
        "from_position_log_trips": np.log1p(trips) / 2,
        "from_position_share": 3 * np.sqrt(trips / (trips.sum() + 2)),
        "left_from_last": near(xy, positions[past[0]]),
        "left_from_lately": lately,
        "from_here_log_visits": np.log1p(from_here),
        "from_here_share": 2 * from_here / (from_here.sum() + 0.3),
    }
    for name, values in expected.items():
        assert values.any()
        np.testing.assert_allclose(pair[:, getattr(PAIR, name)], values, atol=1e-3, err_msg=name)


def test_surroundings_count_only_the_places_that_are_known():
    rows = [("ann", "a", 0), ("bob", "a", 1), ("ann", "b", 2), ("ann", "~far", 3), ("bob", "a later", 9)]
    log = visits_of(*rows).assign(category=["cafe", "cafe", "cafe", "airport", "cafe"])
    city = city_of(log)[0]
    table = city_statistics(city, city.visits.time < city.visits.time.max())["surroundings"].numpy()
    a, later, b, far, unknown = (dict(zip(SURROUNDINGS, row, strict=True)) for row in table)
    assert not any(later.values()) and not any(unknown.values())
    assert far["log_km_from_centre"] > 1 > a["log_km_from_centre"] and far["log_places_next_door"] == 0
    assert b["category_log_places"] == pytest.approx(np.log(2 / 3) / 2 + 2)
    assert a["category_visitors_lift"] == pytest.approx(np.log((3 + 2) / (4 * 2 / 3 + 2)), abs=1e-6)


def test_a_position_at_the_place_is_a_round_trip_only_in_a_log_of_trips_between_places(town):
    is_same = np.arange(len(town)) % 5 == 0
    docks = town[["lat", "lon"]].sample(frac=1, random_state=0).to_numpy()

    def with_origins(origins):
        points = np.where(is_same[:, None], town[["lat", "lon"]], origins)
        return town.assign(user_lat=points[:, 0], user_lon=points[:, 1])

    trips, searches = with_origins(docks), with_origins(docks + 0.001)
    assert samples_of(trips)[0]["user_lat"].null_count == 0
    assert samples_of(searches)[0]["user_lat"].null_count == is_same.sum()

    # A request's history is read as the log was.
    request = town.tail(1)[["user_id"]].assign(request_id="r", timestamp="2024-05-01T12:00Z")
    for log, keeps_them in ((trips, True), (searches, False)):
        model, blanked = train(log, steps=1), log.assign(user_lat=log["user_lat"].mask(is_same))
        blanked = blanked.assign(user_lon=log["user_lon"].mask(is_same))
        assert model.recommend(log, request).equals(model.recommend(blanked, request)) != keeps_them


@pytest.mark.parametrize(
    ("category", "kind"),
    [
        ("Travel:Airport", "airport"),
        ("Travel:Airport:Plane", "airport gate"),
        ("Food > Coffee Shop", "cafe"),
        ("Food:Thai", "restaurant"),
        ("fast_food", "fast food"),
        ("Home / Work / Other:Home", "home"),
        ("Home / Work / Other:Church", None),
        ("Gas Station", None),
        ("Barber", None),
        *((f"{name} 7", name) for name in KINDS),  # as the simulator names them
    ],
)
def test_a_categorys_name_tells_its_kind(category, kind):
    assert [None, *KINDS][kind_of(category)] == kind
