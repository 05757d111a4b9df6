"""Brings the home's `mlflow.db` to the schema of the installed MLflow."""

import logging
import shutil
from functools import cache
from pathlib import Path

from alembic.script import ScriptDirectory
from mlflow import __version__ as mlflow_version
from mlflow.store.db import utils as migrations
from sqlalchemy import NullPool, create_engine

from chaml.tasks.home import Home
from chaml.tasks.sqlite_files import columns_of, opened
from chaml_core.runtime.errors import ChamlError
from chaml_core.storage.files import atomic_file

logger = logging.getLogger(__name__)


@cache
def known_revisions() -> list[str]:
    """Newest first."""
    scripts = ScriptDirectory.from_config(migrations._get_alembic_config(""))
    return [script.revision for script in scripts.walk_revisions()]


def upgrade_schema(home: Home) -> None:
    """SQLite's migrations are not atomic, so a copy is migrated, and then written over the database in one step."""
    revision = _revision_of(home.database)
    if revision is None or revision == known_revisions()[0]:
        return
    if revision not in known_revisions():
        raise ChamlError(f"{home.database} is from a newer MLflow than this one, {mlflow_version}. Upgrade MLflow.")
    backup = home.backups / f"mlflow-{revision}.db"
    with atomic_file(backup) as draft:
        _copy(home.database, draft)
    trial = home.backups / "mlflow-upgrading.db"
    try:
        trial.with_name(f"{trial.name}-journal").unlink(missing_ok=True)  # of a killed upgrade
        shutil.copyfile(backup, trial)
        try:
            migrations._upgrade_db(create_engine(f"sqlite:///{trial}", poolclass=NullPool))
        except Exception as error:
            cause = str(error).partition("\n")[0]
            raise ChamlError(
                f"{home.database} could not be upgraded for MLflow {mlflow_version}, and is unchanged: {cause}"
            ) from None
        _copy(trial, home.database)
    finally:
        trial.unlink(missing_ok=True)
    logger.warning("Upgraded %s for MLflow %s. The old one is %s.", home.database, mlflow_version, backup)


def _revision_of(database: Path) -> str | None:
    if not database.exists():
        return None
    with opened(database) as db:
        rows = db.execute("SELECT * FROM alembic_version").fetchall() if columns_of(db, "alembic_version") else []
    return rows[0][0] if rows else None


def _copy(source: Path, target: Path) -> None:
    """Unlike a copy of the file, this is sound while other processes have either open."""
    with opened(source) as reading, opened(target) as writing:
        reading.backup(writing)
