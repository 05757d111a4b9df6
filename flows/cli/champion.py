"""Whether a home has a champion, told without creating anything and without importing MLflow, which takes seconds."""

import os
import sqlite3
from contextlib import closing

from chaml.tasks.home import Home


def _is_elsewhere(home: Home) -> bool:
    return (os.environ.get("MLFLOW_REGISTRY_URI") or home.tracking_uri) != home.own_tracking_uri


def has_registry(home: Home) -> bool:
    return (home.path / "mlflow.db").is_file() or (_is_elsewhere(home) and (home.path / "format-version").is_file())


def may_have_champion(home: Home, name: str) -> bool:
    """In doubt it may, and MLflow has to be asked."""
    if not has_registry(home) or _is_elsewhere(home):
        return has_registry(home)
    try:
        with closing(sqlite3.connect(f"{(home.path / 'mlflow.db').as_uri()}?mode=ro", uri=True)) as database:
            query = "SELECT 1 FROM registered_model_aliases WHERE name = ? AND alias = 'champion'"
            return bool(database.execute(query, [name]).fetchall())
    except sqlite3.Error:
        return True
