"""Tells a file's format from its content, whatever its name, and opens it."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import takewhile
from pathlib import Path
from urllib.parse import unquote

import duckdb
import pyarrow as pa

from chaml_core.ingest.config import ReadConfig
from chaml_core.ingest.delimited import open_delimited
from chaml_core.ingest.json_lines import open_json_lines
from chaml_core.ingest.roles import RoleFinder
from chaml_core.ingest.table import Batch, Table
from chaml_core.ingest.text import detect_encoding, open_bytes, open_text
from chaml_core.ingest.typed import open_duckdb, open_parquet
from chaml_core.runtime.errors import ChamlError

# Magic numbers of what users try and what to do instead. A file-type library would need the same table of advice.
_UNREAD_FORMATS = {
    b"PK\x03\x04": "an Excel workbook or a zip archive. Save the sheet as CSV, or unpack the archive",
    b"\xd0\xcf\x11\xe0": "an Excel workbook. Save the sheet as CSV",
    b"SQLite format 3": "an SQLite database. Export the table as CSV",
    b"ARROW1": "an Arrow or Feather file. Save it as Parquet",
    b"BZh9": "compressed with bzip2. Unpack it, or use gzip",
    b"\xfd7zXZ": "compressed with xz. Unpack it, or use gzip",
    b"\x28\xb5\x2f\xfd": "compressed with zstd. Unpack it, or use gzip",
}


@contextmanager
def naming_failures(name: object) -> Iterator[None]:
    """Report a file that is damaged, cut short or locked as a mistake in the input."""
    try:
        yield
    except (OSError, EOFError, zlib.error, pa.ArrowException, duckdb.Error) as error:
        cause = getattr(error, "strerror", None) or str(error).partition("\n")[0]
        raise ChamlError(f"{name} cannot be read: {cause}") from error


def _with_partitions(table: Table, path: Path) -> Table:
    """Add the columns that Spark and pandas move into folder names, as in city=Osaka/part-0.parquet."""
    # Arrow's HivePartitioning must be told the keys, and also takes them from folders above the data set.
    folders = takewhile(lambda folder: "=" in folder, reversed(path.absolute().parent.parts))
    pairs = (folder.split("=", 1) for folder in folders)
    constants = {key: unquote(value) for key, value in pairs if key not in table.columns}
    if not constants or not table.columns:
        return table
    width = len(table.columns)
    values = [None if value == "__HIVE_DEFAULT_PARTITION__" else value for value in constants.values()]

    def batches(positions: list[int]) -> Iterator[Batch]:
        stored = [position for position in positions if position < width] or [0]
        for batch in table.batches(stored):
            found = dict(zip(stored, batch.columns, strict=True))
            for position, value in enumerate(values, width):
                found[position] = pa.repeat(pa.scalar(value, pa.string()), len(batch.lines))
            yield replace(batch, columns=[found[position] for position in positions])

    return replace(table, columns=[*table.columns, *constants], batches=batches)


def _open(path: Path, config: ReadConfig, finder: RoleFinder) -> Table:
    with open_bytes(path) as stream:
        start = stream.read(4096)
    if start.startswith(b"PAR1"):
        return open_parquet(path)
    if start[8:12] == b"DUCK" and b"\x00" in start:
        return open_duckdb(path, config.table if finder.kind.name == "events" else None, finder)
    for magic, advice in _UNREAD_FORMATS.items():
        if start.startswith(magic):
            raise ChamlError(f"{path} is {advice}.")
    if start[257:262] == b"ustar" and b"\x00" in start:
        raise ChamlError(f"{path} is a tar archive. Unpack it.")
    encoding = config.encoding or detect_encoding(path)
    with open_text(path, encoding) as text:
        lines = ["".join(line.split()) for line in text.read(4096).lstrip("\ufeff").split("\n")]
    opening = "".join(line for line in lines if not line.startswith(("#", "//", "```")))
    if opening.startswith(("[{", "[[")):
        raise ChamlError(f"{path} is one JSON array. Save it as JSON Lines, with one object a line.")
    if opening.startswith('{"'):
        return open_json_lines(path, encoding)
    return open_delimited(path, encoding, finder)


def open_file(path: Path, config: ReadConfig, finder: RoleFinder) -> Table:
    with naming_failures(path):
        return _with_partitions(_open(path, config, finder), path)
