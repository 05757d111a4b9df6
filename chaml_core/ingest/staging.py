"""Streams inputs of any format into the DuckDB table `staged`, cleaned and with numbers parsed."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import duckdb
import pyarrow as pa
import pyarrow.compute as pc

from chaml_core.data.signal_config import CELL, NO_SIGNALS, SignalConfig
from chaml_core.data.zones import add_zone_functions
from chaml_core.ingest.column_names import ROLES
from chaml_core.ingest.config import ReadConfig
from chaml_core.ingest.formats import naming_failures
from chaml_core.ingest.labels import as_categories, as_label
from chaml_core.ingest.opening import open_sources
from chaml_core.ingest.report import FileReport
from chaml_core.ingest.roles import PLACES, Kind, RoleFinder
from chaml_core.ingest.signals import doubts_about, field_of, find_signals, signal_lists
from chaml_core.ingest.sources import Source, named_few
from chaml_core.ingest.table import Batch, Table
from chaml_core.runtime.errors import ChamlError
from chaml_core.runtime.text import fold
from chaml_core.storage.database import connect, statement
from chaml_core.storage.urls import Location

_LABELS = ("request_id", "user_id", "poi_id", "city", "category", "name")
_ANSWER_ROLES = ("poi_id", "lat", "lon", "category")
_BATCHES_PER_INSERT = 16


@dataclass(frozen=True)
class StagedFile:
    """`clock` is the zone of times that state none, or None if the file's zone column gives it."""

    kind: Kind
    report: FileReport
    row_word: str
    clock: str | None
    explicit_roles: frozenset[str]

    def at(self, line: int) -> str:
        return f"{self.report.name}, {self.row_word} {line}"


def plain_column(role: str, values: pa.Array) -> pa.Array:
    """Without dictionary encoding, and with ids and names that are floats or bytes as text."""
    plain = values.dictionary_decode() if pa.types.is_dictionary(values.type) else values
    return as_label(plain) if role in _LABELS or role not in ROLES else plain


def batches_by_role(table: Table, positions: dict[str, int]) -> Iterator[Batch]:
    """The columns at `positions`, with any list of categories as one."""
    for batch in table.batches(list(positions.values())):
        if "category" in positions:
            at = list(positions).index("category")
            batch.columns[at] = as_categories(batch.columns[at], table.columns[positions["category"]])
        yield batch


def _by_role(batch: Batch, roles: Sequence[str]) -> pa.RecordBatch:
    columns = dict.fromkeys(ROLES, pa.nulls(len(batch.lines), pa.string()))
    columns |= {role: plain_column(role, values) for role, values in zip(roles, batch.columns, strict=True)}
    return pa.record_batch({"line": batch.lines, **columns})


def clock_of(columns: dict[str, str]) -> str | None:
    """The zone that the columns' names imply for times that state none, or None if a zone column gives it."""
    name = fold(columns.get("timestamp", ""))
    if "utc" in name or "gmt" in name:
        return "UTC"
    if "timezone" in columns:
        return None
    return "local" if "local" in name else "UTC"


def _groups(batches: Iterable[Batch]) -> Iterator[list[Batch]]:
    group = []
    for batch in batches:
        group.append(batch)
        if len(group) == _BATCHES_PER_INSERT:
            yield group
            group = []
    if group:
        yield group


class Staging:
    """One reading in progress: its files by number, what it has to tell the user, and DuckDB once that is needed."""

    def __init__(self, config: ReadConfig, signals: SignalConfig = NO_SIGNALS) -> None:
        if config.city is not None and not config.city.strip():
            raise ChamlError("--city is empty. Give the city's name.")
        self.config, self.signals = config, signals
        self.files: list[StagedFile] = []
        self.last_lines: dict[int, int] = {}  # by file, the number of its last row
        self.assumptions: list[str] = []
        self.warnings: list[str] = []
        self.left_out: list[str] = []
        self._resources = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._resources.close()

    @cached_property
    def connection(self) -> duckdb.DuckDBPyConnection:
        connection = self._resources.enter_context(connect())
        add_zone_functions(connection)
        return connection.execute(statement("ingest/macros")).execute(statement("ingest/create_tables"))

    def run(self, name: str, **parameters: Any) -> list[Any]:
        """Execute `sql/ingest/<name>.sql` and return its rows."""
        return self.connection.execute(statement(f"ingest/{name}"), parameters).fetchall()

    def select(self, name: str, **parameters: Any) -> duckdb.DuckDBPyRelation:
        return self.connection.sql(statement(f"ingest/{name}"), params=parameters or None)

    def open(
        self, sources: Sequence[Source], finder: RoleFinder, leave_out: Sequence[Location] = ()
    ) -> Iterator[Table]:
        """Read each table before asking for the next. Files in `leave_out` are skipped unless they are named."""
        if left_out := (yield from open_sources(sources, self.config, finder, leave_out)):
            self.left_out += map(str, left_out)
            self.warnings.append(
                f"Files that are left out, since their names or columns are not those of {finder.kind.name}: "
                f"{named_few(left_out)}. One that is given by its own name is read."
            )

    def register(self, table: Table, finder: RoleFinder) -> dict[str, int]:
        """Append `table` to `files`, with no rows counted yet, and return each role's and signal's position."""
        positions, notes = finder.assign(table.name, table.columns) if table.columns else ({}, [])
        columns = {role: table.columns[position] for role, position in positions.items()}
        signals = self._find_signals(table, finder.kind, positions)
        read = {*positions.values(), *signals.values()}
        # The parts of one export would repeat every remark.
        if not any(file.report.columns == columns for file in self.files):
            self.assumptions += notes
        report = FileReport(
            name=table.name,
            kind=finder.kind.name,
            format=table.format,
            encoding=table.encoding,
            layout=table.layout,
            columns=columns,
            signals=[name for name in self.signals.columns if field_of(name) in signals],
            ignored=[column for position, column in enumerate(table.columns) if position not in read and column],
            rows=0,
        )
        clock = self._clock(columns)
        self.files.append(StagedFile(finder.kind, report, table.row_word, clock, frozenset(finder.given)))
        return positions | signals

    def _find_signals(self, table: Table, kind: Kind, roles: dict[str, int]) -> dict[str, int]:
        try:
            found = find_signals(self.signals.wanted_in(kind.name), table.columns)
        except ChamlError as error:
            raise ChamlError(f"{table.name} {error}") from None
        for name in self.signals.context_features:
            for role in _ANSWER_ROLES:
                if role in roles and roles[role] == found.get(field_of(name)):
                    raise ChamlError(f"{name!r} is the visited place's {role}. As a context feature it is the answer.")
        return found

    def _clock(self, columns: dict[str, str]) -> str | None:
        return self.config.timezone or clock_of(columns)

    def add(
        self,
        sources: Sequence[Source],
        kind: Kind,
        leave_out: Sequence[Location] = (),
        finder: RoleFinder | None = None,
    ) -> None:
        """Stream `sources` into the table `staged`."""
        finder = finder or RoleFinder(kind, self.config.columns)
        for table in self.open(sources, finder, leave_out):
            positions = self.register(table, finder)
            if not positions:
                continue
            with naming_failures(table.name):
                for group in _groups(batches_by_role(table, positions)):
                    self.files[-1].report.rows += self.insert(len(self.files) - 1, group, list(positions))

    def check_time_type(self, time_type: pa.DataType) -> None:
        if pa.types.is_float32(time_type):
            self.warnings.append("Times are 32-bit floats, too coarse to order visits under two minutes apart.")

    def insert(self, file: int, batches: list[Batch], roles: list[str]) -> int:
        """Stage batches of the file of this number, and return how many rows they have."""
        rows = pa.Table.from_batches([_by_role(batch, roles) for batch in batches])
        self.check_time_type(rows["timestamp"].type)
        self.connection.register("batch", rows)
        if self.signals.columns:
            self._stage_signals(file, rows)
        self._stage_batch(file)
        self.connection.unregister("batch")
        ragged = [row for batch in batches for row in batch.ragged]
        self.last_lines[file] = max(pc.max(rows["line"]).as_py() or 0, ragged[-1][0] if ragged else 0)
        if ragged:
            lines, texts = zip(*ragged, strict=True)
            self.connection.register("ragged", pa.table({"line": lines, "text": texts}))
            self.run("stage_ragged", file=file)
            self.connection.unregister("ragged")
        return rows.num_rows + len(ragged)

    def _stage_signals(self, file: int, rows: pa.Table) -> None:
        cells = dict(zip(rows.column_names, rows.columns, strict=True))
        for name in self.files[file].report.signals if not self.files[file].report.rows else ():  # by its first rows
            self.warnings += doubts_about(name, cells[field_of(name)])
        lists = {
            column: signal_lists(cells, names, len(rows)) if names else pa.nulls(len(rows), pa.list_(CELL))
            for column, names in self.signals.lists.items()
        }
        staged = pa.table({"file": pa.repeat(file, len(rows)), "line": rows["line"], **lists})
        self.connection.from_arrow(staged).insert_into("staged_signals")

    def _stage_batch(self, file: int) -> None:
        self.run(
            "stage",
            file=file,
            listed=self.files[file].kind is PLACES,
            city=self.config.city,
            clock=self.files[file].clock,
            keep_time_text=self.config.time_format is not None,
        )
        if self.files[file].kind is PLACES:
            has_closed = "closed" in self.files[file].report.columns
            self.run("stage_place_details", file=file, city=self.config.city, has_closed=has_closed)
