"""One shape for every format: column names, and rows in Arrow batches."""

from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice

import pyarrow as pa
import pyarrow.compute as pc

from chaml_core.ingest.limits import MAX_CELL_BYTES, MAX_COLUMNS
from chaml_core.runtime.errors import ChamlError

BATCH_ROWS = 16_384

# A line's number, and its cells or, if it cannot be split into them, its text.
Record = tuple[int, Sequence[str | None] | str]


@dataclass(frozen=True)
class Batch:
    lines: pa.Array
    columns: list[pa.Array]
    ragged: list[tuple[int, str]] = field(default_factory=list)


Batches = Generator[Batch, None, None]


@dataclass(frozen=True)
class InputTable:
    """An opened input. `batches` takes the positions of the columns wanted, and reads only those."""

    name: str
    format: str
    columns: list[str]
    batches: Callable[[list[int]], Batches]
    row_word: str = "row"
    encoding: str | None = None
    layout: str | None = None
    geometries: Mapping[str, str | None] = field(default_factory=dict)  # declared ones, with any reference system
    utc_columns: Sequence[str] = ()  # times that state no zone, and are UTC by their format's custom

    def __post_init__(self) -> None:
        check_width(self.name, len(self.columns))


def with_columns(
    table: InputTable, names: list[str], sources: list[int], derive: Callable[..., list[pa.Array]]
) -> InputTable:
    """Append the columns `names`, which `derive` makes of those at `sources`."""
    width = len(table.columns)

    def batches(positions: list[int]) -> Batches:
        is_wanted = max(positions) >= width
        stored = list(dict.fromkeys([*(at for at in positions if at < width), *(sources if is_wanted else [])]))
        for batch in table.batches(stored):
            found = dict(zip(stored, batch.columns, strict=True))
            if is_wanted:
                found.update(enumerate(derive(*(found[source] for source in sources)), width))
            yield replace(batch, columns=[found[position] for position in positions])

    return replace(table, columns=[*table.columns, *names], batches=batches)


def check_width(name: object, width: int) -> None:
    if width > MAX_COLUMNS:
        raise ChamlError(f"{name} has more than {MAX_COLUMNS:,} columns. Keep only those that are needed.")


def cell_sizes(values: pa.Array) -> pa.Array:
    """Return the bytes of each cell of text, without unpacking a dictionary. Other types give none."""
    if pa.types.is_dictionary(values.type):
        sizes = cell_sizes(values.dictionary)
        return sizes.take(values.indices) if len(sizes) else sizes
    is_text = values.type in (pa.string(), pa.large_string(), pa.binary(), pa.large_binary())
    return pc.binary_length(values) if is_text else pa.array([], pa.int32())


def check_cells(name: object, batch: Batch) -> Batch:
    if any((pc.max(cell_sizes(values)).as_py() or 0) > MAX_CELL_BYTES for values in batch.columns):
        raise ChamlError(f"{name} has a cell of more than {MAX_CELL_BYTES:,} bytes, which is the limit.")
    return batch


def text_batches(records: Iterable[Record], positions: list[int]) -> Batches:
    """Gather records into batches of text columns."""
    remaining = iter(records)
    while chunk := list(islice(remaining, BATCH_ROWS)):
        whole = [record for record in chunk if not isinstance(record[1], str)]
        yield Batch(
            lines=pa.array([line for line, _ in whole], pa.int64()),
            columns=[pa.array([cells[position] for _, cells in whole], pa.string()) for position in positions],
            ragged=[(line, text.strip()[:200]) for line, text in chunk if isinstance(text, str)],
        )
