"""Results kept by the content of what they were made from: data, settings and code."""

import json
import os
import re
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
# An entry, or its checkpoint, lock or draft. Nothing else in the folder is the cache's, and nothing else is deleted.
_OF_AN_ENTRY = re.compile(r"\.*([^.]+-[0-9a-f]{32})(\..+)?")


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
        self.root.mkdir(mode=0o700, parents=True, exist_ok=True)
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
        for name, path in self._contents():
            with suppress(FileNotFoundError):
                times[name] = max(0 if path.suffix == ".lock" else path.stat().st_mtime, times.get(name, 0))
        return times

    def discard(self, used_before: float, keep: Container[str] = ()) -> tuple[int, int]:
        """Delete the entries last used before this time, unless they are being built. Returns their count and bytes."""
        deleted, size = set(), 0
        for name, path in self._contents():
            if name in keep or path.suffix == ".lock":
                continue
            with suppress(Timeout, FileNotFoundError), FileLock(self.root / f"{name}.lock", timeout=0):
                if path.stat().st_mtime < used_before:
                    size += sum(file.stat().st_size for file in [path, *path.rglob("*")] if file.is_file())
                    deleted.add(name)
                    shutil.rmtree(path) if path.is_dir() else path.unlink()
        self._discard_locks()
        return len(deleted), size

    def _discard_locks(self) -> None:
        for name in (name for name, used in self.last_used().items() if not used):
            with suppress(Timeout), FileLock(self.root / f"{name}.lock", timeout=0):
                (self.root / f".{name}.lock").unlink(missing_ok=True)
                with suppress(OSError):  # Windows keeps an open file
                    (self.root / f"{name}.lock").unlink()

    def _contents(self) -> list[tuple[str, Path]]:
        """Return each file and folder of the cache, with the name of its entry."""
        return [(found[1], path) for path in self.root.glob("*") if (found := _OF_AN_ENTRY.fullmatch(path.name))]

    def _folder(self, kind: str, key: object) -> Path:
        return self.root / f"{kind}-{digest_of(kind, key, code_digest())[:32]}"


def _intact_entry(folder: Path) -> Entry | None:
    try:
        entry = Entry(folder=folder, reused=True, **json.loads((folder / MANIFEST).read_bytes()))
        return entry if all(file_digest(folder / name) == digest for name, digest in entry.files.items()) else None
    except (OSError, ValueError, TypeError):
        return None
