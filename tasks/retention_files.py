"""Retention of logs, locks and the backups of upgrades."""

import os
from contextlib import suppress
from pathlib import Path

from filelock import FileLock, Timeout

from chaml.tasks.cache_uses import run_locks, use_file
from chaml.tasks.home import Home
from chaml.tasks.retention_setting import Retention

LONGEST_LOG_BYTES = 2_000_000


def trim_files(home: Home, name: str, setting: Retention) -> dict[str, int]:
    for log in (home.path / "logs").glob("*.log"):
        if log.stat().st_size > LONGEST_LOG_BYTES:
            _keep_end(log, LONGEST_LOG_BYTES // 2)
    for lock in run_locks(home):
        if not use_file(home, lock).exists():
            with suppress(Timeout, PermissionError), FileLock(lock, timeout=0):  # Windows keeps an open file
                lock.unlink()
    backups = [path for path in home.backups.glob("mlflow-*.db") if path.stat().st_mtime < setting.oldest]
    for backup in backups:
        backup.unlink()
    return {"backup": len(backups)}


def _keep_end(log: Path, size: int) -> None:
    """In place, since a server has the file open to append."""
    with log.open("rb+") as stream:
        stream.seek(-size, os.SEEK_END)
        lines = stream.read().partition(b"\n")[2]
        stream.seek(0)
        stream.write(lines)
        stream.truncate()
