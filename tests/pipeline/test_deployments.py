"""Against the real server, worker and MLflow UI that `chaml up` starts."""

import json
import signal
import sqlite3
from contextlib import ExitStack, closing, suppress
from datetime import UTC, datetime, timedelta
from pkgutil import resolve_name
from unittest.mock import patch

import httpx
import pandas as pd
import psutil
import pytest
from click.testing import CliRunner
from distributed import LocalCluster
from prefect.events.worker import EventsWorker
from prefect.settings import temporary_settings

from chaml.flows.cli.main import main
from chaml.flows.serving import adapt, recommend
from chaml.tasks.home.folder import Home
from chaml.tasks.orchestration.runner import parallel_runner
from chaml.tasks.tracking.runs import tracked_run
from chaml_core.api import load_model
from chaml_core.data.simulator import CitySpec, simulate_city
from chaml_core.pipeline.config import DaskConfig
from chaml_core.pipeline.training import Pipeline
from chaml_core.runtime.errors import ChamlError
from chaml_core.sequences.predictors import NAMES
from chaml_core.sequences.saved import SequenceModel
from helpers import BASE, TARGET, VALID, last_requests
from pipeline import small_flow
from pipeline.server_support import request_records
from pipeline.support import (
    Services,
    assert_guarded,
    champion,
    eventually,
    free_port,
    migrated_home,
    parent_runs,
    serving,
    settings,
    store,
)
from sequences.support import FLAGS, trips

RETRAIN, REFRESH = ("chaml-train", "retrain"), ("chaml-refresh", "refresh")
GOOD = "steps=40", "gate.min_requests=10", "gate.margin=0.1", "samples.cut=2024-03-20"


def until(events, day):
    return events[events["timestamp"] < pd.Timestamp(day, tz="UTC")]


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


class Up(Services):
    def start(self, running, *options):
        ports = ["--prefect-port", self.prefect_port, "--mlflow-port", self.mlflow_port]
        self.process = running.enter_context(serving("up", "--home", self.home, *ports, *options))

    def family(self):
        return psutil.Process(self.process.pid).children(recursive=True)


@pytest.fixture(scope="module")
def running():
    with ExitStack() as stack:
        yield stack


@pytest.fixture(scope="module")
def services(running, events, tmp_path_factory):
    folder = tmp_path_factory.mktemp("up")
    until(events, "2024-04-05").to_parquet(folder / "events.parquet")
    up = Up(migrated_home(folder / "a home"), free_port(), free_port())
    up.start(running, folder / "events.parquet", "--cron", "0 0 29 2 *", "--refresh-cron", "off", *settings(*GOOD))
    return up


def test_both_servers_need_the_homes_password_which_is_in_no_log_or_command_line(services):
    assert_guarded(f"http://127.0.0.1:{services.prefect_port}", "/api/admin/version", services.auth)
    registry = "/api/2.0/mlflow/registered-models/search"
    assert_guarded(f"http://127.0.0.1:{services.mlflow_port}", registry, services.auth)
    assert str(services.home / "password") in services.process.printed
    shown = [services.process.printed, *(log.read_text() for log in services.home.glob("logs/*"))]
    shown += [" ".join(member.cmdline()) for member in services.family()]
    shown += [json.dumps(services.deployment(*RETRAIN))]
    assert [text for text in shown if services.auth[1] in text or "sqlite:" in text] == []


@pytest.fixture(scope="module")
def scheduled(services):
    """Two runs that the scheduler makes a second apart. The first trains the champion."""
    deployment = services.deployment(*RETRAIN)["id"]
    start = datetime.now(UTC) + timedelta(seconds=11)
    rule = f"DTSTART:{start:%Y%m%dT%H%M%S}\nRRULE:FREQ=SECONDLY;COUNT=2"
    url = f"{services.env['PREFECT_API_URL']}/deployments/{deployment}/schedules"
    httpx.post(
        url, json=[{"schedule": {"rrule": rule, "timezone": "UTC"}}], auth=services.auth, trust_env=False
    ).raise_for_status()

    def due():
        runs = services.api(
            "POST",
            "/flow_runs/filter",
            flow_runs={"expected_start_time": {"before_": (start + timedelta(hours=1)).isoformat()}},
        )
        runs = [run for run in runs if run["auto_scheduled"]]
        return runs if len(runs) == 2 else None

    ids = [run["id"] for run in eventually(due)]
    assert [services.ended(run)["type"] for run in ids] == ["COMPLETED"] * 2
    return sorted((services.api("GET", f"/flow_runs/{run}") for run in ids), key=lambda run: run["start_time"])


def test_scheduled_runs_fire_one_after_the_other_and_no_new_data_means_no_new_model(services, scheduled):
    assert scheduled[0]["end_time"] <= scheduled[1]["start_time"]
    assert (len(parent_runs(services.home)), champion(services.home)) == (1, 1)
    assert len(store(services.home).search_model_versions("name = 'chaml'")) == 1


def test_a_run_shows_its_results_and_links_to_mlflow(services, scheduled):
    artifacts = {artifact["key"]: artifact["data"] for artifact in services.of_run("artifacts", scheduled[0]["id"])}
    run = parent_runs(services.home)[0]
    assert json.loads(artifacts["results"])[0]["NDCG@10"] == f"{run.data.metrics['test/full/ndcg_at_10']:.3f}"
    assert (
        f"127.0.0.1:{services.mlflow_port}/#/experiments/{run.info.experiment_id}/runs/{run.info.run_id}"
        in artifacts["mlflow-run"]
    )
    page = httpx.get(
        f"http://127.0.0.1:{services.mlflow_port}/get-artifact",
        params={"path": "report.html", "run_uuid": run.info.run_id},
        auth=services.auth,
        trust_env=False,
    )
    assert "best simple rule" in page.text and "models:/chaml/1" in page.text
    assert "steps=40" in run.info.run_name and "was promoted" in run.data.tags["mlflow.note.content"]
    curve = store(services.home).get_metric_history(run.info.run_id, "valid/full/ndcg_at_10")
    (kept,) = (point.value for point in curve if point.step == run.data.metrics["meta/best_step"])
    assert run.data.metrics["valid/full/kept_ndcg_at_10"] == kept
    logs = services.api(
        "POST", "/logs/filter", logs={"flow_run_id": {"any_": [scheduled[0]["id"]]}}, sort="TIMESTAMP_DESC"
    )
    for text in ("NDCG@10", "was promoted", f"runs/{run.info.run_id}?", "/artifacts/report.html"):
        assert any(text in line["message"] for line in logs)
    schema = services.deployment(*RETRAIN)["parameter_openapi_schema"]
    assert not [task for task in services.of_run("task_runs", scheduled[0]["id"]) if "vectors" in task["name"]]
    assert "join later" in schema["definitions"]["CurriculumConfig"]["description"]


def test_mlflow_holds_the_run_and_one_nested_run_a_city(services, scheduled):
    client, run = store(services.home), parent_runs(services.home)[0]
    children = client.search_runs([run.info.experiment_id], f"tags.`mlflow.parentRunId` = '{run.info.run_id}'")
    by_city = {child.info.run_name: child.data for child in children}
    assert sorted(child.info.run_name for child in children) == [*BASE, VALID, TARGET]
    assert json.loads(run.data.tags["curriculum_order"]) == sorted(
        BASE, key=lambda city: by_city[city].metrics["teacher/difficulty"]
    )
    assert by_city[TARGET].metrics["test/sampled/hr_at_5"] == run.data.metrics["test/sampled/hr_at_5"]
    assert (run.data.params["steps"], len(run.data.params["data_digest"]), len(run.inputs.dataset_inputs)) == (
        "40",
        64,
        1,
    )
    assert [point.step for point in client.get_metric_history(run.info.run_id, "meta/loss")] == list(range(1, 41))
    assert {"meta/users_replaced", "meta/cities_replaced", "rules/markov/full/mrr", "gate/promoted"} <= set(
        run.data.metrics
    )


def test_after_a_kill_during_a_run_up_crashes_it_spares_a_live_one_and_the_next_run_finishes(
    services, running, scheduled, events, tmp_path
):
    events.to_parquet(tmp_path / "events.parquet")
    deployed = services.deployment(*RETRAIN)
    config = deployed["parameters"]["config"] | {"steps": 120}
    run = services.submit(*RETRAIN, events=[str(tmp_path / "events.parquet")], config=config)
    eventually(lambda: list((services.home / "cache").glob("*.checkpoint")))
    refresh_slots = f"/v2/concurrency_limits/{services.deployment(*REFRESH)['global_concurrency_limit']['id']}"
    services.api("PATCH", refresh_slots, active_slots=1)  # as if its run had been deleted from the database
    family = services.family()
    (worker,) = (member for member in family if "prefect-worker" in member.cmdline())
    for member in [worker, *worker.children(recursive=True), services.process]:
        member.kill()
    eventually(lambda: not any(map(is_alive, family)))  # the servers end with the command

    def restart():
        with tracked_run(Home.at(services.home), "alive", "its key", "alive"):
            services.start(running)
            assert [one.info.status for one in parent_runs(services.home, "alive")] == ["RUNNING"]
            assert [one["state_type"] for one in services.flow_runs()[:2]] == ["RUNNING", "CRASHED"]

    small_flow.load_flow("chaml-train", within=restart)([__file__], home=str(services.home))
    assert (parent_runs(services.home)[-1].info.status, champion(services.home)) == ("KILLED", 1)
    assert services.deployment(*RETRAIN)["parameters"] == deployed["parameters"]
    assert services.api("GET", refresh_slots)["active_slots"] == 0

    # The call that the UI's Retry makes. The run needs the deployment's one slot.
    retry = {"type": "SCHEDULED", "name": "AwaitingRetry"}
    services.api("POST", f"/flow_runs/{run}/set_state", state=retry, force=True)
    assert services.ended(run)["type"] == "COMPLETED"
    reused = {f"{kind}: {city}" for kind in ("samples", "teacher") for city in BASE}
    eventually(
        lambda: reused <= {task["name"] for task in services.of_run("task_runs", run) if task["state_name"] == "Cached"}
    )
    assert [found.info.status for found in parent_runs(services.home)] == ["FINISHED"] * 2
    assert len(store(services.home).search_model_versions("name = 'chaml'")) == 2


def run_here(services, flow, **parameters):
    """Call a deployment's flow in this process, which is given the address of the home's server and no password."""
    deployment = services.deployment(flow.name, flow.__name__)
    assert resolve_name(deployment["entrypoint"]) is flow
    with temporary_settings({"api.url": services.env["PREFECT_API_URL"]}):
        flow(**deployment["parameters"] | parameters)
    assert services.flow_runs()[0]["flow_id"] == deployment["flow_id"]


def test_the_champion_gives_the_same_lists_in_a_batch_run_and_over_http(services, scheduled, events, tmp_path):
    requests = last_requests(events, 3)
    events.to_parquet(tmp_path / "history.parquet")
    requests.to_parquet(tmp_path / "requests.parquet")
    files = {"history": [str(tmp_path / "history.parquet")], "requests": str(tmp_path / "requests.parquet")}
    run_here(services, recommend, **files, out=str(tmp_path / "lists.parquet"), k=4)
    port = free_port()
    with serving("serve", "--home", services.home, "--port", port):
        body = {"dataframe_records": request_records(events, 3), "params": {"k": 4}}
        answer = httpx.post(f"http://127.0.0.1:{port}/invocations", json=body, timeout=60, trust_env=False)
    pd.testing.assert_frame_equal(
        pd.DataFrame(answer.json()["predictions"]), pd.read_parquet(tmp_path / "lists.parquet"), atol=1e-5
    )


def test_the_adapt_deployment_gives_the_champion_a_city(services, scheduled, tmp_path):
    simulate_city(CitySpec(20, 40, 0.7), 7, seed=0)[0].to_csv(tmp_path / "new.csv", index=False)
    run_here(services, adapt, events=[str(tmp_path / "new.csv")], export=str(tmp_path / "model"))
    assert load_model(tmp_path / "model").cities == [*BASE, VALID, TARGET, "Simulated 8"]


def test_a_study_outlives_a_failed_run_and_the_command_continues_the_deployments_on_dask(services, tmp_path):
    study = tmp_path / "study.yaml"
    study.write_text(
        "seeds: [1]\nsettings: {steps: 4, gate.model_name: studies}\n"
        "rows: {diverges: {transfer: pooled, meta.rate: 1e30}, random: {curriculum.order: random}}"
    )
    flow_run = services.submit("chaml-compare", "compare", study=str(study))
    state = services.ended(flow_run)
    eventually(lambda: len(services.family()) == 3)  # the run's process has sent its log and ended
    log = [line["message"] for line in services.api("POST", "/logs/filter", logs={"flow_run_id": {"any_": [flow_run]}})]
    assert (state["type"], state["message"] in log) == ("FAILED", True)
    assert "Traceback" not in "".join(log) + (services.home / "logs/prefect-worker.log").read_text()
    events = services.deployment(*RETRAIN)["parameters"]["events"]
    options = ["--study", study, "--json", "--out", tmp_path, *settings(*GOOD, "dask.workers=1")]
    done = services.chaml("compare", *events, *options, status=1)
    assert "reused  2 of 2: random, seed 1" in done.stderr

    client, (parent,) = store(services.home), parent_runs(services.home, "studies")
    runs = client.search_runs([parent.info.experiment_id], f"tags.`mlflow.parentRunId` = '{parent.info.run_id}'")
    failed, run = sorted(runs, key=lambda found: found.data.params["row"])
    assert (failed.info.status, run.info.status, run.data.params["curriculum.order"]) == (
        "FAILED",
        "FINISHED",
        "random",
    )
    mean = json.loads(done.stdout)["rows"][1]["figures"]["target"]["full/ndcg_at_10"]["mean"]
    assert run.data.metrics["test/full/ndcg_at_10"] == pytest.approx(mean)
    assert parent.data.metrics["rows/random/target_ndcg_at_10"] == pytest.approx(mean)
    assert parent.info.run_name.startswith("study study") and parent.info.run_name.endswith(": no choice")
    assert parent.data.tags["mlflow.note.content"].startswith("No choice: only “random” has figures")
    assert f"{mean:.4f}" in (tmp_path / "report.html").read_text()
    drawn = json.loads(next(services.home.glob(f"artifacts/{run.info.run_id}/*/cities_drawn.json")).read_text())
    assert [step["pool"] for step in drawn] == [2, 3, 3, 3]
    assert {city for step in drawn for city in step["cities"]} <= set(BASE)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (lambda up: ["--prefect-port", up.prefect_port, "--mlflow-port", free_port()], "give --prefect-port"),
        (lambda up: ["--prefect-port", free_port(), "--mlflow-port", up.mlflow_port], "give --mlflow-port"),
        (lambda up: ["--home", up.home], "already running"),
        (lambda up: ["--cron", "nightly"], "not a cron schedule"),
    ],
)
def test_a_mistake_in_starting_is_named(options, message, services, tmp_path):
    with patch("signal.signal"):
        result = CliRunner().invoke(main, list(map(str, ["up", "--home", migrated_home(tmp_path), *options(services)])))
    assert (result.exit_code, message in result.stderr) == (2, True)


def test_sequence_prints_seven_rows_that_mlflow_holds_and_its_model_predicts(services, tmp_path):
    trips(60).to_csv(tmp_path / "trips.csv", index=False)
    options = ["--json", "--set=fit.rounds=1", "--export", tmp_path / "model"]
    table = json.loads(services.chaml("sequence", tmp_path / "trips.csv", *FLAGS, *options).stdout)
    (run,) = parent_runs(services.home, "chaml-sequence")
    assert list(table) == list(NAMES)
    for name, row in table.items():
        assert row == {f"precision_at_{k}": run.data.metrics[f"test/{name}/precision_at_{k}"] for k in (1, 4, 10)}
    assert SequenceModel.read(tmp_path / "model").name == run.data.tags["best"]
    options = ["--model", f"runs:/{run.info.run_id}/model", "--k", 2, "--out", tmp_path / "next.csv"]
    services.chaml("predict", tmp_path / "trips.csv", *options)
    assert len(pd.read_csv(tmp_path / "next.csv")) == 120


@pytest.mark.filterwarnings("ignore:.*without a flow run id")
def test_a_dask_scheduler_given_by_address_tests_and_refits_as_this_process_does(services, trained, tmp_path):
    home = Home.at(tmp_path).create()
    loopback = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
    with (
        services.connected(),
        LocalCluster(n_workers=2, threads_per_worker=1, processes=False, **loopback) as cluster,
    ):
        dask = DaskConfig(address=cluster.scheduler_address)
        with pytest.raises(ChamlError, match="does not see .* storage that all share"), parallel_runner(home, dask):
            pass
        home.cache.mkdir()
        with parallel_runner(home, dask) as runner:
            on_dask = Pipeline(runner, trained.dataset, trained.config)
            on_dask.cities, on_dask.initial_weights = trained.cities, trained.initial_weights
            refits, tests = on_dask.refits, on_dask.tests
        EventsWorker.drain_all()
    for found, local in ((refits, trained.refits), (tests, trained.tests)):
        assert {name: entry.files for name, entry in found.items()} == {name: one.files for name, one in local.items()}


def test_ctrl_c_during_a_run_is_recorded_and_leaves_no_process(services, scheduled):
    config = services.deployment(*RETRAIN)["parameters"]["config"] | {"steps": 100_000}
    run = services.submit(*RETRAIN, config=config)
    eventually(lambda: parent_runs(services.home)[-1].info.status == "RUNNING")
    family = services.family()
    services.process.send_signal(signal.SIGINT)
    assert (services.process.wait(60), len(family) >= 4, list(filter(is_alive, family))) == (0, True, [])
    assert parent_runs(services.home)[-1].info.status == "KILLED"
    with closing(sqlite3.connect(services.home / "prefect/prefect.db")) as database:
        assert database.execute("SELECT state_type FROM flow_run WHERE id = ?", [run]).fetchall() == [("CRASHED",)]
