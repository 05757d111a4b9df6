"""Reads rows of sequences: a user, a time, and any further columns that the caller names."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa

from chaml_core.data.forgotten import ForgottenUsers
from chaml_core.ingest.cleaning.ids import check_spellings, screen_ids
from chaml_core.ingest.cleaning.rejects import account_for_rejects, count_by_reason
from chaml_core.ingest.cleaning.screening import drop_forgotten
from chaml_core.ingest.cleaning.times import timed_rows
from chaml_core.ingest.config import ReadConfig
from chaml_core.ingest.problems import Problem, describe_dropped
from chaml_core.ingest.roles import Kind, RoleFinder
from chaml_core.ingest.sources import Source
from chaml_core.ingest.staging import open_staging
from chaml_core.runtime.errors import ChamlError
from chaml_core.runtime.text import fold

Column = tuple[str, str]  # the flag that asked for it, and its name
_FLAGS = {"user_id": "--user", "timestamp": "--time"}


class _Flagged(Kind):
    def option(self, role: str, column: str = "NAME") -> str:
        return f"{_FLAGS.get(role, role)} {shlex.quote(column)}"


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

    def assign(self, file: str, columns: Sequence[str]) -> tuple[dict[str, int], list[Problem]]:
        return {role: self._position(file, columns, flag, name) for role, (flag, name) in self._wanted.items()}, []


@dataclass(frozen=True)
class SequenceLog:
    """`table` has user_id, time_us and `cells`, a list of text, and is ordered by user and time."""

    table: pa.Table
    notes: list[str]


def read_sequences(
    source: Source, user: str, time: str, cells: Sequence[Column], config: ReadConfig, forgotten: ForgottenUsers
) -> SequenceLog:
    """A row needs a user and a time. Any of its `cells` may be missing."""
    if config.timezone == "local":
        raise ChamlError("--timezone local needs places, and sequences have none. Give a zone, or leave it out.")
    # With no places, even a column named local_time has no zone to look up.
    with open_staging(config.model_copy(update={"timezone": config.timezone or "UTC"})) as staging:
        staging.run("sequences.create_table")
        for file, _ in staging.load([source], _NamedColumns(user, time, cells)):
            staging.run("sequences.stage", file=file)
        drop_forgotten(staging, forgotten)
        screen_ids(staging)
        check_spellings(staging)
        with timed_rows(staging):
            staging.run("sequences.judge")
        dropped = describe_dropped("Rows", count_by_reason(staging, account_for_rejects(staging), _ROWS))
        table = staging.table("sequences.ordered")
    if not len(table):
        names = ", ".join(file.report.name for file in staging.files[:5])
        raise ChamlError(" ".join([f"{names}: no sequences. It has no row with a user and a time.", *dropped]))
    return SequenceLog(table, [*dict.fromkeys(map(str, staging.problems)), *dropped])
