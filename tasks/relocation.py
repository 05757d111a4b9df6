"""Makes a copied, moved or restored home stand alone: MLflow and Prefect record absolute paths."""

import json
import re
import sqlite3
from typing import Any

from chaml.tasks.home import Home
from chaml.tasks.sqlite_files import columns_of, opened
from chaml_core.storage.files import write_text

EXPERIMENT_KIND = ("mlflow.experimentKind", "custom_model_development")  # a tag of every experiment that chaml makes
MLFLOW_URIS = {
    "experiments": ["artifact_location"],
    "runs": ["artifact_uri"],
    "logged_models": ["artifact_location"],
    "model_versions": ["source", "storage_location"],
}
PREFECT_JSON = {
    "deployment": ["parameters", "infra_overrides"],
    "deployment_schedule": ["parameters"],
    "flow_run": ["parameters", "job_variables"],
}


def adopt_paths(home: Home) -> None:
    """Looks at nothing outside the home. The caller holds its lock `mlflow`."""
    if home.database.exists():
        with opened(home.database) as db:
            for former in _former_uris(db, home):
                _move_mlflow(db, former, home.path.as_uri())
    record = home.path / "location"
    recorded = json.loads(record.read_bytes()) if record.exists() else None
    if recorded == str(home.path):
        return
    if home.prefect_database.exists():
        with opened(home.prefect_database) as db:
            for former in {recorded} if recorded else _deployed_homes(db) - {str(home.path)}:
                _move_prefect(db, former, str(home.path))
    write_text(record, json.dumps(str(home.path)))


def _former_uris(db: sqlite3.Connection, home: Home) -> set[str]:
    """Read from the database itself, which may come from another backup than the files beside it."""
    if not (columns_of(db, "experiment_tags") and columns_of(db, "model_versions")):
        return set()
    found, here = set(), home.path.as_uri()
    for experiment, location in db.execute("SELECT experiment_id, artifact_location FROM experiments").fetchall():
        match = re.fullmatch(r"(file:.*)/artifacts", location or "")
        if match and match[1] != here and _is_kept_in_home(db, home, experiment):
            found.add(match[1])
    elsewhere = "SELECT source FROM model_versions WHERE source LIKE 'file:%' AND instr(source, ?) != 1"
    for (source,) in db.execute(elsewhere, [f"{here}/models/"]).fetchall():
        if (match := re.fullmatch(r"(.*)/models/([0-9a-f]{32})", source)) and (home.models / match[2]).exists():
            found.add(match[1])
    return found


def _is_kept_in_home(db: sqlite3.Connection, home: Home, experiment: int) -> bool:
    """Somebody may have given an experiment a folder of their own."""
    tagged = "SELECT 1 FROM experiment_tags WHERE experiment_id = ? AND key = ? AND value = ?"
    runs = db.execute("SELECT run_uuid FROM runs WHERE experiment_id = ?", [experiment]).fetchall()
    is_tagged = bool(db.execute(tagged, [experiment, *EXPERIMENT_KIND]).fetchall())
    return is_tagged or any((home.artifacts / run).exists() for (run,) in runs)


def _move_mlflow(db: sqlite3.Connection, old: str, new: str) -> None:
    for table, columns in MLFLOW_URIS.items():
        for column in columns_of(db, table).intersection(columns):
            db.execute(
                f"UPDATE {table} SET {column} = :new || substr({column}, length(:old) + 1) "
                f"WHERE instr({column} || '/', :old || '/artifacts/') = 1 OR instr({column}, :old || '/models/') = 1",
                {"old": old, "new": new},
            )


def _deployed_homes(db: sqlite3.Connection) -> set[str]:
    if "entrypoint" not in columns_of(db, "deployment"):  # a new server may still be creating its tables
        return set()
    homes = "SELECT json_extract(parameters, '$.home') FROM deployment WHERE entrypoint LIKE 'chaml.flows.%'"
    return {path for (path,) in db.execute(homes) if path}


def _move_prefect(db: sqlite3.Connection, old: str, new: str) -> None:
    """Past runs too, since Retry and Copy use their parameters."""
    for table, columns in PREFECT_JSON.items():
        for column in columns_of(db, table).intersection(columns):
            for row, text in db.execute(f"SELECT id, {column} FROM {table} WHERE {column} IS NOT NULL").fetchall():
                values = json.loads(text)
                if (moved := _moved(values, old, new)) != values:
                    db.execute(f"UPDATE {table} SET {column} = ? WHERE id = ?", [json.dumps(moved), row])


def _moved(value: Any, old: str, new: str) -> Any:
    if isinstance(value, dict):
        return {key: _moved(item, old, new) for key, item in value.items()}
    if isinstance(value, list):
        return [_moved(item, old, new) for item in value]
    if isinstance(value, str) and f"{value}/".startswith(f"{old}/"):
        return new + value.removeprefix(old)
    return value
