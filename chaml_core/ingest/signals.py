"""Finds and checks the user's own columns: place features, context features and a weight."""

import re
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from chaml_core.data.signal_cells import EITHER_MARK, cell_of
from chaml_core.data.signal_config import SignalConfig
from chaml_core.ingest.problems import Problem
from chaml_core.ingest.report import FileReport
from chaml_core.ingest.roles import find_column
from chaml_core.runtime.errors import ChamlError
from chaml_core.runtime.settings import suggestion

_ANSWER_ROLES = ("poi_id", "lat", "lon", "category")


def field_of(signal: str) -> str:
    """Return the signal's key among a file's roles."""
    return f"signal {signal}"


def find_signals(
    file: str, columns: Sequence[str], roles: dict[str, int], signals: SignalConfig, kind: str
) -> dict[str, int]:
    """Return the position of each signal that this kind of file may hold, and does."""
    found = {name: find_column(file, columns, name) for name in signals.wanted_in(kind)}
    for name in signals.context_features:
        for role in _ANSWER_ROLES:
            if role in roles and roles[role] == found.get(name):
                raise ChamlError(f"{name!r} is the visited place's {role}. As a context feature it is the answer.")
    return {field_of(name): position for name, position in found.items() if position is not None}


def missing_signals(files: Sequence[FileReport], wanted: Sequence[str]) -> list[Problem]:
    found, others = {name for file in files for name in file.signals}, {name for file in files for name in file.ignored}
    return [
        Problem(code="missing_signal", example=name, facts={"suggestion": suggestion(name, others) if others else ""})
        for name in wanted
        if name not in found
    ]


def doubts_about(name: str, values: pa.ChunkedArray) -> list[Problem]:
    """Return a warning if a column of text may not be read as it was meant."""
    texts = pc.unique(values).drop_null().to_pylist() if values.type in (pa.string(), pa.large_string()) else []
    cells = {text: cell for text in texts if (cell := cell_of(text))}
    labels = [text for text, cell in cells.items() if "label" in cell]
    if 0 < 2 * len(labels) < len(cells):
        return [Problem(code="label_among_numbers", example=min(labels), facts={"column": name})]
    with_comma = [text for text, cell in cells.items() if "number" in cell and re.search(r",\d+\D*$", text)]
    if with_comma and all(EITHER_MARK.search(text) and re.search(r",\d{3}\D*$", text) for text in with_comma):
        example = min(with_comma)
        return [Problem(code="comma_in_number", example=example, facts={"column": name, **cells[example]})]
    return []
