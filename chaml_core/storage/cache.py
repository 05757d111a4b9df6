"""Results kept by the content of what they were made from: data, settings and code."""

import hashlib
import json
import os
import shutil
import time
from collections.abc import Callable
from functools import cache
from importlib.metadata import version
from importlib.resources import files
from pathlib import Path

from filelock import FileLock, Timeout
from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from chaml_core.storage.files import atomic_folder, file_digest, folder_digests

MANIFEST = "manifest.json"
LIBRARIES = ["duckdb", "numpy", "pyarrow", "pyproj", "scipy", "torch", "tzfpy"]


def digest_of(*parts: object) -> str:
    return hashlib.sha256(json.dumps(to_jsonable_python(parts), sort_keys=True).encode()).hexdigest()


@cache
def code_digest() -> str:
    folders = [Path(str(files(package))) for package in ("chaml_core", "chaml.sql")]
    sources = [
        path for folder in folders for path in sorted(folder.rglob("*")) if path.suffix in (".py", ".sql", ".html")
    ]
    return digest_of([file_digest(path) for path in sources], [version(name) for name in LIBRARIES])


class Entry(BaseModel, frozen=True):
    """A folder of results. Later keys use its digests, so a rebuild that changes nothing goes no further."""

    folder: Path
    files: dict[str, str]  # relative path -> SHA-256
    reused: bool

    @property
    def digest(self) -> str:
        return digest_of(self.files)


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
            if (found := _intact_files(folder)) is not None:
                os.utime(folder)
                return Entry(folder=folder, files=found, reused=True)
            with atomic_folder(folder) as draft:
                build(draft)
                made = folder_digests(draft)
                (draft / MANIFEST).write_text(json.dumps(made))
            self.scratch(kind, *key).unlink(missing_ok=True)
            return Entry(folder=folder, files=made, reused=False)

    def prune(self, unused_days: float) -> tuple[int, int]:
        """Delete what has not been used for so long and is not being built. Returns the count and the bytes freed."""
        count = size = 0
        for path in list(self.root.glob("*")):
            lock = self.root / (path.name.lstrip(".").split(".")[0] + ".lock")
            if path.suffix == ".lock":
                continue
            try:
                with FileLock(lock, timeout=0):
                    if path.stat().st_mtime > time.time() - unused_days * 86_400:
                        continue
                    size += sum(file.stat().st_size for file in [path, *path.rglob("*")] if file.is_file())
                    count += 1
                    shutil.rmtree(path) if path.is_dir() else path.unlink()
            except (Timeout, FileNotFoundError):
                continue
        return count, size

    def _folder(self, kind: str, key: object) -> Path:
        return self.root / f"{kind}-{digest_of(kind, key, code_digest())[:32]}"


def _intact_files(folder: Path) -> dict[str, str] | None:
    try:
        expected = json.loads((folder / MANIFEST).read_bytes())
        return expected if all(file_digest(folder / name) == digest for name, digest in expected.items()) else None
    except (OSError, ValueError):
        return None
