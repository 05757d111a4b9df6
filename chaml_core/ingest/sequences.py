"""Reads rows of sequences: a user, a time, and any further columns that the caller names."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa

from chaml_core.ingest.config import ReadConfig
from chaml_core.ingest.rejects import account_for_rejects, count_by_reason
from chaml_core.ingest.report import dropped_note
from chaml_core.ingest.roles import Kind, RoleFinder
from chaml_core.ingest.sources import Source
from chaml_core.ingest.staging import Staging
from chaml_core.ingest.times import check_timezone, settle_times
from chaml_core.runtime.errors import ChamlError
from chaml_core.runtime.text import fold
from chaml_core.storage.urls import location

Column = tuple[str, str]  # the flag that asked for it, and its name


class _Flagged(Kind):
    def option(self, role: str, column: str = "NAME") -> str:
        return f"{role} {shlex.quote(column)}"


_ROWS = _Flagged("events", ("user_id", "timestamp"), ())


class _NamedColumns(RoleFinder):
    """Guesses nothing: every column is named. One column may serve twice."""

    def __init__(self, user: str, time: str, cells: Sequence[Column]) -> None:
        super().__init__(_ROWS, {})
        self._wanted = {"user_id": ("--user", user), "timestamp": ("--time", time)}
        self._wanted |= {f"cell_{number}": column for number, column in enumerate(cells)}
        self.given = {role: name for role, (_, name) in self._wanted.items()}

    def named_roles(self, columns: Sequence[str]) -> set[str]:
        return set(map(fold, columns)) & set(map(fold, self.given.values())) - {""}

    def fits(self, columns: Sequence[str]) -> bool:
        return self.named_roles(columns) == self.named_roles(list(self.given.values()))

    def assign(self, file: str, columns: Sequence[str]) -> tuple[dict[str, int], list[str]]:
        return {role: self._position(file, columns, flag, name) for role, (flag, name) in self._wanted.items()}, []


class _CellStaging(Staging):
    def _clock(self, columns: dict[str, str]) -> str:
        return self.config.timezone or "UTC"  # with no places, a column named local_time has no zone to look up

    def _stage_batch(self, file: int) -> None:
        super()._stage_batch(file)
        self.run("stage_sequence_cells", file=file)


@dataclass(frozen=True)
class SequenceLog:
    """`table` has user_id, time_us and `cells`, a list of text, and is ordered by user and time."""

    table: pa.Table
    notes: list[str]


def read_sequences(
    sources: Sequence[Source], user: str, time: str, cells: Sequence[Column], config: ReadConfig
) -> SequenceLog:
    """A row needs a user and a time. Any of its `cells` may be missing."""
    if config.timezone == "local":
        raise ChamlError("--timezone local needs places, and sequences have none. Give a zone, or leave it out.")
    check_timezone(config.timezone)
    with _CellStaging(config) as staging:
        staging.run("create_sequence_cells")
        staging.add(
            sources, _ROWS, [location(config.rejects)] if config.rejects else [], _NamedColumns(user, time, cells)
        )
        settle_times(staging)
        staging.run("judge_sequences")
        staging.run("reject_sequence_rows")
        try:
            losses = account_for_rejects(staging)
        except ChamlError as error:
            message = str(error).replace("--column user_id=", "--user ").replace("--column timestamp=", "--time ")
            raise ChamlError(message) from None
        table = staging.select("sequences").to_arrow_table()
    if not len(table):
        names = ", ".join(file.report.name for file in staging.files[:5])
        raise ChamlError(f"{names or 'The input'}: no sequences. It has no row with a user and a time.")
    dropped = dropped_note("Rows", count_by_reason(staging, losses, _ROWS))
    return SequenceLog(table, [*staging.assumptions, *dropped, *dict.fromkeys(staging.warnings)])
