"""Reads any recommender's lists: a row for each request and place, in the order of `rank`, `score` or the rows."""

import pandas as pd

from chaml_core.ingest.cells import number_of, texts_of
from chaml_core.ingest.config import ReadConfig
from chaml_core.ingest.roles import Kind, RoleFinder
from chaml_core.ingest.signals import field_of, find_signals
from chaml_core.ingest.sources import Source
from chaml_core.ingest.staging import Staging
from chaml_core.ingest.table_cells import read_cells
from chaml_core.runtime.errors import ChamlError

_LISTS = Kind("lists", ("request_id", "poi_id"), ())
_ORDERS = {"rank": 1, "position": 1, "score": -1}  # the first that a file has; -1 puts the highest first


class _ListFinder(RoleFinder):
    def _require(self, file: str, columns: object, found: dict[str, int]) -> None:
        if missing := [role for role in _LISTS.required if role not in found]:
            raise ChamlError(f"{file} has no column {missing[0]}. Lists need request_id, poi_id, and rank or score.")


def read_lists(source: Source, config: ReadConfig) -> pd.Series:
    """Each place's rank from 1, by request and place. Ties count against a list, as they do against the model."""
    parts = []
    with Staging(ReadConfig(encoding=config.encoding)) as staging:
        finder = _ListFinder(_LISTS, {})
        for table in staging.open([source], finder):
            positions = staging.register(table, finder)
            try:
                orders = find_signals(list(_ORDERS), table.columns)
            except ChamlError as error:
                raise ChamlError(f"{table.name} {error}") from None
            found = read_cells(staging, table, positions | orders)
            by = next((name for name in _ORDERS if field_of(name) in orders), None)
            order = [number_of(cell) for cell in found.cells[field_of(by)]] if by else found.line
            part = pd.DataFrame({role: texts_of(found.cells.get(role, [])) for role in _LISTS.required})
            part["order"] = pd.Series(order, dtype=float) * _ORDERS.get(by or "rank", 1)
            if faulty := [*found.line[part.isna().any(axis=1)], *(line for line, _ in found.ragged)]:
                needs = f"a request_id, a poi_id and a number as its {by}" if by else "a request_id and a poi_id"
                raise ChamlError(f"{staging.files[-1].at(min(faulty))} needs {needs}.")
            parts.append(part)
    rows = pd.concat(parts).groupby(["request_id", "poi_id"])["order"].min()
    return rows.groupby("request_id").rank(method="max")
