"""Resolves files, folders, globs and URLs to files."""

import glob
import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias, Union

from pydantic import TypeAdapter

from chaml_core.ingest.folders import DATA_SUFFIXES, DELTA_LOG, TABLE_MARKS, contents_of, delta_tables
from chaml_core.runtime.errors import ChamlError
from chaml_core.storage.files import file_digest, files_below
from chaml_core.storage.urls import Location, Url, location

if TYPE_CHECKING:
    import pandas

Source: TypeAlias = Union[str, Path, "pandas.DataFrame"]

LIST_SUFFIX = ".chaml-paths"  # a JSON list of files, folders and globs, read in their place
_FILES_NAMED = 5


@dataclass
class Listing:
    """As `folders.Contents`, for all the inputs."""

    files: list[Location] = field(default_factory=list)
    doubtful: set[Location] = field(default_factory=set)
    left_out: list[Location] = field(default_factory=list)

    def add_folder(self, folder: Location) -> None:
        found = contents_of(folder, files_below(folder))
        if not found.files:
            others = f" It has {named_few(found.left_out)}." if found.left_out else ""
            raise ChamlError(f"{folder}: the folder has no file that ends in {', '.join(DATA_SUFFIXES)}.{others}")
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
        raise ChamlError(f"{pattern} is a pipe or a device. Save its content to a file, and give that.")
    # The part that exists is taken as written, so that a folder named 'data [2012]' is no pattern.
    root = next(parent for parent in pattern.parents if parent.is_dir())
    names = glob.glob(str(pattern.relative_to(root)), root_dir=root, recursive=True)  # noqa: PTH207
    return [root / name for name in sorted(names)]


def _add(listing: Listing, source: str | Path) -> None:
    if not str(source):
        raise ChamlError("The name of an input file is empty.")
    given = location(source)
    matches = [given] if given.is_file() or given.is_dir() else _matches(given)
    hidden = {match for match in matches if match is not given and match.name.startswith("_")}
    if len(hidden) == len(matches):
        raise ChamlError(f"{given}: no such file or folder.")
    for match in matches:
        if match in hidden:
            listing.left_out += [match] if match.name.endswith(DATA_SUFFIXES) else []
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
            folders |= {folder: file, folder.parent: file} if folder.name == "data" else {folder: file}
    for folder, file in folders.items():
        try:
            names = [f"{mark}/{name}" for mark in TABLE_MARKS for name in files_below(folder / mark)]
        except ChamlError:
            continue  # a key may be allowed to read a file and not to list what lies beside it
        if "" in delta_tables(folder, names):
            raise ChamlError(f"{file} is part of a Delta table, and may hold deleted rows. Give the table: {folder}")


def list_sources(sources: Sequence[Source]) -> Listing:
    """Each file that `sources` name, once, in a fixed order. DataFrames name none."""
    listing = Listing()
    for source in given_paths(sources):
        try:
            _add(listing, source)
        except OSError as error:
            raise ChamlError(f"{source}: {error.strerror}.") from error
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
    digests = {str(file): file_digest(file) for file in listing.files if str(file) != rejects}
    return digests, [str(file) for file in listing.left_out if str(file) != rejects]
