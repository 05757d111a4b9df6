"""A private place is offered to nobody who has not been there, and nothing says where it lies."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from matplotlib.text import Text

from chaml_core.api import ChamlError, load_model
from chaml_core.data.privacy import PrivacyConfig
from chaml_core.evaluation.example import Example
from chaml_core.pipeline.finishing import example_in
from chaml_core.reports.training_plots import draw_request
from chaml_core.serving.saved_model import SavedModel
from helpers import ROOT, TARGET, fitted, quick_config, run_stages, shared, visits_of

SHARED = [(f"u{user}", "ABC"[(user + day) % 3], 24 * day + user) for user in range(8) for day in range(9)]
OWN = [("u0", "Mine", 24 * day + 12) for day in range(9)] + [("u1", "Mine", 13)]
RARE = [("u2", "Once", 14), ("u2", "Twice", 15), ("u3", "Twice", 16), *((f"u{n}", "Thrice", 19) for n in (1, 2, 3))]
HOUSE = [("u4", "House", 17), ("u5", "House", 18), ("u6", "House", 20)]
EVENTS = visits_of(*SHARED, *OWN, *RARE, *HOUSE)
# Only its last event says that it is a home.
EVENTS["category"] = pd.Series({len(EVENTS) - 2: "Bar", len(EVENTS) - 1: "Home (private), Office"})
PLACES = EVENTS.drop_duplicates("poi_id")[["city", "poi_id", "lat", "lon"]]
WITHOUT_THE_OWNER = EVENTS[EVENTS["user_id"] != "u0"]


def ask(model, user, history=EVENTS, **options):
    request = pd.DataFrame({"request_id": ["r"], "user_id": user, "city": "Town", "timestamp": "2024-06-01"})
    return model.recommend(history, request, k=100, **options).set_index("poi_id")


def offered(model, user="stranger", **controls):
    return set(ask(model, user, **controls).index) - {*"ABC"}


def with_guests(events, place, count):
    return pd.concat([events, visits_of(*((f"guest{number}", place, 200 + number) for number in range(count)))])


@pytest.fixture(scope="module")
def town(model):
    return model.adapt(EVENTS)


@pytest.fixture(scope="module")
def listed_town(model):
    return model.adapt(EVENTS, places=PLACES)


def test_a_place_known_only_from_events_needs_three_visitors_and_must_be_no_dwelling(town):
    assert offered(town) == offered(town, "u7") == {"Thrice"}
    assert offered(town, "u7", candidates=["Mine", "House"]) == set()
    assert offered(town, "u0") == offered(town, "u1") == {"Thrice", "Mine"}
    assert offered(town, "u4") == {"Thrice", "House"}


def test_a_listed_place_is_public_unless_it_is_a_dwelling_or_looks_personal_and_has_no_category(model, listed_town):
    assert offered(listed_town) == {"Once", "Twice", "Thrice"}
    labelled = PLACES.assign(category=PLACES["poi_id"].map({"Mine": "Gym", "House": "Bar", "Once": "Flat"}))
    expected = {"Mine", "House", "Twice", "Thrice"}
    assert offered(model.adapt(EVENTS, places=labelled)) == offered(listed_town.adapt(places=labelled)) == expected
    assert offered(model.adapt(places=labelled)) == expected


def test_losing_events_makes_no_place_public_and_gaining_visitors_does_unless_it_is_a_dwelling(town, listed_town):
    later = listed_town.adapt(WITHOUT_THE_OWNER.drop(columns="category"))
    assert offered(later) == offered(later.adapt(places=PLACES)) == {"Once", "Twice", "Thrice"}
    assert offered(town.adapt(WITHOUT_THE_OWNER, places=PLACES)) == {"Once", "Twice", "Thrice"}
    crowded = with_guests(with_guests(WITHOUT_THE_OWNER.drop(columns="category"), "Mine", 2), "House", 5)
    assert offered(later.adapt(crowded)) == {"Once", "Twice", "Thrice", "Mine"}
    assert offered(town.adapt(crowded)) == {"Thrice", "Mine"}


def test_a_personal_place_with_many_guests_stays_private_when_its_owner_is_forgotten(model):
    events = with_guests(pd.concat([EVENTS, visits_of(*(("u0", "Mine", 300 + n) for n in range(20)))]), "Mine", 3)
    before = model.adapt(events, places=PLACES)
    after = before.adapt(events[events["user_id"] != "u0"], force=True)
    assert "Mine" not in offered(before) | offered(after)


@pytest.mark.parametrize(
    ("setting", "expected"),
    [("min_visitors=4", set()), ("enabled=false", {"Once", "Twice", "Thrice", "Mine", "House"})],
)
def test_training_applies_the_settings_and_adapting_keeps_them(events, tmp_path, setting, expected):
    run = run_stages(tmp_path, pd.concat([events, EVENTS]), quick_config(f"privacy.{setting}", "roles.base=[Town]"))
    model = load_model(run.saved_model.folder)
    assert offered(model, "u7") == offered(model.adapt(EVENTS)) == expected


def test_a_stored_setting_of_fewer_visitors_is_no_laxer_than_the_default():
    assert quick_config("privacy.min_visitors=1").privacy == PrivacyConfig()


@pytest.mark.parametrize(
    ("category", "is_dwelling"),
    [
        *((name, True) for name in ("Home", "Home (private)", "Homes, Work, Others:Homes", "Home / Work / Other:Home")),
        *((name, True) for name in ("Residential Building (Apartment / Condo)", "APARTMENT", "Medical > Clinic")),
        *((name, True) for name in ("Home (private), Office", "Other:Home, Shops:Bar", "Bar|Flat", "Clinic, Pharmacy")),
        *((name, False) for name in ("Shops:Furniture / Home", "Funeral Home", "Home Services", "Steakhouse")),
        ("Homes, Work, Others:Corporate / Office", False),
    ],
)
def test_categories(category, is_dwelling):
    assert PrivacyConfig(categories=["clinic"]).is_dwelling(category) == is_dwelling


def test_details_tell_of_a_private_place_only_what_the_caller_sent(listed_town, model):
    named = listed_town.adapt(places=PLACES.assign(name="The " + PLACES["poi_id"]))
    claim = pd.DataFrame({"user_id": ["snoop"], "poi_id": "House", "city": "Town", "timestamp": "2024-05-31"})
    details = ask(named, "snoop", claim, details=True)
    assert details.loc["House", ["name", "category", "lat", "lon"]].isna().all()
    # Distances from it to three public places would locate it.
    assert details["distance_km"].isna().all()
    assert not details["reason"].str.startswith("near").any()
    assert details.loc["A", ["name", "lat"]].tolist() == ["The A", pytest.approx(48.065)]

    details = ask(named, "snoop", claim.assign(lat=48.066, lon=2.0), details=True)
    assert details.loc["House", ["lat", "lon", "distance_km"]].tolist() == [48.066, 2.0, 0]
    assert details.loc["A", "distance_km"] == pytest.approx(0.111, abs=0.002)


@pytest.mark.parametrize("version", range(1, 6))
def test_a_model_of_an_earlier_format_is_protected_when_it_is_opened(version):
    folder = ROOT / "tests" / "stored" / f"format-{version}"
    visitors = pd.read_parquet(folder / "history.parquet").groupby("poi_id")["user_id"].nunique()
    request = pd.DataFrame({"request_id": ["r"], "user_id": "stranger", "city": TARGET, "timestamp": "2024-06-01"})
    lists = load_model(folder / "relational").recommend(folder / "history.parquet", request, k=1000)
    assert 0 < len(lists) < len(visitors)
    assert set(lists["poi_id"]) <= set(visitors.index[visitors >= 3])


def test_a_dwelling_is_protected_in_an_earlier_model_that_counted_no_visitors(tmp_path):
    folder = shutil.copytree(ROOT / "tests" / "stored" / "format-2" / "din", tmp_path / "model")
    places = SavedModel(folder).places(TARGET).to_pandas()
    category = places.loc[~places["private"], "category"].iloc[0]
    manifest = json.loads((folder / "model.json").read_text())
    manifest["config"]["privacy"] = {"categories": [category]}
    (folder / "model.json").write_text(json.dumps(manifest))
    protected = SavedModel(folder).places(TARGET)["private"].to_pandas()
    assert protected.equals(places["private"] | (places["category"] == category))


def test_a_city_from_events_alone_needs_five_users(model):
    few = EVENTS[EVENTS["user_id"] < "u4"]
    with pytest.raises(ChamlError, match="fewer than 5 users"):
        model.adapt(few)
    assert model.adapt(few, places=PLACES).cities == [*model.cities, "Town"]
    village = few.assign(city="Village", lat=few["lat"] - 5)
    assert model.adapt(pd.concat([EVENTS, village])).cities == [*model.cities, "Town"]


def test_most_real_homes_are_private_with_no_category_to_tell_them(model):
    events = pd.read_parquet(shared("cities/weeplaces/events.parquet"))
    homes = set(events.loc[events["category"].str.contains(":Homes?$", na=False), "poi_id"])
    adapted = model.adapt(events.drop(columns="category"))
    cities = sorted(set(events["city"]))
    requests = pd.DataFrame({"request_id": cities, "user_id": "stranger", "city": cities, "timestamp": "2012-01-01"})
    lists = adapted.recommend(events.head(1), requests, k=5000)
    assert len(homes) > 180
    assert len(homes & set(lists["poi_id"])) <= 25


def test_the_reports_map_shows_public_places_only(trained):
    example, catalogue = example_in(trained.tests[TARGET]), fitted(trained, TARGET).catalogue
    public = set(map(tuple, catalogue.places.xy[catalogue.is_public].tolist()))
    assert len(public) < len(catalogue)
    assert len(example.recommended) == 10
    assert {*example.places, *example.history, *example.recommended} <= public


def test_the_maps_labels_do_not_overlap_where_its_places_do():
    huddle = np.random.default_rng(1).normal(0, 0.001, (10, 2)).tolist()
    figure = Figure((9.2, 5), layout="constrained")
    draw_request(Example(city="Town", places=huddle, history=[(3, 3)], recommended=huddle), axes := figure.subplots())
    figure.draw_without_rendering()
    boxes = [Text.get_window_extent(label) for label in axes.texts]
    assert [box.count_overlaps(boxes) for box in boxes] == [1] * 10
