"""MLflow runs, always by explicit id: the fluent API's active run is per thread."""

import hashlib
import os
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock
from mlflow import MlflowClient
from mlflow.entities import Metric, Param, Run
from mlflow.exceptions import MlflowException
from mlflow.utils.file_utils import local_file_uri_to_path

from chaml.tasks.cache_uses import recorded_use
from chaml.tasks.home import Home
from chaml.tasks.mlflow_schema import upgrade_schema
from chaml.tasks.model_folders import separate_from_runs
from chaml.tasks.relocation import EXPERIMENT_KIND, adopt_paths
from chaml_core.runtime.errors import ChamlError

KEY_TAG = "chaml.key"
KIND_TAG = "chaml.kind"  # train, refresh or monitoring
PARENT_TAG = "mlflow.parentRunId"


def open_client(home: Home) -> MlflowClient:
    """Also brings the home's own stores up to date: their schema, their paths, and the versions' files."""
    # Two processes that create the same SQLite database at once break its migration.
    with FileLock(home.create().lock("mlflow")):
        if home.own_tracking_uri in (home.tracking_uri, home.registry_uri):
            upgrade_schema(home)
        adopt_paths(home)
        client = MlflowClient(home.tracking_uri, home.registry_uri)
        client.search_experiments(max_results=1)
        if home.uses_own_store:
            separate_from_runs(client, home)
    return client


def experiment_id(client: MlflowClient, home: Home, name: str) -> str:
    with FileLock(home.lock("mlflow")):
        experiment = client.get_experiment_by_name(name)
        if experiment and experiment.lifecycle_stage == "active":
            return experiment.experiment_id
        if experiment:  # a deleted one keeps its name, and only an active one can be renamed
            client.restore_experiment(experiment.experiment_id)
            client.rename_experiment(experiment.experiment_id, f"{name} (deleted, {experiment.experiment_id})")
            client.delete_experiment(experiment.experiment_id)
        is_server = home.tracking_uri.startswith(("http", "databricks"))
        return client.create_experiment(name, None if is_server else home.artifacts.as_uri(), dict([EXPERIMENT_KIND]))


def runs_url(address: str, experiment: str, path: str = "") -> str:
    """A page of the MLflow UI at `address`: the experiment's runs, or `path` below them."""
    scheme, _, rest = address.rstrip("/").partition("://")
    host = rest.rpartition("@")[2]  # without any password
    view = "workflowType=machine_learning"  # a new browser opens MLflow's view for language models
    return f"{scheme}://{host}/#/experiments/{experiment}/runs{path}?{view}"


def metric_name(text: str) -> str:
    """MLflow allows few characters in a name. One that had to be changed gets a digest, so that it stays its own."""
    plain = re.sub(r"[^\w -]", "_", text)[:100]
    return plain if plain == text else f"{plain}-{hashlib.sha256(text.encode()).hexdigest()[:6]}"


def local_artifacts(run: Run) -> Path | None:
    uri = run.info.artifact_uri
    return Path(local_file_uri_to_path(uri)) if uri.startswith("file:") else None


def run_lock(home: Home, key: str) -> Path:
    """Held while the run of `key` is under way."""
    return home.lock(f"run-{key[:32]}")


@dataclass(frozen=True)
class TrackedRun:
    """Logging the same thing again changes nothing, so every step may be repeated after a crash."""

    client: MlflowClient
    run: Run

    @property
    def id(self) -> str:
        return self.run.info.run_id

    @property
    def url(self) -> str | None:
        """In the MLflow UI, where its address is known."""
        return self._page("")

    def artifact_url(self, name: str) -> str | None:
        return self._page(f"/artifacts/{name}")

    def _page(self, path: str) -> str | None:
        tracking = self.client.tracking_uri
        address = os.environ.get("CHAML_MLFLOW_URL") or (tracking if tracking.startswith("http") else None)
        return address and runs_url(address, self.run.info.experiment_id, f"/{self.id}{path}")

    def tags(self) -> dict[str, str]:
        return self.client.get_run(self.id).data.tags

    def tag(self, name: str, value: str) -> None:
        self.client.set_tag(self.id, name, value)

    def describe(self, markdown: str) -> None:
        self.tag("mlflow.note.content", markdown[:5000])

    def params(self, values: Mapping[str, object]) -> None:
        logged = self.client.get_run(self.id).data.params
        self.client.log_batch(self.id, params=[Param(k, str(v)[:6000]) for k, v in values.items() if k not in logged])

    def curves(self, values: Mapping[str, Mapping[int, float]]) -> None:
        """MLflow keeps one of identical rows, so every point gets the run's starting time."""
        when = self.run.info.start_time
        points = [
            Metric(name, float(value), when, step) for name, curve in values.items() for step, value in curve.items()
        ]
        self.client.log_batch(self.id, metrics=points)

    def metrics(self, values: Mapping[str, float]) -> None:
        self.curves({name: {0: value} for name, value in values.items()})

    def text(self, name: str, content: str) -> None:
        self.client.log_text(self.id, content, name)

    def folder(self, name: str, path: Path) -> None:
        self.client.log_artifacts(self.id, str(path), name)

    def child(self, city: str) -> "TrackedRun":
        """The city's nested run. The name is the user's text, so it is matched here and not in a filter."""
        experiment = self.run.info.experiment_id
        children = self.client.search_runs([experiment], f"tags.`{PARENT_TAG}` = '{self.id}'", max_results=10_000)
        run = next((run for run in children if run.data.tags.get("city") == city), None)
        if run is None:
            run = self.client.create_run(experiment, tags={PARENT_TAG: self.id, "city": city}, run_name=city[:250])
        self.client.set_terminated(run.info.run_id)
        return TrackedRun(self.client, run)


@contextmanager
def tracked_run(
    home: Home, experiment: str, key: str, name: str, parent: TrackedRun | None = None
) -> Iterator[TrackedRun]:
    """The one run of `key`: a retry, or the same command again, continues it. Two such runs take turns.

    A deleted run is not continued: a new one takes its place.
    """
    client = parent.client if parent else open_client(home)
    experiment = experiment_id(client, home, experiment)
    tags = {KEY_TAG: key} | ({PARENT_TAG: parent.id} if parent else {})
    with FileLock(run_lock(home, key)):
        earlier = client.search_runs([experiment], f"tags.`{KEY_TAG}` = '{key}'", max_results=1)
        run = earlier[0] if earlier else client.create_run(experiment, int(time.time() * 1000), tags, name[:250])
        with (
            nullcontext() if parent else recorded_use(home, run_lock(home, key), run.info.run_id),
            _running(client, run),
        ):
            yield TrackedRun(client, run)


@contextmanager
def _running(client: MlflowClient, run: Run) -> Iterator[None]:
    if run.info.status == "FINISHED":
        yield
        return
    run_id = run.info.run_id
    client.update_run(run_id, "RUNNING")
    try:
        yield
        client.set_terminated(run_id)
    except BaseException as error:
        if isinstance(error, MlflowException) and _is_deleted(client, run_id):
            raise ChamlError(f"The MLflow run {run_id} was deleted while it ran. Run again.") from None
        with suppress(MlflowException):  # the first error says more
            client.set_terminated(run_id, "FAILED" if isinstance(error, Exception) else "KILLED")
        raise


def find_run(client: MlflowClient, run_id: str) -> Run | None:
    """None once it is deleted for good."""
    try:
        return client.get_run(run_id)
    except MlflowException as error:
        if error.error_code != "RESOURCE_DOES_NOT_EXIST":
            raise
        return None


def kind_of(run: Run | None) -> str:
    """An earlier chaml did not tag its training runs."""
    if run is None:
        return "unknown"
    is_training = "data_digest" in run.data.params and "study" not in run.data.params
    return run.data.tags.get(KIND_TAG) or ("train" if is_training else "other")


def _is_deleted(client: MlflowClient, run_id: str) -> bool:
    run = find_run(client, run_id)
    return run is None or run.info.lifecycle_stage != "active"
