"""Opens inputs whose columns have types: Parquet, a table in a DuckDB file, a DataFrame."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from chaml_core.ingest.formats.parquet_sizes import check_parquet
from chaml_core.ingest.formats.table import BATCH_ROWS, Batch, Batches, InputTable
from chaml_core.ingest.formats.text import File, on_disk, open_bytes
from chaml_core.ingest.formats.values import as_text
from chaml_core.ingest.limits import MAX_ROWS, check_rows
from chaml_core.ingest.roles import RoleFinder
from chaml_core.runtime.errors import ChamlError
from chaml_core.runtime.settings import suggestion
from chaml_core.storage.database import connect, statement
from chaml_core.storage.urls import Location

if TYPE_CHECKING:
    import pandas


def _numbered(batches: Iterable[list[pa.Array]]) -> Batches:
    first = 1
    for columns in batches:
        rows = len(columns[0])
        yield Batch(pa.array(np.arange(first, first + rows)), columns)
        first += rows


def _leaves(field: pa.Field) -> list[tuple[str, list[int]]]:
    """Each name, as in `names.primary`, with the way to it through the structs."""
    if not pa.types.is_struct(field.type) or not field.type.num_fields:
        return [(field.name, [])]
    return [(f"{field.name}.{name}", [at, *way]) for at, inner in enumerate(field.type) for name, way in _leaves(inner)]


def _geometries(schema: pa.Schema) -> dict[str, str | None]:
    """What GeoParquet or GeoArrow declares. Of several geometries in a GeoParquet file, only the main one."""
    try:
        if geo := json.loads((schema.metadata or {}).get(b"geo", "null")):
            declared = {geo["primary_column"]: geo["columns"][geo["primary_column"]]}
        else:
            declared = {
                field.name: json.loads(field.metadata.get(b"ARROW:extension:metadata") or "{}")
                for field in schema
                if (field.metadata or {}).get(b"ARROW:extension:name", b"").startswith(b"geoarrow.")
            }
        systems = {name: about.get("crs") for name, about in declared.items()}
    except (ValueError, LookupError, TypeError, AttributeError):
        return {}
    return {name: json.dumps(crs) if isinstance(crs, dict) else crs for name, crs in systems.items()}


def _leaf(values: pa.Array, way: list[int]) -> pa.Array:
    values = pc.struct_field(values, way) if way else values
    if pa.types.is_string_view(values.type) or pa.types.is_binary_view(values.type):
        return values.cast(pa.string() if pa.types.is_string_view(values.type) else pa.binary())
    return values


def typed_table(
    name: str, kind: str, schema: pa.Schema, read: Callable[[list[int]], Iterable[list[pa.Array]]]
) -> InputTable:
    """`read` gives the stored columns at some positions. A struct's fields become columns, as a JSON object's do."""
    geometries = _geometries(schema)
    leaves: list[list[tuple[str, list[int]]]] = [
        [(field.name, [])] if field.name in geometries else _leaves(field) for field in schema
    ]
    # A struct's first field takes its place and the rest go last, so the other columns keep their positions.
    columns = [(at, *found[0]) for at, found in enumerate(leaves)]
    columns += [(at, *leaf) for at, found in enumerate(leaves) for leaf in found[1:]]

    def batches(positions: list[int]) -> Iterator[list[pa.Array]]:
        wanted = [columns[position] for position in positions]
        stored = list(dict.fromkeys(at for at, _, _ in wanted))
        for batch in read(stored):
            yield [_leaf(batch[stored.index(at)], way) for at, _, way in wanted]

    names = [name for _, name, _ in columns]
    return InputTable(name, kind, names, lambda positions: _numbered(batches(positions)), geometries=geometries)


def open_parquet(path: File) -> InputTable:
    with open_bytes(path) as stream:
        file = pq.ParquetFile(stream, arrow_extensions_enabled=True)
        schema, native = file.schema_arrow, _native_geometries(file)
        of_spark = [column.path for column in file.schema if column.physical_type == "INT96"]

    def read(positions: list[int]) -> Iterator[list[pa.Array]]:
        wanted = [schema.names[position] for position in positions]
        if repeated := [name for name in wanted if schema.names.count(name) > 1]:
            raise ChamlError(f"{path} has two columns named {repeated[0]!r}. Rename one.")
        with open_bytes(path) as stream:
            file = pq.ParquetFile(stream, pre_buffer=False, buffer_size=2**20, arrow_extensions_enabled=True)
            check_parquet(path, file.metadata, wanted)
            for batch in file.iter_batches(BATCH_ROWS, columns=wanted, use_threads=False):
                yield [batch.column(name) for name in wanted]

    table = typed_table(str(path), "Parquet", schema, read)
    return replace(table, geometries=table.geometries or native, utc_columns=of_spark)


def _native_geometries(file: pq.ParquetFile) -> dict[str, str | None]:
    """Parquet's own geometry type, which Arrow reads as plain bytes."""
    types = {column.path: str(column.logical_type) for column in file.schema}
    found = {
        name: re.fullmatch(r"Geo\w+\(crs=(.*?)(, algorithm=\w+)?\)", kind, re.DOTALL) for name, kind in types.items()
    }
    return {name: match[1].replace("srid:", "EPSG:") or None for name, match in found.items() if match}


def choose_table(path: File, columns: dict[str, list[str]], asked: str | None, finder: RoleFinder) -> str:
    if not columns:
        raise ChamlError(f"{path} has no table.")
    if asked is not None:
        for name in columns:
            if name.casefold() == asked.casefold():
                return name
        raise ChamlError(f"{path} has no table {asked!r}. {suggestion(asked, columns)}")
    fitting = [name for name in columns if finder.fits(columns[name])] or list(columns)
    if len(fitting) == 1:
        return fitting[0]
    for name in columns if finder.kind.name != "events" else ():
        if name.casefold() == finder.kind.name:
            return name
    remedy = "Choose one: --table NAME." if finder.kind.name == "events" else f"Name it {finder.kind.name!r}."
    raise ChamlError(f"{path}: the {finder.kind.name} could be in any of the tables {', '.join(fitting)}. {remedy}")


def is_duckdb(start: bytes) -> bool:
    return start[8:12] == b"DUCK" and b"\x00" in start


def has_rows_elsewhere(file: Location) -> bool:
    """Whether it is a DuckDB file whose rows can change while its bytes do not: behind a view, or in its `.wal`."""
    if not isinstance(file, Path):
        return file.name.endswith((".duckdb", ".ddb", ".db"))
    with file.open("rb") as stream:
        if not is_duckdb(stream.read(4096)):
            return False
    try:
        with connect(file) as connection:
            views = connection.sql("FROM duckdb_views() WHERE NOT internal").fetchall()
    except (duckdb.Error, ChamlError):
        return True  # reading it says what is wrong
    return bool(views) or Path(f"{file.resolve()}.wal").exists()


def open_duckdb(path: File, asked: str | None, finder: RoleFinder) -> InputTable:
    with connect(on_disk(path)) as connection:
        tables = connection.execute(statement("ingest/tables")).fetchall()
        chosen = choose_table(path, {name: names for name, _, names in tables}, asked, finder)
        quoted = next(quoted for name, quoted, _ in tables if name == chosen)
        schema = connection.sql(f"FROM {quoted} LIMIT 0").to_arrow_table().schema
        ((rows,),) = connection.sql(f"SELECT count(*) FROM (FROM {quoted} LIMIT {MAX_ROWS + 1})").fetchall()
        check_rows(path, rows, MAX_ROWS if has_rows_elsewhere(on_disk(path)) else on_disk(path).stat().st_size)

    def read(positions: list[int]) -> Iterator[list[pa.Array]]:
        with connect(on_disk(path)) as connection:
            rows = connection.sql(f"SELECT {', '.join(f'#{position + 1}' for position in positions)} FROM {quoted}")
            for batch in rows.to_arrow_reader(BATCH_ROWS):
                yield batch.columns

    return typed_table(str(path), f"DuckDB table {chosen}", schema, read)


def _series_to_arrow(series: "pandas.Series") -> pa.Array:
    try:
        values = pa.array(series, from_pandas=True) if series.dtype != object else None
    except (pa.ArrowException, TypeError):
        values = None
    if values is None:
        # Python objects may be of mixed types and zones, and Arrow would force them all to the first one's.
        texts = [None if missing else as_text(value) for value, missing in zip(series, series.isna(), strict=True)]
        return pa.array(texts, pa.string())
    return values.combine_chunks() if isinstance(values, pa.ChunkedArray) else values


def open_frame(frame: "pandas.DataFrame", name: str) -> InputTable:
    import pandas

    if not isinstance(frame, pandas.DataFrame):
        raise ChamlError(f"Give a path or a pandas DataFrame, not a {type(frame).__name__}.")
    if levels := [level for level in frame.index.names if level is not None and level not in frame.columns]:
        frame = frame.reset_index(levels)

    def batches(positions: list[int]) -> Iterator[list[pa.Array]]:
        for start in range(0, len(frame), BATCH_ROWS):
            yield [_series_to_arrow(frame.iloc[start : start + BATCH_ROWS, position]) for position in positions]

    # A GeoDataFrame's geometries turn into WKT above, which does not say their reference system.
    shapes = (
        [column for column, kind in frame.dtypes.items() if kind.name == "geometry"]
        if hasattr(type(frame), "crs")
        else []
    )
    geometries = {str(column): frame[column].crs and frame[column].crs.to_wkt() for column in shapes}
    columns = list(map(str, frame.columns))
    return InputTable(
        name, "DataFrame", columns, lambda positions: _numbered(batches(positions)), geometries=geometries
    )
