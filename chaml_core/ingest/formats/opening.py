"""Opens each input in turn. A file's format is told from its content, whatever its name."""

import re
import tempfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import takewhile
from pathlib import Path
from urllib.parse import unquote
from uuid import uuid4

import duckdb
import pyarrow as pa

from chaml_core.ingest.config import ReadConfig
from chaml_core.ingest.folders import DELTA_LOG, shown
from chaml_core.ingest.formats.delimited import open_delimited
from chaml_core.ingest.formats.delta import open_delta
from chaml_core.ingest.formats.geometry import with_points
from chaml_core.ingest.formats.json_lines import open_geojson, open_json_lines
from chaml_core.ingest.formats.sheets import open_sheet
from chaml_core.ingest.formats.table import InputTable, with_columns
from chaml_core.ingest.formats.text import File, NamedFile, check_gzip, detect_encoding, open_bytes, open_text
from chaml_core.ingest.formats.typed import has_rows_elsewhere, is_duckdb, open_duckdb, open_frame, open_parquet
from chaml_core.ingest.limits import UnopenedError
from chaml_core.ingest.roles import PLACES, RoleFinder
from chaml_core.ingest.sources import Source, given_paths, list_sources, source_files
from chaml_core.runtime.errors import ChamlError, UnreadableError
from chaml_core.storage.urls import Location, Url, location

# Magic numbers of what users try and what to do instead. A file-type library would need the same table of advice.
_UNREAD_FORMATS = {
    b"SQLite format 3": "an SQLite database. Export the table as CSV",
    b"ARROW1": "an Arrow or Feather file. Save it as Parquet",
    b"Obj\x01": "an Avro file. Save it as Parquet",
    **{b"BZh%d1AY" % level: "compressed with bzip2. Unpack it, or use gzip" for level in range(1, 10)},
    b"\x04\x22\x4d\x18": "compressed with lz4. Unpack it, or use gzip",
    b"\xfd7zXZ": "compressed with xz. Unpack it, or use gzip",
    b"\x28\xb5\x2f\xfd": "compressed with zstd. Unpack it, or use gzip",
}
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_FEATURE_COLLECTION = re.compile(r'"type":"FeatureCollection"|"features":\[\{"(type":"Feature"|geometry|properties)')


@contextmanager
def naming_failures(name: object) -> Iterator[None]:
    """Report a file that is damaged, cut short or locked as a mistake in the input."""
    try:
        yield
    except (OSError, EOFError, UnicodeEncodeError, zlib.error, pa.ArrowException, duckdb.Error) as error:
        cause = getattr(error, "strerror", None) or str(error).partition("\n")[0]
        raise UnreadableError(f"{name} cannot be read: {cause}") from error


def _with_partitions(table: InputTable, path: Location) -> InputTable:
    """Add the columns that Spark and pandas move into folder names, as in city=Osaka/part-0.parquet."""
    # Arrow's HivePartitioning must be told the keys, and also takes them from folders above the data set.
    folders = takewhile(
        lambda folder: "=" in folder, reversed((path.absolute() if isinstance(path, Path) else path).parent.parts)
    )
    pairs = (folder.split("=", 1) for folder in folders)
    constants = {key: unquote(value) for key, value in pairs if key not in table.columns}
    if not constants or not table.columns:
        return table
    values = [None if value == "__HIVE_DEFAULT_PARTITION__" else value for value in constants.values()]

    def repeated(like: pa.Array) -> list[pa.Array]:
        return [pa.repeat(pa.scalar(value, pa.string()), len(like)) for value in values]

    return with_columns(table, list(constants), [0], repeated)


def _open(path: File, config: ReadConfig, finder: RoleFinder) -> InputTable:
    check_gzip(path)
    with open_bytes(path) as stream:
        start = stream.read(4096)
    if start.startswith(b"PAR1"):
        return open_parquet(path)
    asked = config.table if finder.kind.name == "events" else None
    if is_duckdb(start):
        return open_duckdb(path, asked, finder)
    if start.startswith(_WORKBOOKS):
        return open_sheet(path, asked, finder)
    for magic, advice in _UNREAD_FORMATS.items():
        if start.startswith(magic):
            raise UnopenedError(f"{path} is {advice}.")
    if start[257:262] == b"ustar" and b"\x00" in start:
        raise UnopenedError(f"{path} is a tar archive. Unpack it.")
    encoding = config.encoding or detect_encoding(path)
    with open_text(path, encoding) as text:
        lines = ["".join(line.split()) for line in text.read(4096).split("\n")]
    opening = "".join(line for line in lines if not line.startswith(("#", "//", "```")))
    if opening.startswith(("[{", "[[")):
        raise ChamlError(f"{path} is one JSON array. Save it as JSON Lines, with one object a line.")
    if opening.startswith('{"') and _FEATURE_COLLECTION.search(opening):
        return open_geojson(path, encoding)
    if opening.startswith('{"'):
        return open_json_lines(path, encoding)
    return open_delimited(path, encoding, finder)


def _open_file(path: Location, config: ReadConfig, finder: RoleFinder, scratch: Path) -> InputTable:
    """What a URL names is fetched to the folder `scratch`, which must outlast the reading of the table."""
    user_column = finder.given.get("user_id", "")
    if path.parent.name == DELTA_LOG:
        return _with_partitions(open_delta(path, scratch, user_column), path.parent)
    with naming_failures(name := shown(path, user_column)):
        file = NamedFile(name, path.download(scratch / "file") if isinstance(path, Url) else path)
        return _with_partitions(_open(file, config, finder), path)


def fresh_key(sources: Sequence[Source]) -> str | None:
    """Return a new cache key if no digest tells whether the rows have changed, as with a DataFrame or a view."""
    has_frames = not all(isinstance(source, str | Path) for source in sources)
    return uuid4().hex if has_frames or any(map(has_rows_elsewhere, source_files(sources))) else None


def open_sources(
    sources: Sequence[Source],
    config: ReadConfig,
    finder: RoleFinder,
    leave_out: Sequence[Location],
    left_out: list[Location],
) -> Iterator[InputTable]:
    """Read each table before asking for the next.

    Files of folders that are not read are added to `left_out`, unless they are in `leave_out`.
    """
    named = {location(source).resolve() for source in given_paths(sources)}
    unwanted, listing = {path.resolve() for path in leave_out} - named, list_sources(sources)
    left_out += [path for path in listing.left_out if path.resolve() not in unwanted]
    needs_points = finder.kind is PLACES or not config.place_tables
    for path in listing.files:
        if path.resolve() in unwanted:
            continue
        if config.rejects and path.resolve() == location(config.rejects).resolve():
            raise ChamlError(f"--rejects would overwrite the input {shown(path)}. Give another name.")
        with tempfile.TemporaryDirectory(prefix="chaml-") as scratch:
            try:
                table = _with_points(_open_file(path, config, finder, Path(scratch)), finder, needs_points)
                if path in listing.doubtful and table.columns:
                    finder.assign(table.name, table.columns)
            except ChamlError as error:
                # One that could not be fetched or unpacked is no stray file, and one alone has to be the data.
                may_be_stray = path in listing.doubtful and not isinstance(error, UnreadableError | UnopenedError)
                if not may_be_stray or len(listing.files) == 1:
                    raise
                left_out.append(path)
                continue
            yield table
    for source in sources:
        if not isinstance(source, str | Path):
            yield _with_points(open_frame(source, f"The DataFrame of {finder.kind.name}"), finder, False)


def _with_points(table: InputTable, finder: RoleFinder, look_everywhere: bool) -> InputTable:
    open_roles = {"lat", "user_lat"}.intersection(finder.kind.roles) - finder.named_roles(table.columns)
    with naming_failures(table.name):
        return with_points(table, open_roles, finder.given.values(), look_everywhere)
