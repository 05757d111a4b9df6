"""Reads any recommender's lists: a row for each request and place, in the order of `rank`, `score` or the rows."""

from collections.abc import Sequence

import pandas as pd

from chaml_core.ingest.config import ReadConfig
from chaml_core.ingest.problems import Problem
from chaml_core.ingest.roles import Kind, RoleFinder, find_column
from chaml_core.ingest.sources import Source
from chaml_core.ingest.staging import open_staging
from chaml_core.runtime.errors import ChamlError

_LISTS = Kind("lists", (), ("request_id", "poi_id"))
_ORDERS = ("rank", "position", "score")  # the first that a file has counts


class _ListFinder(RoleFinder):
    def assign(self, file: str, columns: Sequence[str]) -> tuple[dict[str, int], list[Problem]]:
        positions, rivals = super().assign(file, columns)
        if missing := [role for role in _LISTS.roles if role not in positions]:
            raise ChamlError(f"{file} has no column {missing[0]}. Lists need request_id, poi_id, and rank or score.")
        orders = [(name, at) for name in _ORDERS if (at := find_column(file, columns, name)) is not None]
        return positions | dict(orders[:1]), rivals


def read_lists(source: Source, config: ReadConfig) -> pd.Series:
    """Each place's rank from 1, by request and place. Ties count against a list, as they do against the model."""
    with open_staging(ReadConfig(encoding=config.encoding)) as staging:
        staging.run("lists.create_table")
        orders = {}
        for file, batch in staging.load([source], _ListFinder(_LISTS, {})):
            orders[file] = by = next((name for name in _ORDERS if name in batch.column_names), None)
            staging.run("lists.stage", file=file, key=by or "line", sign=-1 if by == "score" else 1)
        for file, line in staging.run("lists.first_fault"):
            by = orders[file]
            needs = f"a request_id, a poi_id and a number as its {by}" if by else "a request_id and a poi_id"
            raise ChamlError(f"{staging.at(file, line)} needs {needs}.")
        return staging.table("lists.ranks").to_pandas().set_index(["request_id", "poi_id"])["rank"]
