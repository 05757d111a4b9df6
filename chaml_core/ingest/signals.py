"""The user's own columns: place features, context features and a weight. Each cell is a number, a label or missing."""

import math
import re
import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from chaml_core.data.signal_config import (
    CELL,
    as_lists,
)
from chaml_core.ingest.cells import is_blank, names_of, number_of
from chaml_core.ingest.report import FileReport
from chaml_core.runtime.errors import ChamlError
from chaml_core.runtime.settings import suggestion
from chaml_core.runtime.text import fold

_TRUTH = {"true": 1.0, "false": 0.0}
_SPREADSHEET_ERROR = re.compile(r"#(DIV/0!|VALUE!|REF!|NAME\?|NUM!|NULL!)")
_GROUPED = re.compile(r"-?[1-9]\d{0,2}([,.' ])\d{3}(\1\d{3})*(?:(?!\1)[.,]\d+)?")
_EITHER_MARK = re.compile(r"-?[1-9]\d{0,2}[.,]\d{3}")  # 1,200 may be 1.2


def field_of(signal: str) -> str:
    """Its key among a file's roles."""
    return f"signal {signal}"


def find_signals(wanted: Sequence[str], columns: Sequence[str]) -> dict[str, int]:
    """The position of each that is there, whatever its letter case and spacing. An error lacks its subject."""
    found = {}
    for name in wanted:
        exact = [at for at, column in enumerate(columns) if column == name]
        alike = exact or [at for at, column in enumerate(columns) if fold(column) == fold(name)]
        if len(alike) > 1:
            raise ChamlError(f"has both {columns[alike[0]]!r} and {columns[alike[1]]!r} for {name}; keep one.")
        if alike:
            found[field_of(name)] = alike[0]
    return found


def missing_signals(files: Sequence[FileReport], wanted: Sequence[str]) -> list[str]:
    """A message for each of `wanted` that none of the `files` has."""
    found, others = {name for file in files for name in file.signals}, {name for file in files for name in file.ignored}
    missing = [name for name in wanted if name not in found]
    return [
        f"The input has no column {name!r}. {suggestion(name, others) if others else ''}".strip() for name in missing
    ]


def _amount_of(text: str) -> float | None:
    """Also as a spreadsheet shows it: with a currency sign, a percent sign, or its thousands grouped."""
    text = unicodedata.normalize("NFKC", text).strip("$€£¥₹₩% ")
    if (grouped := _GROUPED.fullmatch(text)) and not _EITHER_MARK.fullmatch(text):
        text = text.replace(grouped[1], "")
    return number_of(text)


def doubts_about(name: str, values: pa.ChunkedArray) -> list[str]:
    """A warning if a column of text may not be read as it was meant."""
    texts = pc.unique(values).drop_null().to_pylist() if values.type in (pa.string(), pa.large_string()) else []
    cells = {text: cell for text in texts if (cell := cell_of(text))}
    labels = [text for text, cell in cells.items() if "label" in cell]
    if 0 < 2 * len(labels) < len(cells):
        return [f"{name!r} holds mostly numbers, but {min(labels)!r} is none, and is read as a label."]
    with_comma = [text for text, cell in cells.items() if "number" in cell and re.search(r",\d+\D*$", text)]
    if with_comma and all(_EITHER_MARK.search(text) and re.search(r",\d{3}\D*$", text) for text in with_comma):
        example = min(with_comma)
        return [
            f"{name!r} has {example!r}, which is read as {cells[example]['number']:g}. "
            "If the comma groups thousands, leave it out."
        ]
    return []


def cell_of(value: Any) -> dict[str, Any] | None:
    (text,) = names_of([value])
    if text is None or is_blank(text) or _SPREADSHEET_ERROR.fullmatch(text):
        return None
    number = _TRUTH.get(text.casefold(), _amount_of(text))
    if number is None:
        return {"label": text.casefold()}
    return {"number": number} if math.isfinite(number) else None


def signal_lists(cells: Mapping[str, Any], names: Sequence[str], rows: int) -> pa.Array:
    """For each row, its cells of the signals `names`. `cells` holds Arrow arrays or lists by `field_of`."""
    return as_lists([_decoded(cells.get(field_of(name)), rows) for name in names])


def _decoded(values: Any, rows: int) -> pa.Array:
    if values is None:
        return pa.nulls(rows, CELL)
    if isinstance(values, list) or pa.types.is_nested(values.type):
        plain = values if isinstance(values, list) else values.to_pylist()
        values = pa.array([None if value is None else str(value) for value in plain], pa.string())
    distinct = pc.unique(values)
    return pa.array(map(cell_of, distinct.to_pylist()), CELL).take(pc.index_in(values, distinct))
