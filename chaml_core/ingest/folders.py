"""Which files of a folder hold its rows, as its writer meant. Names are from the folder, with slashes."""

import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from chaml_core.ingest.column_names import ranks
from chaml_core.runtime.errors import ChamlError
from chaml_core.runtime.text import fold
from chaml_core.storage.urls import Location

DATA_SUFFIXES = (".parquet", ".pq", ".csv", ".tsv", ".txt", ".jsonl", ".ndjson", ".json", ".inter")
DELTA_LOG = "_delta_log"
_MAY_HOLD_DATA = (
    *("", ".snappy", ".log", ".dat", ".tab", ".psv"),
    *(".geoparquet", ".geojson", ".geojsonl", ".geojsonseq"),
    *(".xlsx", ".xlsm", ".xls", ".ods"),
)
# These hold rows, which would be missing if the file were passed over.
_UNREAD_PART = re.compile(
    r".*\.(bz2|xz|lzma|zst|zstd|lz4|lzo|br|deflate|z|zip|7z|rar|tar|tgz|orc|avro|arrow|feather|(csv|tsv|jsonl?)\.snappy)"
)
_ROTATED = re.compile(r"(?<=[a-z])[.-]\d[\d-]*$")  # the end of events.csv.1, or of events.csv-20240316
_NUMBERED_PART = re.compile(r"[^.]*\d{4}[^.]*(\.c\d+)?")  # Spark ends Hive's parts in .c000
_DELTA_VERSION = re.compile(rf"(.*/|){DELTA_LOG}/\d{{20}}\.(json|checkpoint\.[^/]*parquet)")
_DESCRIPTION = re.compile(r"(.*readme|licen[cs]e)[^.]*(\.(txt|md))?")
# What only these formats' tables have. Their data files include rows that were deleted or replaced.
_UNREAD_TABLES = {
    "an Iceberg": re.compile(r"(.*/|)metadata/[^/]*\.metadata\.json(\.gz)?"),
    "a Hudi": re.compile(r"(.*/|)\.hoodie/.*"),
    "a Paimon": re.compile(r"(.*/|)snapshot/snapshot-\d+"),
}
TABLE_MARKS = (DELTA_LOG, "metadata", ".hoodie", "snapshot")  # the folders that hold those


class Contents(NamedTuple):
    """A Delta table is the latest entry of its log. A `doubtful` file is among `files`, and is read only if it fits."""

    files: list[str]
    doubtful: list[str]
    left_out: list[str]


def shown(path: object, user_column: str = "") -> str:
    """Return the path for a message or a record, without the id in a partition such as `user_id=ann/`."""

    def masked(part: re.Match[str]) -> str:
        holds_users = "user_id" in ranks(part[1]) or fold(part[1]) == fold(user_column) != ""
        return f"{part[1]}=*" if holds_users else part[0]

    return re.sub(r"([^/\\=]+)=[^/\\]+", masked, str(path))


def walk(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[str]:
    """Yield the names of the files below `folder`, through links too. What cannot be reached raises `OSError`."""
    if (real := folder.resolve()) in above:
        return
    for path in sorted(folder.iterdir()):
        if (is_hidden(path.name) or path.name == "lost+found") and not os.access(path, os.R_OK):
            continue
        if path.is_dir():
            yield from (f"{path.name}/{name}" for name in walk(path, (*above, real)))
        elif path.stat() and path.is_file():  # a broken link fails here
            yield path.name


def delta_tables(folder: Location, names: list[str]) -> dict[str, str]:
    """Each Delta table's prefix and latest entry. A table of another format is refused."""
    latest = {found[1]: name for name in sorted(names) if (found := _DELTA_VERSION.fullmatch(name))}
    for name in names:
        for kind, mark in _UNREAD_TABLES.items():
            if (found := mark.fullmatch(name)) and found[1] not in latest and not is_hidden(found[1]):
                raise ChamlError(
                    f"{shown(folder / found[1])} is {kind} table, which chaml cannot read: its files "
                    "include rows that were deleted or replaced. Export its current rows as Parquet."
                )
    return {prefix: name for prefix, name in latest.items() if not is_hidden(prefix)}


def is_hidden(name: str) -> bool:
    # A partition's key may start with an underscore, as Airbyte's and Fivetran's columns do.
    return any(
        part.startswith((".", "~$")) or (part[0] == "_" and "=" not in part) for part in PurePosixPath(name).parts
    )


def contents_of(folder: Location, names: list[str]) -> Contents:
    tables = delta_tables(folder, names)
    found, in_tables = Contents(list(tables.values()), [], []), tuple(tables)
    for name in names:
        plain = PurePosixPath(name).name.lower().removesuffix(".gz").removesuffix(".gzip")
        if (unrotated := _ROTATED.sub("", plain)).endswith((*DATA_SUFFIXES, ".log")):
            plain = unrotated
        is_data = plain.endswith(DATA_SUFFIXES) or bool(_NUMBERED_PART.fullmatch(plain))
        if name.startswith(in_tables) or _DESCRIPTION.fullmatch(plain) or plain.endswith("_$folder$"):
            continue
        if is_hidden(name) or "readme" in plain or plain.startswith("license"):
            # Writers' own marks, such as _SUCCESS, .crc files and Excel's locks, are no news.
            if plain.endswith(DATA_SUFFIXES) and not plain.startswith(("._", "~$")):
                found.left_out.append(name)
        elif _UNREAD_PART.fullmatch(plain):
            raise ChamlError(
                f"{shown(folder / name)} is packed, or in a format that is not read, so its rows would be missing. "
                "Unpack it or save it as Parquet. To leave it out, give the other files by a glob."
            )
        elif is_data or PurePosixPath(plain).suffix in _MAY_HOLD_DATA:
            found.files.append(name)
            found.doubtful.extend([] if is_data else [name])
        else:
            found.left_out.append(name)
    found.files.sort(key=PurePosixPath)
    return found
