"""Streams inputs of any format into the DuckDB table `staged`, trimmed and with numbers parsed."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cache
from itertools import islice
from typing import Any

import duckdb
import pyarrow as pa
import pyarrow.compute as pc

from chaml_core.data.signal_cells import has_no_weight, signal_lists
from chaml_core.data.signal_config import CELL, EVENT_SIGNALS, NO_SIGNALS, SignalConfig
from chaml_core.data.zones import add_zone_functions, find_zone, zone_names
from chaml_core.ingest.column_names import ROLES
from chaml_core.ingest.config import ReadConfig
from chaml_core.ingest.folders import shown
from chaml_core.ingest.formats.opening import naming_failures, open_sources
from chaml_core.ingest.formats.table import Batch, InputTable, check_cells
from chaml_core.ingest.formats.values import as_categories, as_label
from chaml_core.ingest.problems import Problem
from chaml_core.ingest.report import FileReport
from chaml_core.ingest.roles import EVENTS, PLACES, Kind, RoleFinder
from chaml_core.ingest.signals import doubts_about, field_of, find_signals
from chaml_core.ingest.sources import Source, named_few
from chaml_core.runtime.errors import ChamlError
from chaml_core.runtime.text import fold
from chaml_core.storage.database import connect, statement
from chaml_core.storage.urls import Location, location

_LABELS = ("request_id", "user_id", "poi_id", "city", "category", "name", "merged_into")
_BATCHES_PER_INSERT = 16


@dataclass
class StagedFile:
    kind: Kind
    report: FileReport
    row_word: str
    clock: str | None  # the zone of times that state none, or None if the file's zone column gives it
    explicit_roles: frozenset[str]
    states_zone: bool  # by a zone column or by the time column's name, though its times may not
    last_line: int = 0

    def at(self, line: int) -> str:
        return f"{self.report.name}, {self.row_word} {line}"


@cache
def _statement(name: str) -> str:
    """`times.survey` is the statement under `-- name: survey` in sql/ingest/times.sql."""
    file, _, part = name.partition(".")
    _, *pieces = re.split(r"^-- name: (\w+)\n", statement(f"ingest/{file}"), flags=re.MULTILINE)
    return pieces[pieces.index(part) + 1]


def _names_utc(columns: dict[str, str]) -> bool:
    return bool(re.search("utc|gmt", fold(columns.get("timestamp", ""))))


def _clock_of(columns: dict[str, str]) -> str | None:
    """The zone that the columns' names imply for times that state none, or None if a zone column gives it."""
    if _names_utc(columns):
        return "UTC"
    if "timezone" in columns:
        return None
    return "local" if "local" in fold(columns.get("timestamp", "")) else "UTC"


def _by_role(batch: Batch, names: dict[str, str]) -> pa.RecordBatch:
    """The batch's columns under their roles, with ids and names as text. `names` maps each role to its column."""
    columns = dict.fromkeys(ROLES, pa.nulls(len(batch.lines), pa.string()))
    for (role, name), values in zip(names.items(), batch.columns, strict=True):
        values = values.dictionary_decode() if pa.types.is_dictionary(values.type) else values
        values = as_categories(values, name) if role == "category" else values
        columns[role] = as_label(values) if role in _LABELS or role.startswith(("signal ", "cell_")) else values
    return pa.record_batch({"line": batch.lines, **columns})


class Staging:
    """One reading in progress: its database, its files by number, and the problems found so far."""

    def __init__(self, connection: duckdb.DuckDBPyConnection, config: ReadConfig, signals: SignalConfig) -> None:
        self.connection, self.config, self.signals = connection, config, signals
        self.files: list[StagedFile] = []
        self.problems: list[Problem] = []
        self.left_out: list[str] = []

    def run(self, name: str, /, **parameters: Any) -> list[Any]:
        """Execute a statement of sql/ingest, and return its rows."""
        return self.connection.execute(_statement(name), parameters).fetchall()

    def table(self, name: str, /, **parameters: Any) -> pa.Table:
        return self.relation(name, **parameters).to_arrow_table()

    def relation(self, name: str, /, **parameters: Any) -> duckdb.DuckDBPyRelation:
        return self.connection.sql(_statement(name), params=parameters or None)

    def note(
        self, code: str, where: str | None = None, count: int | None = None, example: str | None = None, **facts: Any
    ) -> None:
        self.problems.append(Problem(code=code, where=where, count=count, example=example, facts=facts))

    def refusal(
        self, code: str, where: str | None = None, count: int | None = None, example: str | None = None, **facts: Any
    ) -> ChamlError:
        return ChamlError(str(Problem(code=code, where=where, count=count, example=example, facts=facts)))

    def at(self, file: int, line: int) -> str:
        return self.files[file].at(line)

    def load(
        self, sources: Sequence[Source], finder: RoleFinder, leave_out: Sequence[Location] = ()
    ) -> Iterator[tuple[int, pa.Table]]:
        """Stream `sources` into `staged`. Yields each file's number with its rows, which SQL then sees as `batch`.

        The rejects file and those in `leave_out` are skipped, unless they are given by name.
        """
        leave_out = [*leave_out, *([location(self.config.rejects)] if self.config.rejects else [])]
        left_out: list[Location] = []
        for table in open_sources(sources, self.config, finder, leave_out, left_out):
            positions = self._add_file(table, finder)
            names = {role: table.columns[position] for role, position in positions.items()}
            with naming_failures(table.name):
                batches = table.batches(list(positions.values()))
                while positions and (group := list(islice(batches, _BATCHES_PER_INSERT))):
                    rows = pa.Table.from_batches([_by_role(check_cells(table.name, batch), names) for batch in group])
                    self.connection.register("batch", rows)
                    self._insert(rows, [row for batch in group for row in batch.ragged])
                    yield len(self.files) - 1, rows
                    self.connection.unregister("batch")
        if left_out:
            unread = [shown(path, finder.given.get("user_id", "")) for path in left_out]
            self.left_out += unread
            self.note("files_left_out", count=len(unread), example=named_few(unread), kind=finder.kind.name)

    def _add_file(self, table: InputTable, finder: RoleFinder) -> dict[str, int]:
        """Append `table` to `files`, and return the position of each role and signal."""
        positions, rivals = finder.assign(table.name, table.columns) if table.columns else ({}, [])
        columns = {role: table.columns[position] for role, position in positions.items()}
        if not any(file.report.columns == columns for file in self.files):  # an export's parts would repeat them
            self.problems += rivals
        positions |= find_signals(table.name, table.columns, positions, self.signals, finder.kind.name)
        report = FileReport(
            name=table.name,
            kind=finder.kind.name,
            format=table.format,
            encoding=table.encoding,
            layout=table.layout,
            columns=columns,
            signals=[name for name in self.signals.columns if field_of(name) in positions],
            ignored=[column for at, column in enumerate(table.columns) if at not in positions.values() and column],
            rows=0,
        )
        implied = "UTC" if columns.get("timestamp") in table.utc_columns else _clock_of(columns)
        states_zone = implied != "UTC" or _names_utc(columns)
        clock, explicit = self.config.timezone or implied, frozenset(finder.given)
        self.files.append(StagedFile(finder.kind, report, table.row_word, clock, explicit, states_zone))
        return positions

    def _insert(self, rows: pa.Table, ragged: list[tuple[int, str]]) -> None:
        number, file = len(self.files) - 1, self.files[-1]
        if pa.types.is_float32(rows["timestamp"].type):
            self.note("coarse_times")
        if self.signals.columns:
            self._insert_signals(number, rows)
        self.run(
            "staging.stage",
            file=number,
            listed=file.kind is PLACES,
            city=self.config.city,
            clock=file.clock,
            keep_time_text=self.config.time_format is not None,
        )
        if ragged:
            lines, texts = zip(*ragged, strict=True)
            self.connection.register("ragged", pa.table({"line": lines, "text": texts}))
            self.run("staging.reject_ragged", file=number)
        file.report.rows += len(rows) + len(ragged)
        file.last_line = max(pc.max(rows["line"]).as_py() or 0, ragged[-1][0] if ragged else 0)

    def _insert_signals(self, number: int, rows: pa.Table) -> None:
        file, signals = self.files[number], self.signals
        values = {name: rows[field_of(name)] for name in file.report.signals}
        for name in values if not file.report.rows else ():  # judged by the first rows
            self.problems += doubts_about(name, values[name])
        columns = {"file": pa.repeat(number, len(rows)), "line": rows["line"]}
        for column, names in signals.lists.items():
            cells = [values.get(name) for name in names]
            columns[column] = signal_lists(cells, len(rows)) if names else pa.nulls(len(rows), pa.list_(CELL))
        staged = pa.table(columns)
        self.connection.from_arrow(staged).insert_into("staged_signals")
        if signals.weight in values and file.kind is EVENTS:
            weightless = staged.select(["file", "line"]).filter(has_no_weight(staged[EVENT_SIGNALS], signals))
            self.connection.from_arrow(weightless).insert_into("weightless")


@contextmanager
def open_staging(config: ReadConfig, signals: SignalConfig = NO_SIGNALS) -> Iterator[Staging]:
    if config.city is not None and not config.city.strip():
        raise ChamlError("--city is empty. Give the city's name.")
    if config.timezone and config.timezone != "local" and find_zone(config.timezone) is None:
        near = get_close_matches(config.timezone, zone_names().values(), 1)
        raise ChamlError(
            f"--timezone {config.timezone}: no such zone. Give a name such as Asia/Tokyo, an offset such as +09:00, "
            "or 'local'." + (f" Did you mean {near[0]!r}?" if near else "")
        )
    with connect() as connection:
        add_zone_functions(connection)
        connection.execute(statement("ingest/macros")).execute(_statement("staging.create_tables"))
        yield Staging(connection, config, signals)
