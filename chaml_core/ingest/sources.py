"""Resolves files, folders and globs to files."""

import glob
import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias, Union

from pydantic import TypeAdapter

from chaml_core.runtime.errors import ChamlError

if TYPE_CHECKING:
    import pandas

Source: TypeAlias = Union[str, Path, "pandas.DataFrame"]

LIST_SUFFIX = ".chaml-paths"  # a JSON list of files, folders and globs, read in their place
_DATA_SUFFIXES = (".parquet", ".pq", ".csv", ".tsv", ".txt", ".jsonl", ".ndjson", ".json", ".inter")


def _holds_data(relative: Path) -> bool:
    # Spark leaves _SUCCESS and .crc files, Excel leaves ~$ locks, and public data sets come with a readme.txt.
    name = relative.name.lower().removesuffix(".gz").removesuffix(".gzip")
    hidden = any(part.startswith((".", "_", "~$")) for part in relative.parts)
    return name.endswith(_DATA_SUFFIXES) and not hidden and "readme" not in name and not name.startswith("license")


def _files_in(folder: Path) -> list[Path]:
    files = sorted(path for path in folder.rglob("*") if _holds_data(path.relative_to(folder)) and path.is_file())
    if not files:
        raise ChamlError(f"{folder}: the folder has no file that ends in {', '.join(_DATA_SUFFIXES)}.")
    return files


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


def _resolve(source: str | Path) -> list[Path]:
    if not str(source):
        raise ChamlError("The name of an input file is empty.")
    path = Path(os.path.expanduser(source))  # noqa: PTH111 - Path.expanduser raises on a name such as ~x.csv
    if path.is_dir():
        return _files_in(path)
    if path.is_file():
        return [path]
    if path.exists():
        raise ChamlError(f"{path} is a pipe or a device. Save its content to a file, and give that.")
    # The part that exists is taken as written, so that a folder named 'data [2012]' is no pattern.
    root = next(parent for parent in path.parents if parent.is_dir())
    names = glob.glob(str(path.relative_to(root)), root_dir=root, recursive=True)  # noqa: PTH207
    matches = [root / name for name in sorted(names) if not Path(name).name.startswith("_")]
    if not matches:
        raise ChamlError(f"{path}: no such file or folder.")
    return [file for match in matches for file in (_files_in(match) if match.is_dir() else [match])]


def source_files(sources: Sequence[Source]) -> list[Path]:
    """Return each file that `sources` name, once, in a fixed order. DataFrames name none."""
    files: dict[Path, Path] = {}
    for source in given_paths(sources):
        try:
            for path in _resolve(source):
                files.setdefault(path.resolve(), path)
        except OSError as error:
            raise ChamlError(f"{source}: {error.strerror}.") from error
    return list(files.values())
