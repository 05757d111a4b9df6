"""Keeps the home's `mlflow.db` at the schema of the installed MLflow, by MLflow's own commands."""

import logging
import os
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from functools import cache
from importlib.resources import files
from pathlib import Path

from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from mlflow import __version__ as mlflow_version
from sqlalchemy import NullPool, create_engine
from sqlalchemy.exc import DBAPIError

from chaml.tasks.home.folder import QUIET_ENVIRONMENT, Home
from chaml.tasks.home.migration import move_mlflow
from chaml_core.runtime.errors import ChamlError
from chaml_core.storage.files import atomic_file

logger = logging.getLogger(__name__)


def run_mlflow(*arguments: str) -> None:
    command = [sys.executable, "-P", "-m", "mlflow", *arguments]
    done = subprocess.run(command, env=QUIET_ENVIRONMENT | os.environ, capture_output=True, text=True)
    if done.returncode:
        raise ChamlError(f"`mlflow {arguments[0]}` failed, and ended with: {' '.join(done.stderr.split())[-300:]}")


@cache
def known_revisions() -> list[str]:
    """Newest first."""
    scripts = ScriptDirectory(str(files("mlflow.store") / "db_migrations"))
    return [script.revision for script in scripts.walk_revisions()]


def prepare_database(home: Home) -> None:
    """Bring the schema up to date, and the paths too, in case the file was restored from another home."""
    if home.database.exists() and (revision := _revision_of(home)):
        if revision != known_revisions()[0]:
            _upgrade_schema(home, revision)
        move_mlflow(home.path)


def _upgrade_schema(home: Home, revision: str) -> None:
    """SQLite's migrations are not atomic, so a copy is migrated, and then written over the database in one step."""
    if revision not in known_revisions():
        raise ChamlError(f"{home.database} is from a newer MLflow than this one, {mlflow_version}. Upgrade MLflow.")
    backup = home.backups / f"mlflow-{revision}.db"
    with atomic_file(backup) as draft:
        _copy(home.database, draft)
    with tempfile.TemporaryDirectory(prefix="chaml-") as scratch:
        trial = shutil.copyfile(backup, Path(scratch, "mlflow.db"))
        try:
            run_mlflow("db", "upgrade", f"sqlite:///{trial}")
        except ChamlError as error:
            raise ChamlError(f"{home.database} could not be upgraded, and is unchanged. {error}") from None
        _copy(trial, home.database)
    logger.warning("Upgraded %s for MLflow %s. The old one is %s.", home.database, mlflow_version, backup)


def _revision_of(home: Home) -> str | None:
    try:
        with create_engine(home.own_tracking_uri, poolclass=NullPool).connect() as connection:
            return MigrationContext.configure(connection).get_current_revision()
    except DBAPIError as error:
        raise ChamlError(f"{home.database} cannot be used: {error.orig}. Restore it from a backup.") from None


def _copy(source: Path, target: Path) -> None:
    """Unlike a copy of the file, this is sound while other processes have either open."""
    with closing(sqlite3.connect(source)) as reading, closing(sqlite3.connect(target)) as writing:
        reading.backup(writing)
