"""Reads a whole table into memory, as lists of cells by role."""

from dataclasses import dataclass

import numpy as np

from chaml_core.ingest.cells import texts_of
from chaml_core.ingest.column_names import ROLES
from chaml_core.ingest.decoding import Cells, arrow_cells
from chaml_core.ingest.formats import naming_failures
from chaml_core.ingest.staging import Staging, batches_by_role
from chaml_core.ingest.table import Table


@dataclass(frozen=True)
class TableCells:
    cells: Cells
    line: np.ndarray
    zones: list[str | None]  # of each row's time, if that states none
    ragged: list[tuple[int, str]]


def read_cells(staging: Staging, table: Table, positions: dict[str, int]) -> TableCells:
    """Read the columns at `positions` of the table that `staging` registered last. Others than roles stay as typed."""
    cells: Cells = {role: [] for role in positions}
    lines, ragged = [np.zeros(0, np.int64)], []
    with naming_failures(table.name):
        for batch in batches_by_role(table, positions) if positions else ():
            columns = dict(zip(positions, batch.columns, strict=True))
            if "timestamp" in columns:
                staging.check_time_type(columns["timestamp"].type)
            for role, values in columns.items():
                cells[role] += arrow_cells(role, values) if role in ROLES else values.to_pylist()
            lines.append(batch.lines.to_numpy())
            ragged += batch.ragged
    file, line = staging.files[-1], np.concatenate(lines)
    file.report.rows = len(line) + len(ragged)
    if staging.config.city is not None:
        cells["city"] = [staging.config.city] * len(line)
    zones = texts_of(cells["timezone"] if file.clock is None else [file.clock] * len(line))
    return TableCells(cells, line, zones, ragged)
