"""Deletes what the home's retention setting does not keep."""

import os
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from filelock import FileLock, Timeout

from chaml.tasks.home.cache_uses import CacheUse, completed_use, recorded_uses, use_file
from chaml.tasks.home.folder import Home
from chaml.tasks.home.limits import Retention
from chaml.tasks.orchestration.flow_runs import trim_prefect
from chaml.tasks.retention.in_mlflow import model_names, trim_mlflow
from chaml.tasks.tracking.runs import find_run, kind_of, open_client
from chaml_core.runtime.errors import ChamlError
from chaml_core.runtime.text import counted
from chaml_core.storage.cache import Cache
from chaml_core.storage.urls import without_secrets

RUNS_CACHED = 3  # of each kind, in each experiment
LONGEST_LOG_BYTES = 2_000_000


def apply_retention(home: Home, name: str) -> str | None:
    """Return a line on what was deleted, and on what failed. Call it once the flow's own MLflow run has ended."""
    try:
        setting = Retention.read(home.path)
        with suppress(Timeout), FileLock(home.lock("retention"), timeout=0):  # or another flow is at it
            return None if setting.is_off else _apply(home, name, setting)
    except (ChamlError, OSError) as error:
        return f"Retention failed: {error}"
    return None


def apply_retention_to_all(home: Home) -> list[str]:
    """Apply it to every model that the home has registered."""
    return list(filter(None, (apply_retention(home, name) for name in model_names(home))))


def _apply(home: Home, name: str, setting: Retention) -> str | None:
    # Each returns how many it deleted, by what they are called.
    steps: dict[str, Callable[[Home, str, Retention], dict[str, int]]] = {
        "MLflow": trim_mlflow,
        "the cache": _trim_cache,
        "Prefect's history": trim_prefect,
        "the home's files": _trim_files,
    }
    deleted, failures = Counter[str](), []
    for what, trim in steps.items():
        try:
            deleted.update(trim(home, name, setting))
        except Exception as error:  # housekeeping must not fail a run that did its work
            cause = without_secrets(str(error)).partition("\n")[0].rstrip(".")
            failures.append(f"Retention failed in {what}, and the next run tries again: {cause}.")
    counts = ", ".join(counted(count, noun) for noun, count in deleted.items() if count)
    return " ".join([f"Retention deleted {counts}.", *failures] if counts else failures) or None


def _trim_cache(home: Home, name: str, setting: Retention) -> dict[str, int]:
    """Keep what the last few runs of each kind used, and whatever the runs under way may be using."""
    cache, busy_since, ended = Cache(home.cache), home.busy_since(), {}
    for lock in recorded_uses(home):
        with suppress(Timeout), FileLock(lock, timeout=0):
            ended[lock] = completed_use(home, lock)
    kept = _worth_keeping(home, ended, setting)
    count, _ = cache.discard(busy_since, {entry for lock in kept for entry in ended[lock].entries or []})
    for lock in ended.keys() - kept:
        with suppress(Timeout), FileLock(lock, timeout=0):
            if completed_use(home, lock) == ended[lock]:  # or it has run again since
                use_file(home, lock).unlink()
    return {"cached result": count}


def _worth_keeping(home: Home, latest_first: dict[Path, CacheUse], setting: Retention) -> set[Path]:
    client, kept = open_client(home), set()
    seen, has_training = Counter[tuple[str | None, str]](), set()
    for lock, use in latest_first.items():
        run = find_run(client, use.run_id)
        group = (run.info.experiment_id if run else None, kind_of(run))
        seen[group] += 1
        if seen[group] <= RUNS_CACHED and use.began > setting.oldest:
            kept.add(lock)
        if run and kind_of(run) == "train" and run.info.status == "FINISHED" and group not in has_training:
            has_training.add(group)  # the latest whole training, however old, and however many have failed since
            kept.add(lock)
    return kept


def _trim_files(home: Home, name: str, setting: Retention) -> dict[str, int]:
    for log in [*home.path.glob("logs/prefect*.log"), *home.path.glob("logs/mlflow.log")]:
        if log.stat().st_size > LONGEST_LOG_BYTES:
            _keep_end(log, LONGEST_LOG_BYTES // 2)
    for lock in home.path.glob("locks/run-*.lock"):
        if not use_file(home, lock).exists():
            with suppress(Timeout, PermissionError), FileLock(lock, timeout=0):  # Windows keeps an open file
                lock.unlink()
    backups = [path for path in home.backups.glob("mlflow-*.db") if path.stat().st_mtime < setting.oldest]
    for backup in backups:
        backup.unlink()
    return {"backup": len(backups)}


def _keep_end(log: Path, size: int) -> None:
    """In place, since a server has the file open to append."""
    with log.open("rb+") as stream:
        stream.seek(-size, os.SEEK_END)
        lines = stream.read().partition(b"\n")[2]
        stream.seek(0)
        stream.write(lines)
        stream.truncate()
