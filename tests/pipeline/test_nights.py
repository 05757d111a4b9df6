"""Night after night in one home folder, against a real Prefect server and MLflow. The tests run in order."""

import json
import os
import subprocess
import sys
from contextlib import suppress

import httpx
import pandas as pd
import pytest
from prefect import tags

import faults
from chaml_core.data.simulator import CitySpec, simulate
from pipeline.support import Services, champion, eventually, free_port, parent_runs, store

DAY = pd.Timedelta(days=1)
QUICK = ["--steps=40", "--transfer=maml", "--set=meta.validations=1", "--set=relational={episodes: 4, hidden: 16}"]


@pytest.fixture(scope="module")
def services(tmp_path_factory):
    found = Services(tmp_path_factory.mktemp("nights") / "home", free_port(), 0)
    command = [sys.executable, "-m", "prefect", "server", "start", "--no-ui", "--port", str(found.prefect_port)]
    environment = os.environ | {"PREFECT_HOME": str(found.home.parent / "prefect")}
    with subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL) as server:

        def is_up():
            with suppress(httpx.TransportError):
                return found.api("GET", "/health")

        try:
            eventually(is_up)
            yield found
        finally:
            server.terminate()


@pytest.fixture(scope="module")
def night(services):
    """Runs a command on the log as it was so many days before its end, and gives the result and Prefect's run."""
    events = simulate([CitySpec(users, 60, 0.6, events_a_user=30) for users in (110, 100, 70)])
    path, end = services.home.parent / "events.parquet", events["timestamp"].quantile(0.99).floor("D")

    def run(command, days_ago, *options, fault=None, status=0):
        log = events[events["timestamp"] < end - days_ago * DAY]
        (fault(log, end - 20 * DAY) if fault else log).to_parquet(path)
        done = services.chaml(command, path, *(QUICK if command == "train" else []), *options, status=status)
        return done, next(iter(services.api("POST", "/flow_runs/filter", sort="START_TIME_DESC", limit=1)), None)

    return run


def version(services, number):
    return store(services.home).get_model_version("chaml", str(number))


def test_there_is_nothing_to_refresh_before_the_first_training(services, night):
    assert "run `chaml train` first" in night("refresh", 30, status=2)[0].stderr
    services.home.mkdir()
    assert "has no champion" in night("refresh", 30, status=2)[0].stderr
    with tags("auto-scheduled"):
        assert night("refresh", 30)[1]["state_type"] == "COMPLETED"
    assert "models:/chaml/1 was promoted" in night("train", 30)[0].stdout
    assert "Nothing is new" in night("refresh", 30)[0].stdout
    assert len(store(services.home).search_model_versions()) == 1


def test_a_refresh_becomes_champion_and_a_row_from_the_future_only_warns(services, night):
    for number, days_ago in ((2, 25), (3, 20)):
        done, run = night("refresh", days_ago, fault=faults.future_row)
        assert f"models:/chaml/{number} was promoted: it has the weights of version {number - 1}" in done.stdout
        assert (champion(services.home), run["state_type"]) == (number, "COMPLETED")
        assert "dated in the future" in done.stderr
    assert len({version(services, number).tags["chaml.weights"] for number in (1, 2, 3)}) == 1
    assert all(0.2 < float(version(services, number).tags["ndcg_at_10"]) < 1 for number in (1, 2, 3))
    (series,) = (run for run in parent_runs(services.home, "chaml-refresh") if run.info.run_name == "monitoring")
    for name in ("ndcg_at_10", "best_rule", "cities/Simulated 3/ndcg_at_10", "cities/Simulated 3/best_rule"):
        points = store(services.home).get_metric_history(series.info.run_id, f"monitor/{name}")
        assert [point.step for point in points] == [1, 2]


@pytest.mark.parametrize(
    ("command", "fault", "kind"),
    [
        ("train", lambda log, day: faults.bot(log, day, 20_000), "dominant_user"),
        ("refresh", faults.a_tenth_of_the_large_cities, "shrunk_city"),
        ("refresh", faults.shuffled_places, "score_fell"),
    ],
)
def test_bad_data_fail_the_run_and_leave_the_champion(services, night, command, fault, kind):
    done, run = night(command, 0, fault=fault, status=2)
    assert (champion(services.home), run["state_type"]) == (3, "FAILED")
    assert "The champion is version 3. Mend the data" in done.stderr
    artifacts = {artifact["key"]: artifact["data"] for artifact in services.of_run("artifacts", run["id"])}
    assert kind in {finding["kind"] for finding in json.loads(artifacts["findings"]) if finding["serious"]}
    held = max(store(services.home).search_model_versions(), key=lambda one: int(one.version))
    assert held.tags["gate"] == "held" and 0 < float(held.tags["ndcg_at_10"]) < 1
    assert store(services.home).get_run(held.run_id).data.metrics["findings/serious"] >= 1


def test_the_next_clean_night_recovers_and_its_repeat_does_not_undo_a_rollback(services, night):
    assert "models:/chaml/7 was promoted" in night("refresh", 0)[0].stdout
    services.chaml("rollback")
    assert "already gave models:/chaml/7.\nThe champion is version 3." in night("refresh", 0)[0].stdout
    services.chaml("promote", 7)
    assert champion(services.home) == 7


def test_a_rerun_is_judged_on_its_figures_and_its_verdict_follows_the_registry(services, night):
    worse = night("train", 0, "--steps=1")[0].stdout
    assert "models:/chaml/8 was not promoted: it trails the champion" in worse and "`chaml promote 8`" in worse
    assert "models:/chaml/9 was promoted" in night("train", 0, "--steps=50")[0].stdout

    services.chaml("rollback", "--weights")
    again = night("train", 0, "--steps=50")[0].stdout
    assert "already gave models:/chaml/9.\nThe champion is version 7." in again and "was promoted" not in again

    for number in (7, 9):
        store(services.home).delete_model_version("chaml", str(number))
    assert "models:/chaml/10 was promoted" in night("train", 0, "--steps=50")[0].stdout
    assert champion(services.home) == 10
