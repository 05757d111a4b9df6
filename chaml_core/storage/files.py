"""Atomic writes: a reader sees the old file or folder, or the new one, and never a part of either."""

import errno
import hashlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

from chaml_core.storage.urls import Location, Url

NO_ROOM = errno.ENOSPC, errno.EDQUOT, errno.EFBIG


def files_below(folder: Location) -> list[str]:
    """Their names from `folder`, with slashes."""
    if isinstance(folder, Url):
        return folder.files_below()
    return [path.relative_to(folder).as_posix() for path in sorted(folder.rglob("*")) if path.is_file()]


def file_digest(path: Location) -> str:
    """Of the content, or at a URL of the store's own mark, if it keeps one."""
    if isinstance(path, Url):
        if stamp := path.stamp():
            return hashlib.sha256(stamp.encode()).hexdigest()
        with tempfile.TemporaryDirectory(prefix="chaml-") as scratch:
            return file_digest(path.download(Path(scratch, "file")))
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def folder_digests(folder: Path) -> dict[str, str]:
    return {name: file_digest(folder / name) for name in files_below(folder)}


@contextmanager
def _staging(target: Path) -> Iterator[Path]:
    """A scratch folder beside `target`, so that a rename never crosses file systems."""
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=f".{target.name}.partial-", dir=target.parent) as scratch:
        try:
            yield Path(scratch)
        except OSError as error:
            if error.errno in NO_ROOM and not error.filename:  # a failed write does not say to which file
                temporary = Path(tempfile.gettempdir())
                is_one_disk = temporary.stat().st_dev == target.parent.stat().st_dev
                error.filename = str(target) if is_one_disk else f"{target}, or the temporary folder {temporary}"
            raise


def _flush(path: Path) -> None:
    with path.open("rb+") as stream:
        os.fsync(stream.fileno())


@contextmanager
def atomic_file(target: Location) -> Iterator[Path]:
    """Yield a path to write. It replaces `target` only if the block succeeds."""
    if isinstance(target, Url):
        with tempfile.TemporaryDirectory(prefix="chaml-") as folder:
            yield Path(folder, "draft")
            target.upload(Path(folder, "draft"))
        return
    with _staging(target) as scratch:
        draft = scratch / target.name
        yield draft
        _flush(draft)
        draft.replace(target)


@contextmanager
def atomic_folder(target: Path) -> Iterator[Path]:
    """Yield an empty folder to fill. It replaces `target` only if the block succeeds."""
    target = target.resolve()
    with _staging(target) as scratch:
        draft = scratch / "new"
        draft.mkdir()
        yield draft
        for path in draft.rglob("*"):
            if path.is_file():
                _flush(path)
        # A folder cannot be renamed over a full one. The old one steps aside, outside the scratch
        # folder, so that it outlives a kill between the two renames.
        previous = target.with_name(f".{target.name}.previous")
        with FileLock(target.with_name(f".{target.name}.lock")):
            if target.exists():
                shutil.rmtree(previous, ignore_errors=True)
                target.rename(previous)
            try:
                draft.rename(target)
            except BaseException:
                if previous.exists():
                    previous.rename(target)
                raise
            shutil.rmtree(previous, ignore_errors=True)


def write_text(target: Location, text: str) -> None:
    with atomic_file(target) as draft:
        draft.write_text(text, encoding="utf-8")
