"""A home's runs on a Prefect server: which of them are alive, ending the dead ones, and deleting the old ones."""

import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from uuid import UUID

from filelock import FileLock, Timeout
from mlflow import MlflowClient
from prefect.client.orchestration import SyncPrefectClient, get_client
from prefect.client.schemas.actions import GlobalConcurrencyLimitUpdate
from prefect.client.schemas.filters import ArtifactFilter, FlowFilter, FlowRunFilter
from prefect.client.schemas.objects import FlowRun
from prefect.client.schemas.responses import DeploymentResponse
from prefect.client.schemas.sorting import FlowRunSort
from prefect.exceptions import ObjectNotFound
from prefect.runtime import flow_run
from prefect.states import Crashed

from chaml.tasks.home.folder import HOME_TAG, Home, is_held
from chaml.tasks.home.limits import Retention
from chaml.tasks.orchestration.prefect_server import uses_own_server
from chaml.tasks.tracking.runs import KEY_TAG, TrackedRun, mlflow_errors, run_lock

FLOW_RUN_TAG = "prefect.flow_run_id"
FLOWS = ["chaml-train", "chaml-refresh", "chaml-compare", "chaml-adapt", "chaml-recommend", "chaml-sequence"]
UNDER_WAY = ["PENDING", "RUNNING", "CANCELLING"]
ENDED = ["COMPLETED", "FAILED", "CRASHED", "CANCELLED"]
SETTLING_SECONDS = 3  # a run's state changes a moment before it takes its lock, and a moment after it lets go
MOST_DELETIONS = 200  # a long past goes over several runs, so that none of them waits long


def _lock(home: Home, run: UUID | str) -> Path:
    return home.lock(f"flow-run-{run}")


@contextmanager
def marked_alive(home: Home) -> Iterator[None]:
    """Hold the current flow run's lock. A process that is killed lets go of it, and leaves its file."""
    lock = _lock(home.create(), flow_run.id)
    try:
        with FileLock(lock):
            yield
    finally:
        lock.unlink(missing_ok=True)


def _runs(client: SyncPrefectClient, flows: list[str], states: list[str]) -> list[FlowRun]:
    """Return the runs of every home, newest first."""
    query: dict[str, Any] = {
        "flow_filter": FlowFilter.model_validate({"name": {"any_": flows}}),
        "flow_run_filter": FlowRunFilter.model_validate({"state": {"type": {"any_": states}}}),
    }
    runs: list[FlowRun] = []
    while page := client.read_flow_runs(**query, sort=FlowRunSort.START_TIME_DESC, offset=len(runs)):
        runs += page
    return runs


def _is_in_own_database(home: Home, run: FlowRun) -> bool:
    """On another server, the same path may be a home on another machine."""
    return uses_own_server(home) and run.parameters.get("home") == str(home.path)


def crash_dead_runs(client: SyncPrefectClient, home: Home, deployments: Collection[DeploymentResponse]) -> int:
    """Mark as Crashed the home's runs that no process carries on, and free the slots of its idle deployments."""
    deployment_ids = [deployment.id for deployment in deployments]

    def without_process() -> set[UUID]:
        found = set()
        for run in _runs(client, FLOWS, UNDER_WAY):
            lock = _lock(home, run.id)
            is_ours = lock.exists() or run.deployment_id in deployment_ids or _is_in_own_database(home, run)
            if is_ours and not (lock.exists() and is_held(lock)):
                found.add(run.id)
        return found

    if dead := without_process():
        time.sleep(SETTLING_SECONDS)
        dead &= without_process()
    for run in dead:
        client.set_flow_run_state(run, Crashed(message="Its process had ended when `chaml up` started."), force=True)
        _lock(home, run).unlink(missing_ok=True)
    busy = {run.deployment_id for run in _runs(client, FLOWS, UNDER_WAY)}
    for deployment in deployments:
        if (limit := deployment.global_concurrency_limit) and deployment.id not in busy:
            client.update_global_concurrency_limit(limit.name, GlobalConcurrencyLimitUpdate(active_slots=0))
    return len(dead)


@mlflow_errors()
def end_dead_mlflow_runs(client: MlflowClient, home: Home) -> None:
    """Mark as KILLED the home's MLflow runs that no process carries on. The same run again continues them."""
    experiments = [experiment.experiment_id for experiment in client.search_experiments()]
    ours = "" if home.uses_own_store else f" AND tags.`{HOME_TAG}` = '{home.id}'"
    for run in client.search_runs(experiments, f"attributes.status = 'RUNNING' AND tags.`{KEY_TAG}` != ''{ours}"):
        with suppress(Timeout), FileLock(run_lock(home, run.data.tags[KEY_TAG]), timeout=0):
            if client.get_run(run.info.run_id).info.status == "RUNNING":  # it may have finished since the search
                client.set_terminated(run.info.run_id, "KILLED")


def trim_prefect(home: Home, name: str, setting: Retention) -> dict[str, int]:
    """Delete the runs beyond the limits from the home's own database. Prefect's vacuum of runs goes by age alone."""
    if not uses_own_server(home):
        return {}
    most_kept, expired = {"chaml-train": setting.trainings, "chaml-refresh": setting.refreshes}, []
    with get_client(sync_client=True) as client:
        for flow in FLOWS:
            runs = [run for run in _runs(client, [flow], [*ENDED, "RUNNING"]) if _is_in_own_database(home, run)]
            for position, run in enumerate(runs[1:], start=2):  # the newest always stays
                assert run.state
                is_old = run.state.timestamp.timestamp() < setting.oldest
                if run.state.is_final() and (is_old or position > most_kept.get(flow, position)):
                    expired.append(run.id)
        for run_id in expired[:MOST_DELETIONS]:
            of_run = ArtifactFilter.model_validate({"flow_run_id": {"any_": [run_id]}})
            for artifact in client.read_artifacts(artifact_filter=of_run):
                client.delete_artifact(artifact.id)
            client.delete_flow_run(run_id)  # and with it its task runs and logs
    return {"Prefect run": len(expired[:MOST_DELETIONS])}


def take_over(run: TrackedRun) -> None:
    """A flow run killed outside a worker stays Running for ever. We hold its lock, so it is dead: say so."""
    if run.run.info.status == "FINISHED":
        return
    earlier = run.run.data.tags.get(FLOW_RUN_TAG)
    if earlier and earlier != flow_run.id:
        with get_client(sync_client=True) as client, suppress(ObjectNotFound):
            state = client.read_flow_run(UUID(earlier)).state
            if state and state.is_running():
                client.set_flow_run_state(UUID(earlier), Crashed(message=f"Continued by {flow_run.name}."), force=True)
    run.tag(FLOW_RUN_TAG, flow_run.id)
