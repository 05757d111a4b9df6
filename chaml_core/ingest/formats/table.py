"""One shape for every format: column names, and rows in Arrow batches."""

from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice

import pyarrow as pa

from chaml_core.ingest.limits import MAX_COLUMNS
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
