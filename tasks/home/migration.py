"""Brings a home that an earlier chaml wrote to today's format, and a moved or copied home to its new path.

Neither MLflow nor Prefect has a call that changes a recorded path or an old log line. So this module, and no other,
uses SQL on their databases. Every step may be repeated, and the caller writes the new format's number last, so a
migration that is cut short is finished by the next command.
"""

import base64
import json
import math
import re
import shutil
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

from chaml.tasks.home.limits import KEEP_EVERYTHING, RETENTION_FILE
from chaml_core.runtime.errors import ChamlError
from chaml_core.storage.files import write_text

MLFLOW, PREFECT = "mlflow.db", "prefect/prefect.db"
PATIENCE_SECONDS = 60
MLFLOW_URIS = [
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("logged_models", "artifact_location"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
]
PREFECT_PATHS = [  # within JSON. Past runs too, since Retry and Copy use their parameters.
    ("deployment", "parameters"),
    ("deployment", "infra_overrides"),
    ("deployment_schedule", "parameters"),
    ("flow_run", "parameters"),
    ("flow_run", "job_variables"),
]
# chaml gives this tag to each experiment that it makes. Another experiment may have a folder of its own.
EXPERIMENT_RUNS = """
    SELECT artifact_location, run_uuid,
        experiment_id IN (SELECT experiment_id FROM experiment_tags WHERE value = 'custom_model_development')
    FROM experiments LEFT JOIN runs USING (experiment_id)
"""
DEPLOYED_HOMES = "SELECT json_extract(parameters, '$.home') FROM deployment WHERE entrypoint LIKE 'chaml.flows.%'"
# A deployment holds every setting, so the earlier default would go on letting a quarter of a file be unreadable.
OLD_BAD_SHARE = """
    UPDATE deployment SET parameters = json_remove(parameters, '$.config.reading.max_bad_share')
    WHERE entrypoint LIKE 'chaml.flows.%' AND json_extract(parameters, '$.config.reading.max_bad_share') = 0.25
"""

# Where formats 1 and 2 name a user or quote a row, and what is left of it. Its quotes may be escaped for HTML.
_QUOTED = r"""(?:['"]|&\#39;|&\#34;).*?"""
_CUT_OFF = "$(?<=.{5000})"  # the length at which the description of a run ends
OLD_WORDINGS = {
    rf"User {_QUOTED}(?= has \d+% of the city: |{_CUT_OFF})": "A user",
    rf"If it is no person: \\?`chaml forget .*?(`\.|{_CUT_OFF})": "If it is no person, forget it.",
    rf"Ids such as {_QUOTED}(?= look rounded by a spreadsheet)": "Some ids",
    rf"Ids are text: {_QUOTED}(?= in other files\.)": "Ids are text: 7.0 does not match 7",
    rf"(?<=cells that do not match the columns) \({_QUOTED}\)(?=\. Keep empty cells)": "",
    rf"(?<=\d: ){_QUOTED}(?= is one column\. Separate)": "the line",
    rf"(?<=\d: )request {_QUOTED}(?= has )": "the request",
}
OLD_TRAIL = r"<h2>One request in .*?(?=<h2>)"  # a training report's map of one real user's visits
OLD_TAGS = [
    """INSERT OR IGNORE INTO tags (key, value, run_uuid)
       SELECT 'chaml.kind', 'train', run_uuid FROM params
       WHERE key = 'data_digest' AND run_uuid NOT IN (SELECT run_uuid FROM params WHERE key = 'study')""",
    """INSERT OR IGNORE INTO model_version_tags (key, value, name, version)
       SELECT 'chaml.champion_at', creation_time * 1000, name, version
       FROM model_versions JOIN model_version_tags AS gate USING (name, version)
       WHERE gate.key = 'gate' AND gate.value != 'rolled back' AND (gate.value = 'promoted' OR version IN
           (SELECT value FROM model_version_tags WHERE key = 'chaml.replaced' AND name = gate.name))""",
    """INSERT OR IGNORE INTO registered_model_tags (key, value, name)
       SELECT 'chaml.rolled_back.' || weights.value, version, name
       FROM model_version_tags AS weights JOIN model_version_tags AS gate USING (name, version)
       WHERE weights.key = 'chaml.weights' AND gate.key = 'gate' AND gate.value = 'rolled back'
           AND (name, version) IN (SELECT name, version FROM separated)""",
]


def is_released_home(folder: Path) -> bool:
    """Formats 1 and 2 have no marker. A file named format-version is not enough: a release wrote one of these too."""
    signs = (folder / name for name in ("locks", "retention.json", PREFECT))
    has_runs = (folder / MLFLOW).is_file() and (folder / "artifacts").is_dir()
    return (folder / "format-version").is_file() and (has_runs or any(sign.exists() for sign in signs))


def migrate(home: Path) -> None:
    """From format 1 or 2, which differ only in that the second may have forgotten users."""
    from chaml_core.storage.cache import Cache  # `chaml --help` does without pydantic

    location = home / "location"
    move(home, json.loads(location.read_bytes()) if location.exists() else None)
    for database in _existing(home / MLFLOW):
        with _transaction(database) as db:
            _separate_versions_from_runs(db, home)
            for statement in OLD_TAGS:
                db.execute(statement)
    for database in _existing(home / PREFECT):
        with _transaction(database) as db:
            db.execute(OLD_BAD_SHARE)
    _remove_ids_and_trails(home)
    Cache(home / "cache").discard(math.inf)  # it holds trails too, and no other release's results are ever reused
    if not (home / RETENTION_FILE).exists():
        KEEP_EVERYTHING.write(home)
    location.unlink(missing_ok=True)


def _separate_versions_from_runs(db: sqlite3.Connection, home: Path) -> None:
    """The first release registered the files of the run itself, which `mlflow gc` deletes with the run."""
    db.execute("CREATE TEMPORARY TABLE separated (name, version INTEGER)")
    versions = "SELECT name, version, storage_location FROM model_versions WHERE current_stage != 'Deleted_Internal'"
    in_run = re.escape(home.as_uri()) + "/artifacts/([0-9a-f]{32})/artifacts/model"
    for name, version, old in db.execute(versions).fetchall():
        if not (run := re.fullmatch(in_run, old or "")):
            continue
        source, folder = home / "artifacts" / run[1] / "artifacts/model", home / "models" / run[1]
        try:
            weights = json.loads((source / "artifacts/model/model.json").read_bytes())["files"]["weights.safetensors"]
        except (FileNotFoundError, ValueError, KeyError):
            continue  # lost already, or not chaml's
        shutil.copytree(source, folder, dirs_exist_ok=True)
        values = {"name": name, "version": version, "old": old, "new": folder.as_uri(), "weights": weights}
        for statement in (
            "UPDATE model_versions SET storage_location = :new, source = replace(source, :old, :new) "
            "WHERE name = :name AND version = :version",
            "INSERT OR IGNORE INTO model_version_tags (key, value, name, version) "
            "VALUES ('chaml.weights', :weights, :name, :version)",
            "INSERT INTO separated VALUES (:name, :version)",
        ):
            db.execute(statement, values)


def _remove_ids_and_trails(home: Path) -> None:
    """Models are left alone: they hold no id, and their files are checked against digests."""
    for log in home.glob("logs/prefect*.log"):
        with log.open("r+", encoding="utf-8", errors="surrogateescape") as stream:  # in place: a server may append
            lines = list(map(_without_ids, stream))
            stream.seek(0)
            stream.writelines(lines)
            stream.truncate()
    for path in [*home.glob("reports/**/*"), *home.glob("artifacts/*/artifacts/*")]:
        if path.suffix in (".html", ".json", ".md") and path.is_file():
            text = path.read_text(encoding="utf-8", errors="replace")
            cleaned = _without_ids(text) if path.suffix == ".json" else _page_without_ids(text)
            if cleaned != text:
                write_text(path, cleaned)
    for result in home.glob("prefect/storage/" + "[0-9a-f]" * 32):  # a worker pickles the error of a run that failed
        with suppress(ValueError):
            if b"chaml_core." in base64.b64decode(result.read_bytes()):
                result.unlink()
    for database in _existing(home / MLFLOW, home / PREFECT, *home.glob("backups/mlflow-*.db")):
        _remove_ids_from_database(database)


def _remove_ids_from_database(path: Path) -> None:
    with _transaction(path) as db:
        # Every column, so that one which a later MLflow or Prefect has renamed or added is not missed.
        every = "SELECT t.name, c.name FROM sqlite_master AS t, pragma_table_info(t.name) AS c WHERE t.type = 'table'"
        for table, column in db.execute(every).fetchall():
            _rewrite(db, table, column, _without_ids)
        db.commit()
        db.execute("VACUUM")  # free pages and the write-ahead log keep the old text
        is_busy, _, _ = db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
    if is_busy:
        raise ChamlError(f"{path} cannot be upgraded while it is in use. Stop `chaml up`, and repeat this command.")


def _page_without_ids(page: str) -> str:
    return "\n".join(map(_without_ids, re.sub(OLD_TRAIL, "", page, flags=re.DOTALL).split("\n")))


def _without_ids(text: str) -> str:
    """Plain text, Markdown or JSON. If it names nobody, it comes back as it is."""
    if text.startswith(("{", "[", '"')):
        with suppress(ValueError):
            return _in_json(text, _without_ids)
    for wording, rest in OLD_WORDINGS.items():
        text = re.sub(wording, rest, text, flags=re.DOTALL)
    return text


def move(home: Path, former: str | None) -> None:
    """Point the paths that MLflow and Prefect recorded into `home`. Nothing outside it is read or written."""
    move_mlflow(home)
    for database in _existing(home / PREFECT):
        with _transaction(database) as db:
            for old in {former} if former else {path for (path,) in db.execute(DEPLOYED_HOMES) if path}:
                for table, column in PREFECT_PATHS:
                    _rewrite(db, table, column, partial(_in_json, change=partial(_moved, old, str(home))))


def move_mlflow(home: Path) -> None:
    for database in _existing(home / MLFLOW):
        with _transaction(database) as db:
            for old, folder in product(_former_uris(db, home), ["artifacts", "models"]):
                for table, column in MLFLOW_URIS:
                    _rewrite(db, table, column, partial(_moved, f"{old}/{folder}", (home / folder).as_uri()))


def _former_uris(db: sqlite3.Connection, home: Path) -> set[str]:
    """Read from the database itself, which may come from another backup than the files beside it."""
    found = set()
    for location, run, is_tagged in db.execute(EXPERIMENT_RUNS).fetchall():
        match = re.fullmatch(r"(file:.*)/artifacts", location or "")
        if match and (is_tagged or (run and (home / "artifacts" / run).exists())):
            found.add(match[1])
    for (source,) in db.execute("SELECT source FROM model_versions").fetchall():
        if (match := re.fullmatch(r"(file:.*)/(models/[0-9a-f]{32})", source or "")) and (home / match[2]).exists():
            found.add(match[1])
    return found - {home.as_uri()}


def _moved(old: str, new: str, path: str) -> str:
    is_moved_already = new.startswith(f"{old}/") and f"{path}/".startswith(f"{new}/")
    return new + path.removeprefix(old) if f"{path}/".startswith(f"{old}/") and not is_moved_already else path


def _in_json(text: str, change: Callable[[str], str]) -> str:
    """Apply `change` to each string. The list of heavy users, which is all ids, is emptied on the way."""

    def changed(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: [] if key == "heavy_users" else changed(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(changed, value))
        return change(value) if isinstance(value, str) else value

    old = json.loads(text)
    new = changed(old)
    return text if new == old else json.dumps(new, indent=1 if "\n" in text.strip() else None)


def _rewrite(db: sqlite3.Connection, table: str, column: str, change: Callable[[str], str]) -> None:
    rows = db.execute(f"SELECT rowid, [{column}] FROM [{table}] WHERE typeof([{column}]) = 'text'")
    changes = [(new, row) for row, old in rows if (new := change(old)) != old]
    db.executemany(f"UPDATE [{table}] SET [{column}] = ? WHERE rowid = ?", changes)


@contextmanager
def _transaction(path: Path) -> Iterator[sqlite3.Connection]:
    """What the block changes is committed together, at its end. A table or column that is missing stops it."""
    try:
        with closing(sqlite3.connect(path, PATIENCE_SECONDS, isolation_level="IMMEDIATE")) as db, db:
            yield db
    except sqlite3.Error as error:
        raise ChamlError(
            f"{path} is damaged, in use, or has a schema that this chaml does not know: {error}. "
            "Stop `chaml up`, upgrade chaml, or restore the file from a backup."
        ) from None


def _existing(*databases: Path) -> list[Path]:
    return [path for path in databases if path.is_file() and path.stat().st_size]
