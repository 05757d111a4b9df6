"""Reads a value of one of the user's own columns as a number, a label, or missing."""

import math
import re
import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from chaml_core.data.labels import clean_name
from chaml_core.data.signal_config import CELL, SignalConfig, as_lists

_TRUTH = {"true": 1.0, "false": 0.0}
_MISSING = re.compile(r"nan|nat|na|#?n/a|<na>|null|none|\\n|-|#(div/0!|value!|ref!|name\?|num!|null!)")
_GROUPED = re.compile(r"-?[1-9]\d{0,2}([,.' ])\d{3}(\1\d{3})*(?:(?!\1)[.,]\d+)?")
EITHER_MARK = re.compile(r"-?[1-9]\d{0,2}[.,]\d{3}")  # 1,200 may be 1.2
_TYPESET = str.maketrans(",−", ".-", "°")


def cell_of(value: Any) -> dict[str, Any] | None:
    """Return a CELL, or None for a missing value."""
    text = None if value is None else clean_name(str(value))
    if text is None or _MISSING.fullmatch(text.casefold()):
        return None
    number = _TRUTH.get(text.casefold(), _amount_of(text))
    if number is None:
        return {"label": text.casefold()}
    return {"number": number} if math.isfinite(number) else None


def _amount_of(text: str) -> float | None:
    """Read a number, also with a decimal comma, a currency or percent sign, or its thousands grouped."""
    text = unicodedata.normalize("NFKC", text).strip("$€£¥₹₩% ")
    if (grouped := _GROUPED.fullmatch(text)) and not EITHER_MARK.fullmatch(text):
        text = text.replace(grouped[1], "")
    text = text.translate(_TYPESET)
    try:
        return float(text) if text.isascii() else None
    except ValueError:
        return None


def signal_lists(columns: Sequence[pa.Array | list[Any] | None], rows: int) -> pa.Array:
    """Return each row's list of cells. `columns` holds each signal's values, or None for one that is absent."""
    return as_lists([pa.nulls(rows, CELL) if values is None else _cells(values) for values in columns])


def _cells(values: pa.Array | list[Any]) -> pa.Array:
    if isinstance(values, list) or pa.types.is_nested(values.type):
        plain = values if isinstance(values, list) else values.to_pylist()
        values = pa.array([None if value is None else str(value) for value in plain], pa.string())
    distinct = pc.unique(values)
    return pa.array(map(cell_of, distinct.to_pylist()), CELL).take(pc.index_in(values, distinct))


def has_no_weight(event_signals: pa.Array | pa.ChunkedArray, signals: SignalConfig) -> np.ndarray:
    """Return which events weigh 0, by their number or by what their label is worth. Such an event is no visit."""
    cells = pc.list_element(event_signals, len(signals.context_features))
    worthless = pa.array([label.casefold() for label, worth in signals.label_weights.items() if not worth], pa.string())
    is_zero = pc.equal(pc.struct_field(cells, "number"), 0).fill_null(False)
    return pc.or_(is_zero, pc.is_in(pc.struct_field(cells, "label"), worthless)).to_numpy(zero_copy_only=False)
