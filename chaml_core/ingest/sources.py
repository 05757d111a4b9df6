"""Resolves files, folders, globs and URLs to files."""

import glob
import json
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias, Union

from pydantic import TypeAdapter

from chaml_core.ingest.folders import (
    DATA_SUFFIXES,
    DELTA_LOG,
    TABLE_MARKS,
    contents_of,
    delta_tables,
    is_hidden,
    shown,
    walk,
)
from chaml_core.runtime.errors import ChamlError
from chaml_core.storage.files import file_digest, files_below
from chaml_core.storage.urls import Location, Url, location

if TYPE_CHECKING:
    import pandas

Source: TypeAlias = Union[str, Path, "pandas.DataFrame"]

LIST_SUFFIX = ".chaml-paths"  # a JSON list of files, folders and globs, read in their place
_FILES_NAMED = 5
_UNCOMMITTED = "_temporary"  # where Spark and Hadoop write until a job succeeds
_BELOW_A_TABLE = re.compile(r"\w{1,4}")  # Iceberg's `data`, or one of Delta's random prefixes


@dataclass
class Listing:
    """As `folders.Contents`, for all the inputs."""

    files: list[Location] = field(default_factory=list)
    doubtful: set[Location] = field(default_factory=set)
    left_out: list[Location] = field(default_factory=list)

    def add_folder(self, folder: Location) -> None:
        found = contents_of(folder, folder.files_below() if isinstance(folder, Url) else list(walk(folder)))
        if not found.files:
            others = f" It has {named_few(list(map(shown, found.left_out)))}." if found.left_out else ""
            raise ChamlError(
                f"{shown(folder)}: the folder has no file that ends in {', '.join(DATA_SUFFIXES)}.{others}"
            )
        self.files += [folder / name for name in found.files]
        self.doubtful.update(folder / name for name in found.doubtful)
        self.left_out += [folder / name for name in found.left_out]


def named_few(files: Sequence[object]) -> str:
    more = f" and {len(files) - _FILES_NAMED:,} more" if files[_FILES_NAMED:] else ""
    return ", ".join(map(str, files[:_FILES_NAMED])) + more


def _listed_in(path: Path) -> list[str]:
    try:
        return TypeAdapter(list[str]).validate_python(json.loads(path.read_bytes()))
    except OSError as error:
        raise ChamlError(f"{path}: {error.strerror}.") from error
    except ValueError:
        raise ChamlError(f"{path} is damaged: it should be a JSON list of paths. Give the files again.") from None


def given_paths(sources: Sequence[Source]) -> list[str | Path]:
    """The files, folders and globs among `sources`, with each list's own in its place."""
    paths: list[str | Path] = []
    for source in sources:
        if isinstance(source, str | Path):
            paths += _listed_in(Path(source)) if str(source).endswith(LIST_SUFFIX) else [source]
    return paths


def _matches(pattern: Location) -> Sequence[Location]:
    if isinstance(pattern, Url):
        return pattern.matches() if glob.has_magic(pattern.text) else []
    if pattern.exists():
        raise ChamlError(f"{shown(pattern)} is a pipe or a device. Save its content to a file, and give that.")
    # The part that exists is taken as written, so that a folder named 'data [2012]' is no pattern.
    root = next(parent for parent in pattern.parents if parent.is_dir())
    parts = pattern.relative_to(root).parts

    def matching(depth: int) -> list[Path]:
        names = glob.glob(str(Path(*parts[:depth])), root_dir=root, recursive=True)  # noqa: PTH207
        return [root / name for name in sorted(names)]

    # A glob passes over a folder that it may not list, so each one on the way is tried.
    for folder in (match for depth in range(1, len(parts)) for match in matching(depth)):
        if folder.is_dir() and not _is_unmeant(folder, pattern) and folder.name != "lost+found":
            os.scandir(folder).close()
    return matching(len(parts))


def _is_unmeant(match: Location, given: Location) -> bool:
    """Whether it is uncommitted, or has a hidden name that only a wildcard stands for."""
    return _UNCOMMITTED in match.parts or any(is_hidden(part) for part in match.parts if part not in given.parts)


def _add(listing: Listing, source: str | Path) -> None:
    if not str(source):
        raise ChamlError("The name of an input file is empty.")
    given = location(source)
    matches = [given] if given.is_file() or given.is_dir() else _matches(given)
    if all(_is_unmeant(match, given) for match in matches):
        cause = "hidden and uncommitted files are not read" if matches else "no such file or folder"
        raise ChamlError(f"{shown(given)}: {cause}.")
    for match in matches:
        if _is_unmeant(match, given):
            listing.left_out += [match] if match.name.endswith(DATA_SUFFIXES) and DELTA_LOG not in match.parts else []
        elif match.is_dir():
            listing.add_folder(match)
        else:
            listing.files.append(match)


def _refuse_parts_of_tables(files: Sequence[Location]) -> None:
    """A glob, a partition or a part is read without the table's log, which alone knows what was deleted."""
    folders: dict[Location, Location] = {}
    for file in files:
        if file.name.endswith(".parquet") and file.parent.name != DELTA_LOG:
            folder = file.resolve().parent
            while "=" in folder.name:
                folder = folder.parent
            folders |= {folder: file, folder.parent: file} if _BELOW_A_TABLE.fullmatch(folder.name) else {folder: file}
    for folder, file in folders.items():
        try:
            names = [f"{mark}/{name}" for mark in TABLE_MARKS for name in files_below(folder / mark)]
        except (ChamlError, OSError):
            continue  # a key may be allowed to read a file and not to list what lies beside it
        if "" in delta_tables(folder, names):
            raise ChamlError(
                f"{shown(file)} is part of a Delta table, and may hold deleted rows. Give the table: {folder}"
            )


def list_sources(sources: Sequence[Source]) -> Listing:
    """Each file that `sources` name, once, in a fixed order. DataFrames name none."""
    listing = Listing()
    for source in given_paths(sources):
        try:
            _add(listing, source)
        except OSError as error:
            raise ChamlError(f"{shown(error.filename or source)}: {error.strerror}.") from error
    files: dict[Location, Location] = {}
    for file in listing.files:
        files.setdefault(file.resolve(), file)
    listing.files = list(files.values())
    listing.left_out = [file for file in dict.fromkeys(listing.left_out) if file.resolve() not in files]
    _refuse_parts_of_tables(listing.files)
    return listing


def source_files(sources: Sequence[Source]) -> list[Location]:
    return list_sources(sources).files


def source_digests(sources: Sequence[Source], rejects: str | None) -> tuple[dict[str, str], list[str]]:
    """What decides a reading: each file's digest, and the names of those that are left out."""
    listing = list_sources(sources)
    try:
        digests = {str(file): file_digest(file) for file in listing.files if str(file) != rejects}
    except OSError as error:
        raise ChamlError(f"{shown(error.filename)} cannot be read: {error.strerror}.") from None
    return digests, [str(file) for file in listing.left_out if str(file) != rejects]


def shown_digests(digests: dict[str, str], user_column: str = "") -> dict[str, str]:
    """Return the digests for a record. Files whose names then lack a user's id are told apart by a number."""
    return {
        shown(path, user_column).replace("=*", f"=*{number}"): digest
        for number, (path, digest) in enumerate(digests.items(), 1)
    }
