"""One person's own place is offered to nobody else."""

import json

import pandas as pd
import pytest

from chaml_core.api import load_model
from chaml_core.data.privacy import PrivacyConfig
from helpers import TARGET, quick_config, run_stages, visits_of

SHARED = [(f"u{user}", "ABC"[(user + day) % 3], 24 * day + user) for user in range(8) for day in range(9)]
OWN = [("u0", "Mine", 24 * day + 12) for day in range(9)] + [("u1", "Mine", 13)]
RARE = [("u2", "Once", 14), ("u2", "Twice", 15), ("u3", "Twice", 16), ("u4", "House", 17), ("u5", "House", 18)]
EVENTS = visits_of(*SHARED, *OWN, *RARE).assign(category=lambda rows: rows["poi_id"].map({"House": "Home (private)"}))


def offered(model, user, history=EVENTS, **controls):
    request = pd.DataFrame({"request_id": ["r"], "user_id": user, "city": "Town", "timestamp": "2024-06-01"})
    return set(model.recommend(history, request, k=100, **controls)["poi_id"]) - {*"ABC"}


def test_a_home_and_one_persons_haunt_are_offered_only_to_those_who_went_there(model):
    town = model.adapt(EVENTS)
    assert offered(town, "stranger") == offered(town, "u7") == {"Once", "Twice"}
    assert offered(town, "u7", candidates=["Mine", "House"]) == set()
    assert offered(town, "u0") == offered(town, "u1") == {"Once", "Twice", "Mine"}
    assert offered(town, "u4") == {"Once", "Twice", "House"}


@pytest.mark.parametrize(
    ("setting", "expected"),
    [("min_visitors=2", {"Twice"}), ("enabled=false", {"Once", "Twice", "Mine", "House"})],
)
def test_training_applies_the_settings_and_adapting_keeps_them(events, tmp_path, setting, expected):
    run = run_stages(tmp_path, pd.concat([events, EVENTS]), quick_config(f"privacy.{setting}", "roles.base=[Town]"))
    model = load_model(run.saved_model.folder)
    assert offered(model, "u7") == offered(model.adapt(EVENTS), "stranger") == expected


def test_a_listed_home_is_private_before_anybody_visits_it(model):
    places = EVENTS.drop_duplicates("poi_id")[["city", "poi_id", "lat", "lon", "category"]]
    assert offered(model.adapt(places=places), "stranger") == {"Once", "Twice", "Mine"}


@pytest.mark.parametrize(
    ("category", "is_private"),
    [
        *((name, True) for name in ("Home", "Home (private)", "Homes, Work, Others:Homes", "Home / Work / Other:Home")),
        *((name, True) for name in ("Residential Building (Apartment / Condo)", "APARTMENT", "Medical > Clinic")),
        *((name, False) for name in ("Shops:Furniture / Home", "Funeral Home", "Home Services", "Steakhouse")),
        ("Homes, Work, Others:Corporate / Office", False),
    ],
)
def test_categories(category, is_private):
    assert PrivacyConfig(categories=["clinic"]).is_private(category) == is_private


def test_a_model_from_before_privacy_offers_what_it_did_until_it_is_adapted(events, tmp_path):
    town = EVENTS[(EVENTS["poi_id"] != "Mine") | (EVENTS["user_id"] == "u0")]
    run = run_stages(tmp_path, pd.concat([events, town]), quick_config("privacy.enabled=false", "roles.base=[Town]"))
    manifest = json.loads((run.saved_model.folder / "model.json").read_text())
    del manifest["config"]["privacy"]
    (run.saved_model.folder / "model.json").write_text(json.dumps(manifest))
    old = load_model(run.saved_model.folder)
    assert offered(old, "u7") == {"Once", "Twice", "Mine", "House"}
    assert offered(old.adapt(events[events["city"] == TARGET]), "u7") == {"Once", "Twice"}
