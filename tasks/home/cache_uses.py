"""Which cache entries each run used.

A run claims whatever any process used from its start to its end. That is never too little, and needs no word from
Dask's workers.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pydantic import BaseModel

from chaml.tasks.home.folder import Home
from chaml_core.storage.cache import Cache
from chaml_core.storage.files import write_text


class CacheUse(BaseModel):
    run_id: str
    began: float
    since: float  # when it may first have used the cache
    entries: list[str] | None = None  # unknown until the run ends


def use_file(home: Home, run_lock: Path) -> Path:
    return home.path / "cache-uses" / f"{run_lock.stem}.json"


@contextmanager
def recorded_use(home: Home, run_lock: Path, run_id: str) -> Iterator[None]:
    use = CacheUse(run_id=run_id, began=time.time(), since=home.busy_since())
    write_text(use_file(home, run_lock), use.model_dump_json())
    try:
        yield
    finally:
        with suppress(OSError):  # as after a kill, retention completes the record
            completed_use(home, run_lock)


def completed_use(home: Home, run_lock: Path) -> CacheUse:
    """Add the entries to the record of a run that has ended, unless it has them. The caller holds `run_lock`."""
    use = CacheUse.model_validate_json(use_file(home, run_lock).read_bytes())
    if use.entries is None:
        use.entries = sorted(name for name, used in Cache(home.cache).last_used().items() if used >= use.since)
        write_text(use_file(home, run_lock), use.model_dump_json())
    return use


def recorded_uses(home: Home) -> dict[Path, CacheUse]:
    """By their runs' locks, latest first."""
    uses = {}
    for path in home.path.glob("cache-uses/*.json"):
        with suppress(FileNotFoundError, ValueError):
            uses[home.lock(path.stem)] = CacheUse.model_validate_json(path.read_bytes())
    return dict(sorted(uses.items(), key=lambda item: -item[1].began))
