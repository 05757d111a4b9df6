"""Retention of a model's versions, and of its training and refresh runs.

Everything in the home's own store is the home's. On a server, only what has its id as a tag is.
"""

import shutil
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import TypeVar
from uuid import uuid4

from filelock import FileLock, Timeout
from mlflow import MlflowClient
from mlflow.entities import Run, ViewType
from mlflow.entities.model_registry import ModelVersion
from mlflow.exceptions import MlflowException

from chaml.tasks.home.cache_uses import recorded_uses
from chaml.tasks.home.folder import HOME_TAG, Home, is_held
from chaml.tasks.home.limits import Retention
from chaml.tasks.models import registry
from chaml.tasks.models.champions import earlier_champions, have_same_weights, rollback_target
from chaml.tasks.models.folders import WEIGHTS_TAG, sweep_model_folders
from chaml.tasks.models.served_versions import is_served
from chaml.tasks.tracking.runs import KEY_TAG, KIND_TAG, PARENT_TAG, all_pages, find_run, kind_of, open_client, run_lock
from chaml.tasks.tracking.store import run_mlflow

Item = TypeVar("Item")

KEEP_TAG = "chaml.keep"  # a user's mark on a run or a version
REGISTRY_PATIENCE_SECONDS = 5
MOST_RUNS_AT_ONCE = 900  # a command line has a limited length; the next time takes the rest


def model_names(home: Home) -> list[str]:
    """Return the names under which the home has registered versions."""
    if home.uses_own_store and not home.database.exists():
        return []
    versions = all_pages(open_client(home).search_model_versions)
    return sorted({one.name for one in versions if WEIGHTS_TAG in one.tags and _is_ours(home, one.tags)})


def _is_ours(home: Home, tags: Mapping[str, str]) -> bool:
    return home.uses_own_store or tags.get(HOME_TAG) == home.id


def trim_mlflow(home: Home, name: str, setting: Retention) -> dict[str, int]:
    if not (home.uses_own_store or setting.on_server):
        return {}
    client = open_client(home)
    runs = _trainings_and_refreshes(client, home, name)
    deleted = {"version": _trim_versions(client, home, name, setting, runs)}
    repeated = {use.run_id: use.began for use in recorded_uses(home).values()}
    dated = [
        (run, kind_of(run), max(run.info.start_time / 1000, repeated.get(run_id, 0))) for run_id, run in runs.items()
    ]
    deleted["MLflow run"] = _delete_runs(client, home, _expired(dated, setting))
    if home.uses_own_store:
        sweep_model_folders(client, home)
        _sweep_reports(client, home)
    return deleted


def _trainings_and_refreshes(client: MlflowClient, home: Home, name: str) -> dict[str, Run]:
    found = filter(None, map(client.get_experiment_by_name, [name, f"{name}-refresh"]))
    is_top = f"tags.`{KEY_TAG}` IS NOT NULL AND tags.`{PARENT_TAG}` IS NULL"
    runs = _search(client, home, [experiment.experiment_id for experiment in found], is_top)
    return {
        run.info.run_id: run for run in runs if kind_of(run) in ("train", "refresh") and _is_ours(home, run.data.tags)
    }


def _search(client: MlflowClient, home: Home, experiments: list[str], condition: str) -> list[Run]:
    """On a server, what is deleted already is for its `mlflow gc`."""
    view = ViewType.ALL if home.uses_own_store else ViewType.ACTIVE_ONLY
    return all_pages(partial(client.search_runs, experiments, condition, view)) if experiments else []


def _expired(dated: Iterable[tuple[Item, str, float]], setting: Retention) -> list[Item]:
    """Of items with their kinds and times. The latest of each kind stays, however old."""
    seen, expired = Counter[str](), []
    for item, kind, when in sorted(dated, key=lambda row: -row[2]):
        seen[kind] += 1
        if seen[kind] > setting.count(kind) or (seen[kind] > 1 and when < setting.oldest):
            expired.append(item)
    return expired


def _trim_versions(client: MlflowClient, home: Home, name: str, setting: Retention, runs: dict[str, Run]) -> int:
    versions = [one for one in registry.versions_of(client, name) if _is_ours(home, one.tags)]
    ours = [one for one in versions if WEIGHTS_TAG in one.tags or one.run_id in runs]
    kinds = (one.tags.get(KIND_TAG) or kind_of(runs.get(one.run_id or "")) for one in ours)  # its run may be deleted
    dated = [(one, kind, one.creation_timestamp / 1000) for one, kind in zip(ours, kinds, strict=True)]
    expired = [one for one in _expired(dated, setting) if not _run_needs(home, runs.get(one.run_id or ""))]
    if not expired:
        return 0
    with suppress(Timeout), FileLock(home.lock("registry"), timeout=REGISTRY_PATIENCE_SECONDS):  # a gate can be long
        needed = _needed_versions(client, name)
        expired = [one for one in expired if int(one.version) not in needed]
        for version in expired:
            client.delete_model_version(name, version.version)
            if registry.LOGGED_MODEL_TAG in version.tags:
                _delete_logged_model(client, home, version)
        return len(expired)
    return 0


def _run_needs(home: Home, run: Run | None) -> bool:
    return run is not None and (KEEP_TAG in run.data.tags or is_held(run_lock(home, run.data.tags[KEY_TAG])))


def _needed_versions(client: MlflowClient, name: str) -> set[int]:
    versions, champion = registry.versions_of(client, name), registry.champion_of(client, name)
    earlier = earlier_champions(versions, champion)
    needed = [one for one in versions if KEEP_TAG in one.tags or one.current_stage in ("Staging", "Production")]
    needed += [one for one in versions if is_served(one.tags)]
    needed += filter(None, [rollback_target(client, earlier, champion, weights) for weights in (False, True)])
    if last := champion or next(iter(earlier), None):
        # Also when they do not load, since that may pass.
        needed += earlier[:1] + [one for one in earlier if not have_same_weights(one, last)][:1]
        needed += [one for one in versions if have_same_weights(one, last)][-1:]  # where its weights were trained
    return {int(one.version) for one in needed} | set(map(int, client.get_registered_model(name).aliases.values()))


def _delete_logged_model(client: MlflowClient, home: Home, version: ModelVersion) -> None:
    """A version that was copied to another name has the same files, and the same tag."""
    model_id = version.tags[registry.LOGGED_MODEL_TAG]
    with suppress(MlflowException):  # somebody has deleted it already
        if not client.search_model_versions(f"tags.`{registry.LOGGED_MODEL_TAG}` = '{model_id}'"):
            client.delete_logged_model(model_id)
            for folder in home.artifacts.glob("models/m-*"):  # where it is with a database as the tracking URI
                if folder.name == model_id:
                    shutil.rmtree(folder)


def _delete_runs(client: MlflowClient, home: Home, expired: Sequence[Run]) -> int:
    """Delete those that nothing needs, with their nested runs and their reports. Returns how many they were."""
    count, deleted = 0, []
    for run in expired:
        run_id = run.info.run_id
        with suppress(Timeout), FileLock(run_lock(home, run.data.tags[KEY_TAG]), timeout=0):
            if KEEP_TAG in run.data.tags or client.search_model_versions(f"run_id = '{run_id}'", max_results=1):
                continue
            for one in [*_search(client, home, [run.info.experiment_id], f"tags.`{PARENT_TAG}` = '{run_id}'"), run]:
                client.delete_run(one.info.run_id)
                deleted.append(one.info.run_id)
            (home.path / "reports" / f"{run_id}.html").unlink(missing_ok=True)
            count += 1
    if deleted and home.uses_own_store:
        _collect_garbage(client, home, deleted)
    return count


def _collect_garbage(client: MlflowClient, home: Home, run_ids: list[str]) -> None:
    """Delete these runs for good.

    Unless `mlflow gc` is given some experiments and logged models too, it takes all those that the user has deleted
    and may yet restore. So it is given an empty one of each.
    """
    experiment = client.create_experiment(f"chaml-gc-{uuid4().hex}", home.artifacts.as_uri())
    model = client.create_logged_model(experiment).model_id
    client.delete_logged_model(model)
    client.delete_experiment(experiment)
    stores = ["--backend-store-uri", home.own_tracking_uri, "--tracking-uri", home.own_tracking_uri]
    runs = ",".join(run_ids[:MOST_RUNS_AT_ONCE])
    run_mlflow("gc", *stores, "--run-ids", runs, "--experiment-ids", experiment, "--logged-model-ids", model)


def _sweep_reports(client: MlflowClient, home: Home) -> None:
    """`mlflow gc` leaves a run's empty folder. A report without such a folder may be of a run on a server."""
    for folder in home.artifacts.glob("[0-9a-f]" * 32):
        if not any(folder.iterdir()) and find_run(client, folder.name) is None:
            (home.path / "reports" / f"{folder.name}.html").unlink(missing_ok=True)
            folder.rmdir()
