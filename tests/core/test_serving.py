import json
import shutil
import subprocess
import sys

import pandas as pd
import pytest

from chaml_core.api import ChamlError, load_model
from chaml_core.data.simulator import CitySpec, simulate_city
from chaml_core.serving.saved_model import SavedModel
from helpers import ROOT, TARGET, last_requests, quick_config, run_stages, visits_of

IDS = ["007", "7", "9007199254740993", "=1+1", "O'Fallon", "東京"]
TOWN = "../<b>O'Fallon=1"


def ask(*users, **columns):
    return pd.DataFrame({"request_id": users, "user_id": users, "city": TOWN, "timestamp": "2024-06-01", **columns})


@pytest.fixture(scope="module")
def town_events():
    rows = [(f"u{user}", IDS[(user + hour**2) % 6], 5 * hour) for user in range(12) for hour in range(9)]
    return visits_of(*rows).assign(city=TOWN, lat=lambda table: 48 + table["poi_id"].map(IDS.index) / 100)


@pytest.fixture(scope="module")
def town(model, town_events, tmp_path_factory):
    """A model with one more city, of six places."""
    folder = tmp_path_factory.mktemp("town") / "model"
    return model.adapt(town_events, folder), folder


def test_a_new_user_gets_every_place_once_whatever_their_history(town, caplog):
    history = visits_of(
        ("ab", "007", 0), ("ab", "7", 1), ("ba", "7", 0), ("ba", "007", 1), ("odd", "007", 0), ("odd", "elsewhere", 1)
    )
    history = history.drop(columns=["lat", "lon"]).assign(city=TOWN)
    lists = dict(list(town[0].recommend(history, ask("ab", "ba", "odd", "nobody"), k=10).groupby("request_id")))
    for rows in lists.values():
        assert (sorted(rows["poi_id"]), rows["rank"].tolist()) == (sorted(IDS), [1, 2, 3, 4, 5, 6])
        assert rows["score"].is_monotonic_decreasing
    assert {user: set(rows["source"]) for user, rows in lists.items()} == {
        "ab": {"model"},
        "ba": {"model"},
        "odd": {"model"},
        "nobody": {"fallback"},
    }
    assert lists["ab"]["score"].tolist() != lists["ba"]["score"].tolist()
    assert "1 unknown place" in caplog.text and "no earlier visit in their city: 1 of 4" in caplog.text


def test_a_place_that_only_a_history_knows_is_offered_to_that_user_alone(town, caplog):
    history = visits_of(("a", "home", 0), ("a", "home", 24), ("b", "7", 0)).assign(city=TOWN, lat=48.01)
    lists = town[0].recommend(history, ask("a", "b"), k=10)
    assert lists[lists["poi_id"] == "home"]["request_id"].tolist() == ["a"]
    assert "does not know: 1, such as 'home'" in caplog.text


def test_equal_scores_are_ordered_by_place_id_and_a_position_moves_the_fallback_rule(town_events):
    nothing, by_rule = town_events.head(0), load_model(ROOT / "tests/stored/format-3/relational").adapt(town_events)
    lists = by_rule.recommend(nothing, ask("a"), k=6)
    assert (lists["score"].nunique(), lists["poi_id"].tolist()) == (1, sorted(IDS))
    assert by_rule.recommend(nothing, ask("a", user_lat=48.05, user_lon=2.0), k=1)["poi_id"].tolist() == ["東京"]


def test_a_place_that_only_the_place_table_knows_can_be_recommended(model, events, tmp_path):
    rows = events[events["city"] == TARGET]
    rows.head(1)[["poi_id", "lat", "lon", "city"]].assign(poi_id="just opened").to_csv(
        tmp_path / "places.csv", index=False
    )
    listed = pd.concat([pd.read_csv(tmp_path / "places.csv"), rows[["poi_id", "lat", "lon", "city"]].drop_duplicates()])
    listed.to_csv(tmp_path / "places.csv", index=False)
    adapted = model.adapt(rows, tmp_path / "model", places=tmp_path / "places.csv")
    assert "just opened" in set(adapted.recommend(rows, last_requests(events, 1), k=100)["poi_id"])


def test_the_users_position_changes_the_list(model, events):
    requests = last_requests(events)
    here, elsewhere = (
        model.recommend(events, rows, 1)
        for rows in (requests, requests.assign(user_lat=requests["user_lat"].to_numpy()[::-1]))
    )
    assert (here["poi_id"] != elsewhere["poi_id"]).any()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda rows: rows.assign(city="Simulated 55"), "no city 'Simulated 55'. Did you mean"),
        (lambda rows: rows.drop(columns="city"), "has no city, and the model has several"),
        (lambda rows: rows.drop(columns="timestamp"), "timestamp"),
        (lambda rows: rows.assign(request_id="same"), "appears twice"),
    ],
)
def test_a_bad_request_is_named(model, events, change, message):
    with pytest.raises(ChamlError, match=message):
        model.recommend(events, change(last_requests(events)))


def test_no_requests_give_no_rows(model, events):
    assert model.recommend(events, last_requests(events, 0)).shape == (0, 5)


def test_a_model_loads_in_another_process_with_its_data_deleted(events, tmp_path):
    common = events[events["city"] == TARGET]["poi_id"].value_counts().index
    events = events.assign(poi_id=events["poi_id"].replace(dict(zip(common, IDS, strict=False))))
    run = run_stages(tmp_path / "run", events, quick_config("recommender=din"))
    SavedModel(run.saved_model.folder).export(tmp_path / "model")
    expected = load_model(run.saved_model.folder).recommend(events, last_requests(events), k=100)
    shutil.rmtree(tmp_path / "run")
    events.to_csv(tmp_path / "history.csv", index=False)
    last_requests(events).to_csv(tmp_path / "requests.csv", index=False)
    command = "recommend --model model --history history.csv --requests requests.csv --k 100 --out lists.csv"
    subprocess.run([sys.executable, "-m", "chaml.flows.cli", *command.split()], cwd=tmp_path, check=True)
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "lists.csv", dtype={"poi_id": str}), expected, atol=1e-5)
    assert set(IDS) <= set(expected["poi_id"])
    assert {path.suffix for path in (tmp_path / "model").rglob("*.*")} == {".json", ".parquet", ".safetensors"}


def test_adapting_adds_a_city_as_training_would_and_leaves_the_others(model, trained, events, tmp_path):
    new = simulate_city(CitySpec(20, 40, 0.7), 7, seed=0)[0]
    adapted = model.adapt(pd.concat([new, events[events["city"] == TARGET]]), tmp_path / "m")
    assert adapted.cities == [*model.cities, "Simulated 8"]
    pd.testing.assert_frame_equal(*(m.recommend(events, last_requests(events)) for m in (model, adapted)))


def test_a_failed_export_leaves_the_earlier_one_whole(town, trained, tmp_path):
    SavedModel(town[1]).export(tmp_path / "served")
    shutil.copytree(trained.saved_model.folder, tmp_path / "damaged")
    (tmp_path / "damaged/cities/0004/tensors.safetensors").write_bytes(b"cut short")
    with pytest.raises(ChamlError, match=r"tensors\.safetensors is missing, damaged"):
        SavedModel(tmp_path / "damaged").export(tmp_path / "served")
    assert TOWN in load_model(tmp_path / "served").cities


def test_an_export_never_replaces_other_files(trained, tmp_path):
    (tmp_path / "thesis.tex").write_text("years of work")
    with pytest.raises(ChamlError, match=r"'thesis\.tex'.*would be lost"):
        SavedModel(trained.saved_model.folder).export(tmp_path)
    assert (tmp_path / "thesis.tex").read_text() == "years of work"


def test_a_model_from_a_newer_release_is_refused(tmp_path):
    (tmp_path / "model.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(ChamlError, match="format version 99.*Upgrade"):
        load_model(tmp_path)
