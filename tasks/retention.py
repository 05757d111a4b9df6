"""Deletes what the home's retention setting does not keep."""

import logging
from collections import Counter
from collections.abc import Callable
from contextlib import suppress

from filelock import FileLock, Timeout

from chaml.tasks.home import Home
from chaml.tasks.retention_cache import trim_cache
from chaml.tasks.retention_files import trim_files
from chaml.tasks.retention_mlflow import trim_mlflow
from chaml.tasks.retention_prefect import trim_prefect
from chaml.tasks.retention_setting import Retention
from chaml_core.runtime.errors import ChamlError
from chaml_core.runtime.text import counted

logger = logging.getLogger(__name__)

# Each returns how many it deleted, by what they are called.
STEPS: dict[str, Callable[[Home, str, Retention], dict[str, int]]] = {
    "MLflow": trim_mlflow,
    "the cache": trim_cache,
    "Prefect's history": trim_prefect,
    "the home's files": trim_files,
}


def apply_retention(home: Home, name: str) -> str | None:
    """A line on what was deleted, and on what failed. Call it once the flow's own MLflow run has ended."""
    try:
        setting = Retention.read(home.path)
        with suppress(Timeout), FileLock(home.lock("retention"), timeout=0):  # or another flow is at it
            return _apply(home, name, setting) if setting else None
    except (ChamlError, OSError) as error:
        return f"Retention failed: {error}"
    return None


def _apply(home: Home, name: str, setting: Retention) -> str | None:
    deleted, failures = Counter[str](), []
    for what, trim in STEPS.items():
        try:
            deleted.update(trim(home, name, setting))
        except Exception as error:  # housekeeping must not fail a run that did its work
            logger.debug("Retention failed in %s.", what, exc_info=True)
            cause = str(error).partition("\n")[0].rstrip(".")
            failures.append(f"Retention failed in {what}, and the next run tries again: {cause}.")
    counts = ", ".join(counted(count, noun) for noun, count in deleted.items() if count)
    return " ".join([f"Retention deleted {counts}.", *failures] if counts else failures) or None
