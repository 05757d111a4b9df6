"""Which of the user's own columns a model reads, and the Arrow columns that hold their cells."""

from collections.abc import Sequence
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field, NonNegativeFloat, model_validator

from chaml_core.runtime.settings import Settings
from chaml_core.runtime.text import fold

PLACE_SIGNALS, EVENT_SIGNALS = "place_signals", "event_signals"  # columns that hold a list of cells for each row
CELL = pa.struct({"number": pa.float64(), "label": pa.string()})


class SignalConfig(Settings):
    """Columns of your own for the model to read. They may hold numbers or labels, and may be empty."""

    place_features: list[str] = Field(default=[], description="Of the place table or the events, such as a rating.")
    context_features: list[str] = Field(default=[], description="Of both events and requests, such as the weather.")
    weight: str | None = Field(default=None, description="Of the events: how much each counts.")
    label_weights: dict[str, NonNegativeFloat] = Field(
        default={}, description="What each label of that column counts. By default, a rarer label counts more."
    )

    @model_validator(mode="after")
    def _names_each_column_once(self) -> Self:
        folded = list(map(fold, self.columns))
        for name, key in zip(self.columns, folded, strict=True):
            if not key or folded.count(key) > 1:
                raise ValueError(f"the column {name!r} is named twice" if key else f"{name!r} is no column's name")
        return self

    @property
    def of_events(self) -> list[str]:
        return [*self.context_features, *([] if self.weight is None else [self.weight])]

    @property
    def columns(self) -> list[str]:
        return [*self.place_features, *self.of_events]

    @property
    def lists(self) -> dict[str, list[str]]:
        """The signals in each column of lists, in their order there."""
        return {PLACE_SIGNALS: self.place_features, EVENT_SIGNALS: self.of_events}

    def wanted_in(self, kind: str) -> list[str]:
        return {"events": self.columns, "places": self.place_features, "requests": self.context_features}.get(kind, [])


NO_SIGNALS = SignalConfig()


def as_lists(columns: Sequence[pa.Array]) -> pa.Array:
    """The inverse of taking each list's first cell, its second, and so on."""
    count, rows = len(columns), len(columns[0])
    cells = pa.chunked_array([c for one in columns for c in getattr(one, "chunks", [one])], CELL).combine_chunks()
    by_row = np.arange(count * rows).reshape(count, rows).T.ravel()
    return pa.ListArray.from_arrays(np.arange(rows + 1, dtype=np.int32) * count, cells.take(by_row))


def with_signals(table: pa.Table, held: SignalConfig, wanted: SignalConfig, without: str | None = None) -> pa.Table:
    """`table` was read for the signals `held`. Give it those `wanted`, empty if it lacks them or if named `without`."""
    for column, names in wanted.lists.items():
        if column not in table.column_names:
            continue
        at = {name: position for position, name in enumerate(held.lists[column]) if name != without}
        cells = [
            pc.list_element(table[column], at[name]).cast(CELL) if name in at else pa.nulls(len(table), CELL)
            for name in names
        ]
        table = table.drop_columns(column)
        table = table.append_column(column, as_lists(cells)) if cells else table
    return table
