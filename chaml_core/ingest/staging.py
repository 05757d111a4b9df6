"""Streams inputs of any format into the DuckDB table `staged`, with cells cleaned and numbers parsed."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa
import pyarrow.compute as pc

from chaml_core.ingest.column_names import ROLES, fold
from chaml_core.ingest.config import ReadConfig
from chaml_core.ingest.formats import naming_failures, open_file
from chaml_core.ingest.report import FileReport
from chaml_core.ingest.roles import PLACES, Kind, RoleFinder
from chaml_core.ingest.sources import Source, source_files
from chaml_core.ingest.table import Batch, Table
from chaml_core.ingest.typed import open_frame
from chaml_core.runtime.errors import ChamlError
from chaml_core.storage.database import statement

_SCHEMA = ("macro_text", "macro_name", "macro_blank", "macro_degrees", "macro_point", "macro_cell", "macro_km")
_LABELS = ("request_id", "user_id", "poi_id", "city", "category")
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


def _as_label(values: pa.Array) -> pa.Array:
    if pa.types.is_binary(values.type) or pa.types.is_large_binary(values.type):
        return values.cast(pa.string())
    if not pa.types.is_floating(values.type):
        return values
    # One missing value makes pandas turn a column of whole ids into floats. 7.0 is then the id 7.
    values = pc.if_else(pc.is_finite(values), values, None)
    whole = pc.and_(pc.equal(pc.floor(values), values), pc.less(pc.abs(values), 2.0**63))
    return pc.coalesce(pc.if_else(whole, values, None).cast(pa.int64()).cast(pa.string()), values.cast(pa.string()))


def _by_role(batch: Batch, roles: Sequence[str]) -> pa.RecordBatch:
    columns = dict.fromkeys(ROLES, pa.nulls(len(batch.lines), pa.string()))
    for role, values in zip(roles, batch.columns, strict=True):
        plain = values.dictionary_decode() if pa.types.is_dictionary(values.type) else values
        columns[role] = _as_label(plain) if role in _LABELS or role not in ROLES else plain
    return pa.record_batch({"line": batch.lines, **columns})


def _groups(batches: Iterable[Batch]) -> Iterator[list[Batch]]:
    group = []
    for batch in batches:
        group.append(batch)
        if len(group) == _BATCHES_PER_INSERT:
            yield group
            group = []
    if group:
        yield group


@dataclass
class Staging:
    """One reading in progress: its connection, its files by number, and what it has to tell the user."""

    connection: duckdb.DuckDBPyConnection
    config: ReadConfig
    files: list[StagedFile] = field(default_factory=list)
    assumptions: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        if self.config.city is not None and not self.config.city.strip():
            raise ChamlError("--city is empty. Give the city's name.")
        for name in (*_SCHEMA, "create_staged", "create_rejected"):
            self.run(name)

    def run(self, name: str, **parameters: Any) -> list[Any]:
        """Execute `sql/ingest/<name>.sql` and return its rows."""
        return self.connection.execute(statement(f"ingest/{name}"), parameters).fetchall()

    def select(self, name: str, **parameters: Any) -> duckdb.DuckDBPyRelation:
        return self.connection.sql(statement(f"ingest/{name}"), params=parameters or None)

    def add(
        self, sources: Sequence[Source], kind: Kind, leave_out: Sequence[Path] = (), finder: RoleFinder | None = None
    ) -> None:
        """Stage `sources`. Files in `leave_out` are skipped when a folder or a glob brings them in."""
        finder = finder or RoleFinder(kind, self.config.columns)
        named = {Path(source).resolve() for source in sources if isinstance(source, str | Path)}
        unwanted = {path.resolve() for path in leave_out} - named
        for path in source_files(sources):
            if path.resolve() in unwanted:
                continue
            if self.config.rejects and path.resolve() == Path(self.config.rejects).resolve():
                raise ChamlError(f"--rejects would overwrite the input {path}. Give another name.")
            self._add_table(open_file(path, self.config, finder), finder)
        for source in sources:
            if not isinstance(source, str | Path):
                self._add_table(open_frame(source, f"The DataFrame of {kind.name}"), finder)

    def _clock(self, columns: dict[str, str]) -> str | None:
        if self.config.timezone:
            return self.config.timezone
        name = fold(columns.get("timestamp", ""))
        if "utc" in name or "gmt" in name:
            return "UTC"
        if "timezone" in columns:
            return None
        return "local" if "local" in name else "UTC"

    def _add_table(self, table: Table, finder: RoleFinder) -> None:
        positions, notes = finder.assign(table.name, table.columns) if table.columns else ({}, [])
        columns = {role: table.columns[position] for role, position in positions.items()}
        # The parts of one export would repeat every remark.
        if not any(file.report.columns == columns for file in self.files):
            self.assumptions += notes
        clock = self._clock(columns)
        with naming_failures(table.name):
            batches = table.batches(list(positions.values())) if positions else iter([])
            rows = sum(self._insert(group, list(positions), finder.kind, clock) for group in _groups(batches))
        report = FileReport(
            name=table.name,
            kind=finder.kind.name,
            format=table.format,
            encoding=table.encoding,
            layout=table.layout,
            columns=columns,
            rows=rows,
        )
        self.files.append(StagedFile(finder.kind, report, table.row_word, clock, frozenset(finder.given)))

    def _stage_batch(self, kind: Kind, clock: str | None) -> None:
        self.run(
            "stage",
            file=len(self.files),
            listed=kind is PLACES,
            city=self.config.city,
            clock=clock,
            keep_time_text=self.config.time_format is not None,
        )

    def _insert(self, batches: list[Batch], roles: list[str], kind: Kind, clock: str | None) -> int:
        rows = pa.Table.from_batches([_by_role(batch, roles) for batch in batches])
        if pa.types.is_float32(rows["timestamp"].type):
            self.warnings.append("Times are 32-bit floats, too coarse to order visits under two minutes apart.")
        self.connection.register("batch", rows)
        self._stage_batch(kind, clock)
        self.connection.unregister("batch")
        ragged = [row for batch in batches for row in batch.ragged]
        if ragged:
            lines, texts = zip(*ragged, strict=True)
            self.connection.register("ragged", pa.table({"line": lines, "text": texts}))
            self.run("stage_ragged", file=len(self.files))
            self.connection.unregister("ragged")
        return rows.num_rows + len(ragged)
