"""A home folder that a release wrote opens whole, and goes on training. One `chaml up` on it serves every test."""

import json
from contextlib import chdir
from pathlib import Path

import mlflow.pyfunc
import pandas as pd
import pytest
import yaml
from released.observing import latest_run, printed_keys, run, services_in
from released.support import assert_kept, assert_same_lists

from chaml_core.api import ChamlError, Model, load_model
from pipeline.support import champion, parent_runs, store

FIGURE_TOLERANCE = 0.02  # a near-tie may move one request's answer by a rank
# These depend on how the training went. The best trial has no settings when the unchanged ones win.
MAY_BE_EMPTY = "$.as_good[]", "$.best.settings."


@pytest.fixture(scope="module")
def recorded(release):
    return release.recorded("home")


@pytest.fixture
def untouched(release, tmp_path, monkeypatch):
    """A copy of the home that nothing has opened yet."""
    monkeypatch.chdir(release.unpack(tmp_path))
    return tmp_path / "home"


@pytest.fixture(scope="module")
def services(folder):
    with services_in(folder) as found:
        yield found


@pytest.fixture(scope="module")
def retrained(services, folder, recorded):
    """The run that trains on later events, with the first run's config.yaml."""
    with chdir(folder):
        services.chaml(*recorded["retrain"]["command"])
    return parent_runs(services.home)[-1]


def recommended(home, model):
    inputs = ["--history", "events.csv", "--requests", "requests.csv"]
    run("recommend", "--model", model, *inputs, "--home", home, "--out", "lists.csv")
    return pd.read_csv("lists.csv", dtype={"request_id": str, "poi_id": str})


def assert_logged_alike(now, then):
    assert_kept(now["settings"], then["settings"])
    assert set(then["names"]) <= set(now["names"])
    for city, names in then["nested"].items():
        assert set(names) <= set(now["nested"][city])


def test_the_champion_gives_its_lists_even_after_the_cache_is_pruned(untouched, recorded):
    assert_same_lists(recommended(untouched, "models:/chaml@champion"), recorded["lists"])
    (entry,) = untouched.glob("cache/*")
    run("prune", "--days", 0, "--home", untouched)
    assert not entry.exists()
    assert_same_lists(recommended(untouched, "models:/chaml/1"), recorded["lists"])


def test_the_logged_pyfunc_loads_and_gives_its_lists(untouched, release):
    """The release's own source file is in the artifacts, and runs against today's package."""
    pyfunc = mlflow.pyfunc.load_model(store(untouched).get_model_version_download_uri("chaml", "1"))
    exchange = release.recorded("http")["records, two cities and a fallback"]
    body = exchange["request"]["json"]
    lists = pyfunc.predict(pd.DataFrame(body["dataframe_records"]), params=body["params"])
    assert_same_lists(lists, exchange["answer"]["json"]["predictions"])


def test_the_api_and_the_commands_use_the_champions_folder(untouched, recorded):
    saved = next(untouched.glob("artifacts/*/artifacts/model/**/model.json")).parent
    model = load_model(str(saved))
    assert isinstance(model, Model)
    assert_same_lists(model.recommend(["events.csv"], Path("requests.csv")), recorded["lists"])
    renamed = pd.read_csv("events.csv").rename(columns={"user_id": "Xyz"})
    lists = Model(saved).recommend(
        renamed, "requests.csv", 10, columns={"user_id": "Xyz", "requests.user_id": "user_id"}
    )
    assert_same_lists(lists, recorded["lists"])
    with pytest.raises(ChamlError):
        model.recommend("events.csv", "requests.csv", k=0)

    figures = model.evaluate("events.csv")
    assert set(recorded["figures"]) <= set(figures)
    overall = {name: value for name, value in recorded["figures"].items() if name.startswith("test/full/")}
    # The best rule is the best of today's, so the lead over it is less by what the later rules gained.
    rules = [name for name in figures if name.startswith("rules/") and name.endswith("/full/ndcg_at_10")]
    gained = max(figures[name] for name in rules) - max(figures[name] for name in rules if name in recorded["figures"])
    overall = {name: value - gained * ("lead_over_best_rule" in name) for name, value in overall.items()}
    assert {name: figures[name] for name in overall} == pytest.approx(overall, abs=FIGURE_TOLERANCE)

    pd.read_csv("events.csv").query("city == @model.cities[-1]").drop(columns="city").to_csv("new.csv", index=False)
    run(
        "adapt", "new.csv", "--city", "New", "--model", "models:/chaml@champion", "--home", untouched, "--export", "out"
    )
    assert load_model("out").cities == [*model.cities, "New"]


def test_prefect_still_holds_the_run_and_the_deployments(services, release):
    flow_run = parent_runs(services.home)[0].data.tags["prefect.flow_run_id"]
    assert services.api("GET", f"/flow_runs/{flow_run}")["state"]["type"] == "COMPLETED"
    assert "register and gate" in [task["name"] for task in services.of_run("task_runs", flow_run)]

    flows = release.recorded("surface")["flows"]
    for then in yaml.safe_load((services.home / "prefect.yaml").read_bytes())["deployments"]:
        now = services.deployment(flows[then["entrypoint"]]["name"], then["name"])
        assert_kept(now["parameters"], then["parameters"] | {"home": str(services.home)})
    assert services.deployment("chaml-train", "retrain")["schedules"][0]["schedule"]["cron"] == "0 0 29 2 *"


def test_later_events_make_version_2_which_is_judged_against_the_old_champion(services, retrained):
    assert store(services.home).get_model_version("chaml", "2").run_id == retrained.info.run_id
    assert "gate/lead_over_champion" in retrained.data.metrics
    assert champion(services.home) == (2 if retrained.data.metrics["gate/promoted"] else 1)


def test_training_logs_the_same_settings_and_names(services, retrained, recorded):
    assert_logged_alike(latest_run(services.home, "chaml"), recorded["retrain"]["logged"])


def test_the_earlier_run_is_still_whole(services, retrained, recorded, tmp_path):
    client, then = store(services.home), recorded["run"]
    assert [one.info.run_id for one in parent_runs(services.home)] == [then["id"], retrained.info.run_id]
    earlier = client.get_run(then["id"])
    assert (earlier.info.status, earlier.data.params) == ("FINISHED", then["parameters"])
    assert earlier.data.metrics == then["metrics"]
    assert json.loads(Path(client.download_artifacts(then["id"], "gate.json", str(tmp_path))).read_text())["promote"]


def test_a_rollback_restores_the_old_champion(services, retrained, recorded, folder, monkeypatch):
    if not retrained.data.metrics["gate/promoted"]:
        pytest.skip("the gate kept the old champion")
    monkeypatch.chdir(folder)
    services.chaml("rollback")
    assert champion(services.home) == 1
    assert_same_lists(recommended(services.home, "models:/chaml@champion"), recorded["lists"])


def test_json_output_keeps_its_keys_and_their_types(services, recorded):
    for name, then in recorded["json"].items():
        gone = set(then["keys"]) - set(printed_keys(services, then["command"]))
        assert {key for key in gone if not key.startswith(MAY_BE_EMPTY)} == set(), name
    assert_logged_alike(latest_run(services.home, "chaml-sequence"), recorded["sequence_run"])
