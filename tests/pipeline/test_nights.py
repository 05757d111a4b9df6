"""Night after night in one home folder, against a real Prefect server and MLflow. The tests run in order."""

import json
from pathlib import Path
from unittest.mock import Mock

import pandas as pd
import pytest
from mlflow.utils.file_utils import local_file_uri_to_path
from prefect import tags

import faults
from chaml.flows.training import train
from chaml.tasks.home.folder import HOME_TAG, Home
from chaml.tasks.models.registry import dropped_cities, fetched
from chaml_core.data.simulator import CitySpec, simulate
from chaml_core.runtime.errors import ChamlError
from chaml_core.serving.saved_model import SavedModel
from pipeline.support import champion, on_shared_server, parent_runs, store

DAY = pd.Timedelta(days=1)
BOT, CITIES = "u-the-bot-4711", {"Simulated 1", "Simulated 2", "Simulated 3"}
QUICK = ["--steps=40", "--transfer=maml", "--set=meta.validations=1", "--set=relational={episodes: 4, hidden: 16}"]


@pytest.fixture(scope="module")
def services(tmp_path_factory):
    return on_shared_server(tmp_path_factory.mktemp("nights") / "home")


@pytest.fixture(scope="module")
def night(services):
    """Runs a command on the log as it was so many days before its end, after any `change` to it."""
    events = simulate([CitySpec(users, 60, 0.6, events_a_user=30) for users in (110, 100, 70)])
    path, end = services.home.parent / "events.parquet", events["timestamp"].quantile(0.99).floor("D")

    def run(command, days_ago, *options, change=None, status=0):
        log = events[events["timestamp"] < end - days_ago * DAY]
        (change(log, end - 20 * DAY) if change else log).to_parquet(path)
        return services.chaml(command, path, *(QUICK if command == "train" else []), *options, status=status)

    return run


def last_run(services):
    return services.flow_runs()[0]


def newest(services):
    return max(store(services.home).search_model_versions(), key=lambda version: int(version.version))


def run_of(services, version):
    return store(services.home).get_run(version.run_id).data


def served(services):
    with fetched(Home.at(services.home), "models:/chaml@champion") as model:
        return set(model.manifest.cities)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def says_on_which_requests(services, version, printed):
    """The registry, the run and the verdict have one score, and the same words for its requests."""
    metrics, scored_on = run_of(services, version).metrics, version.tags["scored_on"]
    sentence = f"NDCG@10 is {metrics['gate/ndcg_at_10']:.3f}, on {scored_on}."
    assert version.tags["ndcg_at_10"] == f"{metrics['gate/ndcg_at_10']:.4f}"
    assert metrics["gate/requests"] > 0 and f"{metrics['gate/requests']:,.0f} " in scored_on
    return sentence in printed and sentence in version.description.replace("\\", "")


def test_the_first_training_reads_the_events_once_and_leaves_nothing_to_refresh(services, night, monkeypatch):
    assert "has no champion" in night("refresh", 30, status=2).stderr
    with tags("auto-scheduled"):
        night("refresh", 30)
    assert last_run(services)["state_type"] == "COMPLETED"

    monkeypatch.setattr("chaml.flows.training.train", train.with_options(flow_run_name="Linear-Pacing"))
    done = night("train", 30, "--export", services.home.parent / "served")
    assert "models:/chaml/1 was promoted" in done.stdout and "done  read events" in done.stderr
    assert says_on_which_requests(services, newest(services), done.stdout)
    (run,) = parent_runs(services.home)
    assert "steps=40" in run.info.run_name and run.info.run_name.endswith("Linear-Pacing")
    runs = store(services.home).search_runs([run.info.experiment_id])
    owners = {one.data.tags[HOME_TAG] for one in runs} | {newest(services).tags[HOME_TAG]}
    assert (len(runs), owners) == (4, {Home.at(services.home).id})

    assert "Nothing is new" in night("refresh", 30).stdout
    assert int(newest(services).version) == 1


def test_a_refresh_becomes_champion_and_says_what_changed_and_a_row_from_the_future_only_warns(services, night):
    for number, days_ago in ((2, 25), (3, 20)):
        done = night("refresh", days_ago, change=faults.future_row)
        assert champion(services.home) == number and "dated in the future" in done.stderr
        assert says_on_which_requests(services, newest(services), done.stdout)
        metrics = run_of(services, newest(services)).metrics
        assert metrics["refresh/cities_updated"] == 3 and f"{metrics['refresh/events_gained']:+,.0f}" in done.stdout
    assert len({version.tags["chaml.weights"] for version in store(services.home).search_model_versions()}) == 1
    (series,) = (run for run in parent_runs(services.home, "chaml-refresh") if run.info.run_name == "monitoring")
    for name in ("ndcg_at_10", "best_rule", "cities/Simulated 3/ndcg_at_10", "cities/Simulated 3/best_rule"):
        points = store(services.home).get_metric_history(series.info.run_id, f"monitor/{name}")
        assert [point.step for point in points] == [1, 2]


def with_a_bot(log, day):
    return faults.bot(log, day, 20_000).replace({"user_id": {"bot": BOT}})


def another_citys_file(log, day):
    return log[log["city"] == "Simulated 3"].assign(city="Tokyo", lat=lambda rows: rows["lat"] + 60)


@pytest.mark.parametrize(
    ("command", "fault", "kind"),
    [
        ("train", with_a_bot, "dominant_user"),
        ("train", another_citys_file, "other_data_set"),
        ("refresh", another_citys_file, "other_data_set"),
        ("refresh", faults.a_tenth_of_the_large_cities, "shrunk_city"),
        ("refresh", faults.shuffled_places, "score_fell"),
    ],
)
def test_bad_data_are_held_and_change_nothing(services, night, command, fault, kind, tmp_path):
    state = contents(services.home / "state")
    options = ["--steps=1", "--export", tmp_path / "model"] if command == "train" else []
    done, run = night(command, 0, *options, change=fault, status=2), last_run(services)
    assert (champion(services.home), run["state_type"]) == (3, "FAILED")
    assert contents(services.home / "state") == state and not (tmp_path / "model").exists()

    artifacts = {artifact["key"]: artifact["data"] for artifact in services.of_run("artifacts", run["id"])}
    assert kind in {finding["kind"] for finding in json.loads(artifacts["findings"]) if finding["serious"]}
    held = newest(services)
    assert held.tags["gate"] == "held" and kind.replace("_", " ") in held.description
    if (command, kind) == ("refresh", "other_data_set"):
        assert "ndcg_at_10" not in held.tags  # the champion could rank none of these requests
    else:
        assert says_on_which_requests(services, held, done.stderr)
    assert f"`chaml promote {held.version}`" in done.stderr
    assert run_of(services, held).metrics["findings/serious"] >= 1

    logs = services.api("POST", "/logs/filter", logs={"flow_run_id": {"any_": [run["id"]]}})
    assert BOT not in str([done.output, run, artifacts, logs])
    records = [path for path in services.home.rglob("*") if path.is_file() and "cache" not in path.parts]
    assert [path for path in records if BOT.encode() in path.read_bytes()] == []


def test_the_next_clean_night_recovers_and_its_repeat_does_not_undo_a_rollback(services, night):
    def in_capitals(log, day):
        return log.assign(city=log["city"].str.upper())

    night("refresh", 0, change=in_capitals)
    assert (champion(services.home), served(services)) == (9, CITIES)
    services.chaml("rollback")
    assert newest(services).description.startswith("Rolled back")
    assert "already gave models:/chaml/9.\nThe champion is version 3." in night("refresh", 0).stdout
    services.chaml("promote", 9)
    assert champion(services.home) == 9


def test_a_run_stopped_at_the_gate_says_so_and_a_model_that_trails_replaces_nothing(services, night, monkeypatch):
    folder = services.home.parent / "served"
    exported, worse = contents(folder), ["--steps=10", "--set=gate.margin=0.5", "--export", folder]
    with monkeypatch.context() as patched:
        patched.setattr("chaml.tasks.training.judge", Mock(side_effect=ChamlError("Stopped.")))
        night("train", 0, *worse, status=2)
    assert newest(services).tags["gate"] == "not judged" and newest(services).description.startswith("Not judged")

    done, version = night("train", 0, *worse), newest(services)
    assert (int(version.version), version.tags["gate"], champion(services.home)) == (10, "not promoted", 9)
    assert -0.5 < run_of(services, version).metrics["gate/lead_over_champion"] < 0
    assert version.description.startswith("Not promoted: it trails the champion")
    assert contents(folder) == exported and "was not exported" in done.stderr

    night("train", 0, *worse, "--export", folder.with_name("tried"))
    assert SavedModel(folder.with_name("tried")).settings["steps"] == 10


def with_towns(log, day):
    """Five people in one town, and four in another."""
    rows = log[log["city"] == "Simulated 3"].tail(300)
    towns = [
        rows.assign(city=name, lat=rows["lat"] + users, user_id=[f"{name} {row % users}" for row in range(300)])
        for name, users in (("Town", 5), ("Hamlet", 4))
    ]
    return pd.concat([log, *towns])


def test_forgetting_ends_a_small_city_and_lets_new_weights_trail_within_the_margin(services, night):
    night("refresh", 0, change=with_towns)
    assert served(services) == {*CITIES, "Town"}

    services.chaml("forget", "Town 0", "Town 1", "Town 2", "u0-1")
    done = night("train", 0, "--steps=10", "--set=gate.margin=0.5", change=with_towns)
    assert champion(services.home) == 12 and "the champion's weights hold a forgotten user" in done.stdout
    assert run_of(services, newest(services)).metrics["gate/lead_over_champion"] < 0
    assert served(services) == CITIES

    services.chaml("rollback")
    assert served(services) == {*CITIES, "Town"}
    night("refresh", 0, change=with_towns)
    assert (champion(services.home), served(services)) == (13, CITIES)


def test_a_dropped_city_stays_out_and_blocks_nothing_until_it_is_restored(services, night):
    def without_it(log, day):
        return log[log["city"] != "Simulated 2"]

    assert "Did you mean 'Simulated 2'" in night("refresh", 0, "--drop-city", "Simulated2", status=2).stderr
    night("refresh", 0, "--drop-city", "Simulated 2", change=without_it)
    assert served(services) == CITIES - {"Simulated 2"}
    assert "Nothing is new" in night("refresh", 0).stdout

    night("train", 0, "--base", "Simulated 2", "--steps=60", "--set=seed=2")
    assert (champion(services.home), served(services)) == (15, CITIES - {"Simulated 2"})
    night("refresh", 0, "--restore-city", "Simulated 2")
    assert served(services) == CITIES


def test_a_city_is_dropped_by_a_held_refresh_only_if_that_is_promoted_by_hand(services, night):
    client = store(services.home)
    night("refresh", 10, "--drop-city", "Simulated 1", status=2)
    assert dropped_cities(client, "chaml") == {}
    services.chaml("promote", newest(services).version)
    assert list(dropped_cities(client, "chaml")) == ["Simulated 1"]


def test_a_damaged_champion_fails_every_run_until_it_is_rolled_back(services, night):
    version = newest(services)
    next(Path(local_file_uri_to_path(version.source)).rglob("city.json")).unlink()
    for command in ("train", "refresh"):
        assert "`chaml rollback`" in night(command, 0, status=2).stderr
    assert newest(services).version == version.version
    services.chaml("rollback")
    night("refresh", 0, change=with_towns)
    assert champion(services.home) == int(version.version) + 1


@pytest.mark.parametrize(
    ("edit", "options", "message"),
    [
        (lambda log, day: log.drop(columns="poi_id"), [], "poi_id"),
        (lambda log, day: log.head(0), [], "no events"),
        (lambda log, day: log[log["city"] == "Simulated 3"].head(20), [], "No city is large enough"),
        (None, ["--target", "Simulated3"], "Did you mean 'Simulated 3'"),
    ],
)
def test_a_mistake_in_the_events_gets_a_short_message(night, edit, options, message):
    done = night("train", 0, *options, change=edit, status=2)
    assert done.stdout == "" and message in done.stderr and len(done.stderr) < 500
