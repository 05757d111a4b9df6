"""Results kept by the content of what they were made from: data, settings and code."""

import json
import os
import shutil
import time
from collections.abc import Callable, Container
from contextlib import suppress
from pathlib import Path

from filelock import FileLock, Timeout
from pydantic import BaseModel

from chaml_core.storage.digests import code_digest, digest_of
from chaml_core.storage.files import atomic_folder, file_digest, folder_digests

MANIFEST = "manifest.json"


class Entry(BaseModel, frozen=True):
    """A folder of results. Later keys use its digests, so a rebuild that changes nothing goes no further."""

    folder: Path
    files: dict[str, str]  # relative path -> SHA-256
    seconds: float  # that it took to build
    reused: bool

    @property
    def digest(self) -> str:
        return digest_of(self.files)

    @property
    def cache_key(self) -> str:
        return self.digest


class Cache:
    def __init__(self, root: Path) -> None:
        self.root = root

    def scratch(self, kind: str, *key: object) -> Path:
        """A file that outlives a killed build of this entry, for its checkpoint."""
        return self._folder(kind, key).with_suffix(".checkpoint")

    def entry(self, kind: str, build: Callable[[Path], object], *key: object) -> Entry:
        """Return the entry for `key`. If it is missing or damaged, `build` first fills the empty folder it is given."""
        folder = self._folder(kind, key)
        self.root.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.with_suffix(".lock")):
            if found := _intact_entry(folder):
                os.utime(folder)
                return found
            began = time.monotonic()
            with atomic_folder(folder) as draft:
                build(draft)
                made = Entry(folder=folder, files=folder_digests(draft), seconds=time.monotonic() - began, reused=False)
                (draft / MANIFEST).write_text(made.model_dump_json(include={"files", "seconds"}))
            self.scratch(kind, *key).unlink(missing_ok=True)
            return made

    def last_used(self) -> dict[str, float]:
        """By the entry's name, which also stands for its checkpoint and for what a killed build left."""
        times: dict[str, float] = {}
        for path in self._contents():
            with suppress(FileNotFoundError):
                times[_entry_name(path)] = max(path.stat().st_mtime, times.get(_entry_name(path), 0))
        return times

    def prune(self, unused_days: float) -> tuple[int, int]:
        """Delete what has not been used for so long and is not being built. Returns the count and the bytes freed."""
        return self.discard(time.time() - unused_days * 86_400)

    def discard(self, used_before: float, keep: Container[str] = (), wait: bool = False) -> tuple[int, int]:
        """As `prune`, but for the entries named in `keep`. With `wait`, what is being built goes when it is done."""
        count = size = 0
        for path in self._contents():
            name = _entry_name(path)
            if name in keep:
                continue
            try:
                with FileLock(self.root / f"{name}.lock", timeout=-1 if wait else 0):
                    # A build that was waited for has become its entry by now.
                    for found in {path, self.root / name} if wait else {path}:
                        if found.exists() and found.stat().st_mtime <= used_before:
                            size += sum(file.stat().st_size for file in [found, *found.rglob("*")] if file.is_file())
                            count += 1
                            shutil.rmtree(found) if found.is_dir() else found.unlink()
            except (Timeout, FileNotFoundError):
                continue
        self._discard_locks()
        return count, size

    def _discard_locks(self) -> None:
        for name in set(map(_entry_name, self.root.glob("*.lock"))) - set(self.last_used()):
            with suppress(Timeout), FileLock(self.root / f"{name}.lock", timeout=0):
                (self.root / f".{name}.lock").unlink(missing_ok=True)
                with suppress(OSError):  # Windows keeps an open file
                    (self.root / f"{name}.lock").unlink()

    def _contents(self) -> list[Path]:
        return [path for path in self.root.glob("*") if path.suffix != ".lock"]

    def _folder(self, kind: str, key: object) -> Path:
        return self.root / f"{kind}-{digest_of(kind, key, code_digest())[:32]}"


def _entry_name(path: Path) -> str:
    return path.name.lstrip(".").split(".")[0]


def _intact_entry(folder: Path) -> Entry | None:
    try:
        entry = Entry(folder=folder, reused=True, **json.loads((folder / MANIFEST).read_bytes()))
        return entry if all(file_digest(folder / name) == digest for name, digest in entry.files.items()) else None
    except (OSError, ValueError, TypeError):
        return None
