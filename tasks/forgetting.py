"""Removes users from what a home has stored."""

import math
import secrets
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from chaml.tasks.cache_uses import is_held, run_locks
from chaml.tasks.home import Home
from chaml.tasks.redaction import Redaction
from chaml.tasks.sqlite_files import columns_of, opened
from chaml_core.data.forgotten import ForgottenUsers
from chaml_core.runtime.errors import ChamlError
from chaml_core.storage.cache import Cache
from chaml_core.storage.database import connect, statement
from chaml_core.storage.files import write_text

# The columns of free text. Neither API reaches what is deleted but still stored, and Prefect's changes no log.
MLFLOW_TEXTS = {
    "tags": ["value"],
    "experiment_tags": ["value"],
    "model_versions": ["description"],
    "model_version_tags": ["value"],
    "registered_models": ["description"],
    "registered_model_tags": ["value"],
}
PREFECT_TEXTS = {
    "log": ["message"],
    "artifact": ["data", "description"],
    "artifact_collection": ["data", "description"],
    "flow_run_state": ["message", "data"],
    "task_run_state": ["message", "data"],
    "events": ["resource", "related", "payload"],
    "event_resources": ["resource"],
}
TEXT_FILES = {".json", ".html", ".md", ".txt"}


@dataclass(frozen=True)
class Forgetting:
    users: int
    cached_results: int
    files: int
    records: int
    backups: int


def forget_users(home: Home, user_ids: Sequence[str], say: Callable[[str], object]) -> Forgetting:
    """The list comes first, so the users stay out of later runs even if the rest is cut short. It may be repeated."""
    ids = _as_read(user_ids)
    with FileLock(home.create().lock("forget")):
        known = home.forgotten()
        home.set_forgotten((known if known.salt else ForgottenUsers(salt=secrets.token_hex(16))).including(ids))
    while running := next(filter(is_held, run_locks(home)), None):
        say("Waiting for a run that is under way, since it may yet write of these users.")
        with FileLock(running):
            pass
    with FileLock(home.lock("retention")):
        cached_results, _ = Cache(home.cache).discard(math.inf, wait=True)
        redaction, backups = Redaction(ids), len(list(home.backups.glob("*.db")))
        if home.backups.exists():
            shutil.rmtree(home.backups)
        files = sum(_redact_file(path, redaction) for path in _text_files(home))
        files += sum(_redact_log(path, redaction) for path in (home.path / "logs").glob("*.log"))
        records = _redact_database(home.database, MLFLOW_TEXTS, redaction)
        records += _redact_database(home.prefect_database, PREFECT_TEXTS, redaction)
    return Forgetting(len(ids), cached_results, files, records, backups)


def _as_read(user_ids: Sequence[str]) -> set[str]:
    if not all(one == one.encode(errors="replace").decode() for one in user_ids):
        raise ChamlError("A user id is not valid text. Check the terminal's encoding.")
    with connect() as connection:
        connection.execute(statement("ingest/macros"))
        cleaned = "SELECT read_text_of(id) FROM unnest(?::VARCHAR[]) AS given(id)"
        ids = {one for (one,) in connection.execute(cleaned, [list(user_ids)]).fetchall()}
    if None in ids:
        raise ChamlError("A user id is empty.")
    return ids


def _text_files(home: Home) -> Iterator[Path]:
    """But for those of models, which hold no id and are checked against their digests."""
    for root in (home.path / "reports", home.artifacts):
        for path in root.rglob("*"):
            if path.suffix in TEXT_FILES and not {"model", "models"} & set(path.relative_to(root).parts):
                yield path


def _redact_file(path: Path, redaction: Redaction) -> bool:
    try:
        text = path.read_text(encoding="utf-8")
    except (UnicodeDecodeError, IsADirectoryError):  # not chaml's
        return False
    redacted = redaction.page(text) if path.suffix == ".html" else redaction.text(text)
    if redacted != text:
        write_text(path, redacted)
    return redacted != text


def _redact_log(path: Path, redaction: Redaction) -> bool:
    """In place, since a server has the file open to append."""
    with path.open("rb+") as stream:
        text = stream.read().decode(errors="surrogateescape")
        if (redacted := redaction.text(text)) == text:
            return False
        content = redacted.encode(errors="surrogateescape") + stream.read()
        stream.seek(0)
        stream.write(content)
        stream.truncate()
    return True


def _redact_database(path: Path, texts: Mapping[str, Sequence[str]], redaction: Redaction) -> int:
    if not path.exists():
        return 0
    count = 0
    with opened(path) as db:
        for table, columns in texts.items():
            for column in columns_of(db, table).intersection(columns):
                rows = db.execute(f"SELECT rowid, {column} FROM {table} WHERE typeof({column}) = 'text'")
                changes = [(new, row, old) for row, old in rows if (new := redaction.text(old)) != old]
                with db:
                    db.executemany(f"UPDATE {table} SET {column} = ? WHERE rowid = ? AND {column} = ?", changes)
                count += len(changes)
        # Free pages and the write-ahead log keep old text.
        db.execute("VACUUM")
        is_busy, _, _ = db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
    if is_busy:
        raise ChamlError(f"{path} is too busy to be cleared of old text. Stop `chaml up`, and repeat this command.")
    return count
