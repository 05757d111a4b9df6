"""The home's SQLite files, for the little that MLflow's and Prefect's own interfaces cannot do."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from chaml_core.runtime.errors import ChamlError

PATIENCE_SECONDS = 60


@contextmanager
def opened(path: Path) -> Iterator[sqlite3.Connection]:
    """What the block changes is committed together, at its end."""
    try:
        with closing(sqlite3.connect(path, PATIENCE_SECONDS, isolation_level="IMMEDIATE")) as db, db:
            db.execute("PRAGMA foreign_keys = ON")
            yield db
    except sqlite3.Error as error:
        raise ChamlError(f"{path} cannot be used: {error}. If it is damaged, restore it from a backup.") from None


def columns_of(db: sqlite3.Connection, table: str) -> set[str]:
    """Empty if this version of the schema has no such table."""
    return {name for (name,) in db.execute("SELECT name FROM pragma_table_info(?)", [table])}
