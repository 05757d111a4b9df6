"""Opens inputs whose columns have types: Parquet, a table in a DuckDB file, a DataFrame."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from chaml_core.ingest.roles import RoleFinder
from chaml_core.ingest.table import BATCH_ROWS, Batch, Table
from chaml_core.ingest.text import open_bytes
from chaml_core.runtime.errors import ChamlError
from chaml_core.runtime.settings import suggestion
from chaml_core.storage.database import statement

if TYPE_CHECKING:
    import pandas


def _numbered(batches: Iterable[list[pa.Array]]) -> Iterator[Batch]:
    first = 1
    for columns in batches:
        rows = len(columns[0])
        yield Batch(pa.array(np.arange(first, first + rows)), columns)
        first += rows


def open_parquet(path: Path) -> Table:
    with open_bytes(path) as stream:
        columns = pq.ParquetFile(stream).schema_arrow.names

    def batches(positions: list[int]) -> Iterator[list[pa.Array]]:
        wanted = [columns[position] for position in positions]
        if repeated := [name for name in wanted if columns.count(name) > 1]:
            raise ChamlError(f"{path} has two columns named {repeated[0]!r}. Rename one.")
        with open_bytes(path) as stream:
            file = pq.ParquetFile(stream, pre_buffer=False, buffer_size=2**20)
            for batch in file.iter_batches(BATCH_ROWS, columns=list(dict.fromkeys(wanted)), use_threads=False):
                yield [batch.column(name) for name in wanted]

    return Table(str(path), "Parquet", columns, lambda positions: _numbered(batches(positions)))


def _connect(path: Path) -> duckdb.DuckDBPyConnection:
    return duckdb.connect(path.absolute(), read_only=True, config={"autoinstall_known_extensions": False})


def _choose_table(path: Path, columns: dict[str, list[str]], asked: str | None, finder: RoleFinder) -> str:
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
    if finder.kind.name != "events" and finder.kind.name in columns:
        return finder.kind.name
    remedy = "Choose one: --table NAME." if finder.kind.name == "events" else f"Name it {finder.kind.name!r}."
    raise ChamlError(f"{path}: the {finder.kind.name} could be in any of the tables {', '.join(fitting)}. {remedy}")


def open_duckdb(path: Path, asked: str | None, finder: RoleFinder) -> Table:
    with _connect(path) as connection:
        tables = connection.execute(statement("ingest/tables")).fetchall()
    columns = {name: names for name, _, names in tables}
    chosen = _choose_table(path, columns, asked, finder)
    quoted = next(quoted for name, quoted, _ in tables if name == chosen)

    def batches(positions: list[int]) -> Iterator[list[pa.Array]]:
        with _connect(path) as connection:
            rows = connection.sql(f"SELECT {', '.join(f'#{position + 1}' for position in positions)} FROM {quoted}")
            for batch in rows.to_arrow_reader(BATCH_ROWS):
                yield batch.columns

    return Table(str(path), f"DuckDB table {chosen}", columns[chosen], lambda positions: _numbered(batches(positions)))


def _as_text(value: Any) -> str:
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _series_to_arrow(series: "pandas.Series") -> pa.Array:
    try:
        values = pa.array(series, from_pandas=True) if series.dtype != object else None
    except pa.ArrowException:
        values = None
    if values is None:
        # Python objects may be of mixed types and zones, and Arrow would force them all to the first one's.
        texts = [None if missing else _as_text(value) for value, missing in zip(series, series.isna(), strict=True)]
        return pa.array(texts, pa.string())
    return values.combine_chunks() if isinstance(values, pa.ChunkedArray) else values


def open_frame(frame: "pandas.DataFrame", name: str) -> Table:
    import pandas

    if not isinstance(frame, pandas.DataFrame):
        raise ChamlError(f"Give a path or a pandas DataFrame, not a {type(frame).__name__}.")
    if levels := [level for level in frame.index.names if level is not None and level not in frame.columns]:
        frame = frame.reset_index(levels)

    def batches(positions: list[int]) -> Iterator[list[pa.Array]]:
        for start in range(0, len(frame), BATCH_ROWS):
            yield [_series_to_arrow(frame.iloc[start : start + BATCH_ROWS, position]) for position in positions]

    return Table(name, "DataFrame", list(map(str, frame.columns)), lambda positions: _numbered(batches(positions)))
