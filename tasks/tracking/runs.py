"""MLflow runs, always by explicit id: the fluent API's active run is per thread."""

import hashlib
import os
import re
import textwrap
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from filelock import FileLock
from mlflow import MlflowClient
from mlflow.entities import Metric, Param, Run
from mlflow.exceptions import MlflowException
from mlflow.utils.file_utils import local_file_uri_to_path
from requests import RequestException

from chaml.tasks.home.cache_uses import recorded_use
from chaml.tasks.home.folder import HOME_TAG, Home
from chaml.tasks.tracking.store import prepare_database
from chaml_core.runtime.environment import default_variables
from chaml_core.runtime.errors import ChamlError
from chaml_core.storage.urls import without_secrets

KEY_TAG = "chaml.key"
KIND_TAG = "chaml.kind"  # train, refresh, monitoring or study
PARENT_TAG = "mlflow.parentRunId"
EXPERIMENT_KIND = ("mlflow.experimentKind", "custom_model_development")  # a tag of every experiment that chaml makes
# MLflow would try a server that is down for four minutes. Once it has answered, a run does wait that long.
FIRST_CALL = {"MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2"}


@contextmanager
def mlflow_errors() -> Iterator[None]:
    """Turn MLflow's errors into short ones, without the password that its address may hold."""
    try:
        yield
    except (MlflowException, RequestException) as error:
        cause = textwrap.shorten(without_secrets(str(error)), 300).rstrip(".")
        is_login = getattr(error, "error_code", None) in ("UNAUTHENTICATED", "PERMISSION_DENIED")
        check = "MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD" if is_login else "that its store can be reached"
        raise ChamlError(f"A call to MLflow failed: {cause}. Check {check}.") from None


class HomeClient(MlflowClient):
    """Finds a version's files after its home has moved: a database outside the home still has their old path."""

    def __init__(self, home: Home) -> None:
        super().__init__(home.tracking_uri, home.registry_uri)
        self.home = home

    def get_model_version_download_uri(self, name: str, version: str) -> str:
        uri = super().get_model_version_download_uri(name, version)
        inside = re.fullmatch(r"file:.*/artifacts/((models/m-)?[0-9a-f]{32}/.+)", uri)
        return moved.as_uri() if inside and (moved := self.home.artifacts / inside[1]).exists() else uri


@mlflow_errors()
def open_client(home: Home) -> MlflowClient:
    """Also brings the home's own database up to date."""
    if any(uri.startswith("databricks") for uri in (home.tracking_uri, home.registry_uri)):
        raise ChamlError("Databricks is not supported. Set MLFLOW_TRACKING_URI to an MLflow 3 server, or unset it.")
    # Two processes that create the same SQLite database at once break its migration.
    with FileLock(home.create().lock("mlflow")):
        if home.own_tracking_uri in (home.tracking_uri, home.registry_uri):
            prepare_database(home)
        client = HomeClient(home)
        with default_variables(FIRST_CALL):
            client.search_experiments(max_results=1)
    return client


def all_pages(search: Callable[..., Any]) -> list[Any]:
    """Return every result of one of MLflow's searches, which `search` calls with a `page_token`."""
    page = search(page_token=None)
    found = list(page)
    while page.token:
        page = search(page_token=page.token)
        found += page
    return found


@mlflow_errors()
def experiment_id(client: MlflowClient, home: Home, name: str) -> str:
    """Return the id of the experiment `name`. One that cannot take new runs is renamed, and a new one is made."""
    location = None if home.tracking_uri.startswith("http") else home.artifacts.as_uri()
    with FileLock(home.lock("mlflow")):
        if experiment := client.get_experiment_by_name(name):
            number, is_ours = experiment.experiment_id, experiment.tags.get(HOME_TAG) == home.id
            if experiment.lifecycle_stage != "active":  # it keeps its name, and only an active one can be renamed
                client.restore_experiment(number)
                client.rename_experiment(number, f"{name} (deleted, {number})")
                client.delete_experiment(number)
            elif is_ours and location and experiment.artifact_location != location:
                client.rename_experiment(number, f"{name} (before its home moved, {number})")
            else:
                return number
        return client.create_experiment(name, location, dict([EXPERIMENT_KIND]) | {HOME_TAG: home.id})


def runs_url(address: str, experiment: str, path: str = "") -> str:
    """A page of the MLflow UI at `address`: the experiment's runs, or `path` below them."""
    scheme, _, rest = address.rstrip("/").partition("://")
    host = rest.rpartition("@")[2]  # without any password
    view = "workflowType=machine_learning"  # a new browser opens MLflow's view for language models
    return f"{scheme}://{host}/#/experiments/{experiment}/runs{path}?{view}"


def metric_name(text: str, also_allowed: str = "") -> str:
    """MLflow allows few characters in a name. One that had to be changed gets a digest, so that it stays its own."""
    plain = re.sub(rf"[^\w {also_allowed}-]", "_", text)[:100]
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
        params = [Param(metric_name(key, also_allowed="."), str(value)[:6000]) for key, value in values.items()]
        self.client.log_batch(self.id, params=[param for param in params if param.key not in logged])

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

    @cached_property
    def _city_runs(self) -> dict[str | None, Run]:
        """A city's name is the user's text, so it is matched here and not in a filter."""
        search = partial(self.client.search_runs, [self.run.info.experiment_id], f"tags.`{PARENT_TAG}` = '{self.id}'")
        return {run.data.tags.get("city"): run for run in all_pages(search)}

    def child(self, city: str) -> "TrackedRun":
        """Return the city's nested run."""
        if city not in self._city_runs:
            tags = {PARENT_TAG: self.id, "city": city, HOME_TAG: self.run.data.tags.get(HOME_TAG, "")}
            self._city_runs[city] = self.client.create_run(self.run.info.experiment_id, tags=tags, run_name=city[:250])
            self.client.set_terminated(self._city_runs[city].info.run_id)
        return TrackedRun(self.client, self._city_runs[city])


@contextmanager
def tracked_run(
    home: Home, experiment: str, key: str, name: str, parent: TrackedRun | None = None
) -> Iterator[TrackedRun]:
    """The one run of `key`: a retry, or the same command again, continues it. Two such runs take turns.

    A deleted run is not continued: a new one takes its place.
    """
    client = parent.client if parent else open_client(home)
    experiment = experiment_id(client, home, experiment)
    tags = {KEY_TAG: key, HOME_TAG: home.id} | ({PARENT_TAG: parent.id} if parent else {})
    with FileLock(run_lock(home, key)), mlflow_errors():
        earlier = all_pages(partial(client.search_runs, [experiment], f"tags.`{KEY_TAG}` = '{key}'"))
        earlier = [run for run in earlier if home.uses_own_store or run.data.tags.get(HOME_TAG, home.id) == home.id]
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
        with suppress(MlflowException):  # the first error says more
            run_now = find_run(client, run_id)
            if run_now is None or run_now.info.lifecycle_stage != "active":
                raise ChamlError(f"The MLflow run {run_id} was deleted while it ran. Run again.") from None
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
    return "unknown" if run is None else run.data.tags.get(KIND_TAG, "other")
