"""Which cache entries each run used, and which runs are under way.

A run claims whatever was used from the reading of its events to its end, by any process. That is never too little,
and needs no word from Dask's workers.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout
from pydantic import BaseModel

from chaml.tasks.home import Home
from chaml_core.storage.cache import Cache
from chaml_core.storage.files import write_text

READING_KINDS = ("events-", "sequences-")


class CacheUse(BaseModel):
    run_id: str
    began: float
    since: float  # when it may first have used the cache
    entries: list[str] | None = None  # unknown until the run ends

    def ended(self, cache: Cache) -> "CacheUse":
        entries = sorted(name for name, used in cache.last_used().items() if used >= self.since)
        return self.model_copy(update={"entries": entries})


def uses_folder(home: Home) -> Path:
    return home.path / "cache-uses"


def use_file(home: Home, run_lock: Path) -> Path:
    return uses_folder(home) / f"{run_lock.stem}.json"


@contextmanager
def recorded_use(home: Home, run_lock: Path, run_id: str) -> Iterator[None]:
    cache, path, now = Cache(home.cache), use_file(home, run_lock), time.time()
    readings = [used for name, used in cache.last_used().items() if name.startswith(READING_KINDS)]
    # From the last record on, if that is earlier, so that nothing goes unclaimed.
    last_record = path.parent.stat().st_mtime if path.parent.exists() else 0
    use = CacheUse(run_id=run_id, began=now, since=min(max(readings, default=now), last_record))
    write_text(path, use.model_dump_json())
    try:
        yield
    finally:
        with suppress(OSError):  # as after a kill, retention completes the record
            write_text(path, use.ended(cache).model_dump_json())


def recorded_uses(home: Home) -> dict[Path, CacheUse]:
    """By their runs' locks, latest first."""
    uses = {}
    for path in uses_folder(home).glob("*.json"):
        with suppress(FileNotFoundError, ValueError):
            uses[home.lock(path.stem)] = CacheUse.model_validate_json(path.read_bytes())
    return dict(sorted(uses.items(), key=lambda item: -item[1].began))


def is_held(lock: Path) -> bool:
    try:
        with FileLock(lock, timeout=0):
            return False
    except Timeout:
        return True


def run_locks(home: Home) -> list[Path]:
    return list((home.path / "locks").glob("run-*.lock"))
