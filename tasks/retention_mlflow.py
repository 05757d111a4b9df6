"""Retention of a model's versions, and of its training and refresh runs."""

import shutil
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import TypeVar

from filelock import FileLock, Timeout
from mlflow import MlflowClient
from mlflow.entities import Run, ViewType
from mlflow.entities.model_registry import ModelVersion
from mlflow.exceptions import MlflowException

from chaml.tasks import registry
from chaml.tasks.cache_uses import is_held, recorded_uses
from chaml.tasks.champions import earlier_champions, have_same_weights, rollback_target
from chaml.tasks.home import Home
from chaml.tasks.model_folders import WEIGHTS_TAG, sweep_model_folders
from chaml.tasks.retention_setting import Retention
from chaml.tasks.sqlite_files import opened
from chaml.tasks.tracking import KEY_TAG, KIND_TAG, PARENT_TAG, kind_of, open_client, run_lock

Item = TypeVar("Item")

KEEP_TAG = "chaml.keep"  # a user's mark on a run or a version
REGISTRY_PATIENCE_SECONDS = 5
# What MLflow leaves of deleted things. The highest version stays, since the next number is counted from it.
LEFTOVER_ROWS = [
    """DELETE FROM model_version_tags WHERE (name, version) IN
       (SELECT name, version FROM model_versions WHERE current_stage = 'Deleted_Internal')""",
    """DELETE FROM model_versions AS gone WHERE current_stage = 'Deleted_Internal'
       AND version < (SELECT max(version) FROM model_versions WHERE name = gone.name)""",
    "DELETE FROM inputs WHERE destination_type = 'RUN' AND destination_id NOT IN (SELECT run_uuid FROM runs)",
    "DELETE FROM input_tags WHERE input_uuid NOT IN (SELECT input_uuid FROM inputs)",
    "DELETE FROM datasets WHERE dataset_uuid NOT IN (SELECT source_id FROM inputs)",
]
ORPHANED_CITY_RUNS = f"""
    SELECT run_uuid FROM tags WHERE key = '{PARENT_TAG}' AND value NOT IN (SELECT run_uuid FROM runs)
    AND run_uuid IN (SELECT run_uuid FROM tags WHERE key = 'city')
    AND run_uuid IN (SELECT run_uuid FROM runs JOIN experiments USING (experiment_id) WHERE experiments.name = ?)
"""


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
    deleted["MLflow run"] = sum(_delete_unless_needed(client, home, run) for run in _expired(dated, setting))
    if home.uses_own_store:
        _sweep(client, home, name)
    return deleted


def _trainings_and_refreshes(client: MlflowClient, home: Home, name: str) -> dict[str, Run]:
    found = filter(None, map(client.get_experiment_by_name, [name, f"{name}-refresh"]))
    is_top = f"tags.`{KEY_TAG}` IS NOT NULL AND tags.`{PARENT_TAG}` IS NULL"
    runs = _search(client, home, [experiment.experiment_id for experiment in found], is_top)
    return {run.info.run_id: run for run in runs if kind_of(run) in ("train", "refresh")}


def _search(client: MlflowClient, home: Home, experiments: list[str], condition: str) -> list[Run]:
    """On a server, what is deleted already is for its `mlflow gc`."""
    view = ViewType.ALL if home.uses_own_store else ViewType.ACTIVE_ONLY
    runs: list[Run] = []
    token = None
    while experiments:
        page = client.search_runs(experiments, condition, view, page_token=token)
        runs += page
        if not (token := page.token):
            break
    return runs


def _expired(dated: Iterable[tuple[Item, str, float]], setting: Retention) -> list[Item]:
    """Of items with their kinds and times. The latest of each kind stays, however old."""
    seen, expired = Counter[str](), []
    for item, kind, when in sorted(dated, key=lambda row: -row[2]):
        seen[kind] += 1
        if seen[kind] > setting.count(kind) or (seen[kind] > 1 and when < setting.oldest):
            expired.append(item)
    return expired


def _trim_versions(client: MlflowClient, home: Home, name: str, setting: Retention, runs: dict[str, Run]) -> int:
    ours = [one for one in registry.versions_of(client, name) if WEIGHTS_TAG in one.tags or one.run_id in runs]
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
                _delete_logged_model(client, version)
        return len(expired)
    return 0


def _run_needs(home: Home, run: Run | None) -> bool:
    return run is not None and (KEEP_TAG in run.data.tags or is_held(run_lock(home, run.data.tags[KEY_TAG])))


def _needed_versions(client: MlflowClient, name: str) -> set[int]:
    versions, champion = registry.versions_of(client, name), registry.champion_of(client, name)
    earlier = earlier_champions(versions, champion)
    needed = [one for one in versions if KEEP_TAG in one.tags or one.current_stage in ("Staging", "Production")]
    needed += filter(None, [rollback_target(client, earlier, champion, weights) for weights in (False, True)])
    if last := champion or next(iter(earlier), None):
        # Also when they do not load, since that may pass.
        needed += earlier[:1] + [one for one in earlier if not have_same_weights(one, last)][:1]
        needed += [one for one in versions if have_same_weights(one, last)][-1:]  # where its weights were trained
    return {int(one.version) for one in needed} | set(map(int, client.get_registered_model(name).aliases.values()))


def _delete_logged_model(client: MlflowClient, version: ModelVersion) -> None:
    """A version that was copied to another name has the same files, and the same tag."""
    model_id = version.tags[registry.LOGGED_MODEL_TAG]
    with suppress(MlflowException):  # somebody has deleted it already
        if not client.search_model_versions(f"tags.`{registry.LOGGED_MODEL_TAG}` = '{model_id}'"):
            client.delete_logged_model(model_id)


def _delete_unless_needed(client: MlflowClient, home: Home, run: Run) -> bool:
    run_id = run.info.run_id
    with suppress(Timeout), FileLock(run_lock(home, run.data.tags[KEY_TAG]), timeout=0):
        if KEEP_TAG in run.data.tags or client.search_model_versions(f"run_id = '{run_id}'", max_results=1):
            return False
        nested = _search(client, home, [run.info.experiment_id], f"tags.`{PARENT_TAG}` = '{run_id}'")
        _delete_runs(client, home, [one.info.run_id for one in [*nested, run]])
        return True
    return False


def _delete_runs(client: MlflowClient, home: Home, run_ids: Sequence[str]) -> None:
    for run_id in run_ids:
        (home.path / "reports" / f"{run_id}.html").unlink(missing_ok=True)
        if home.uses_own_store:
            # As `mlflow gc` does, which would also take whatever the user has deleted and may yet restore.
            shutil.rmtree(home.artifacts / run_id, ignore_errors=True)
            client._tracking_client.store._hard_delete_run(run_id)
        else:
            client.delete_run(run_id)


def _sweep(client: MlflowClient, home: Home, name: str) -> None:
    """What is left after a deletion, here or by the user."""
    with opened(home.database) as db:
        orphans = [run_id for (run_id,) in db.execute(ORPHANED_CITY_RUNS, [name])]
    _delete_runs(client, home, orphans)
    sweep_model_folders(home)
    reports = list((home.path / "reports").glob("[0-9a-f]" * 32 + ".html"))  # before the runs, so that none is newer
    with opened(home.database) as db:
        runs = {run_id for (run_id,) in db.execute("SELECT run_uuid FROM runs")}
        for statement in LEFTOVER_ROWS:
            db.execute(statement)
    for report in reports:
        # `mlflow gc` leaves the run's empty folder. A report without one may be of a run on a server.
        if report.stem not in runs and (home.artifacts / report.stem).is_dir():
            report.unlink(missing_ok=True)
            with suppress(OSError):
                (home.artifacts / report.stem).rmdir()
