"""Reads the controls of a request from its cells, from flags or from keywords, all of which are first made text."""

import difflib
import json
import math
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from chaml_core.data.labels import clean_name, clean_text
from chaml_core.data.signal_cells import cell_of
from chaml_core.ingest.column_names import ranks
from chaml_core.ingest.formats.values import as_text
from chaml_core.ranking.controls import CONTROLS, LIST_CONTROLS, Controls
from chaml_core.runtime.errors import ChamlError
from chaml_core.runtime.text import fold

_BY_FOLDED = {fold(name): name for name in CONTROLS}
_IDS = "((poi|place|venue)s?)?(ids?|list)?"
# Other words for a control, over folded names. Slips of the finger are found by likeness.
_OTHER_WORDS = {
    "candidates": f"candidates?{_IDS}",
    "exclude": f"(exclude[ds]?|excluding|exclusions?){_IDS}",
    "only_categories": "(only|allowed|include)categor(y|ies)|categor(y|ies)(only|filter)",
    "within_km": "(within|(max|search)?radius|maxdist(ance)?)(km|m|meters|metres|mi|miles)?|maxkm",
    "new_only": "only(new|unvisited)|(unvisited|newplaces)only|exclude(visited|seen)",
}
_DECODER = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=lambda _: None, strict=False)
_AS_ARRAY = 'write a JSON array, such as ["a", "b"]'
_ROUNDED = re.compile(r"\d{16}\.0|\d(\.\d+)?e\+\d\d")  # a float that is too large to hold an id exactly
_TRUTH = dict.fromkeys(["t", "yes", "y", "on", 1], True) | dict.fromkeys(["f", "no", "n", "off", 0], False)


def _meant_control(column: str) -> str | None:
    if ranks(column):  # a request may be a copy of an event
        return None
    folded = fold(column)
    for name, pattern in _OTHER_WORDS.items():
        if re.fullmatch(pattern, folded):
            return name
    # The first letter must agree, or n_candidates would be a slip.
    near = difflib.get_close_matches(folded, [name for name in _BY_FOLDED if name[0] == folded[:1]], 1, cutoff=0.84)
    return _BY_FOLDED[near[0]] if near else None


def find_controls(file: str, columns: Sequence[str], taken: Collection[int]) -> dict[str, int]:
    """Return each control's position among the columns that fill no role. A near miss is an error."""
    found: dict[str, int] = {}
    for position, column in enumerate(columns):
        if position in taken or len(column) > 80:
            continue
        if name := _BY_FOLDED.get(fold(column)):
            if name in found:
                raise ChamlError(f"{file} has both {columns[found[name]]!r} and {column!r} for {name}; keep one.")
            found[name] = position
        elif meant := _meant_control(column):
            raise ChamlError(f"{file} has {column!r}, which is not a control; did you mean {meant!r}?")
    return found


def _list_of(name: str, text: str, subject: str) -> tuple[str, ...] | None:
    if text in ("NULL", "null", "\\N", "#N/A"):
        return None
    if not text.startswith("[") and re.search(r'[,;|\n]|^[{"]', text):
        raise ChamlError(f"{subject}{name} could be one value or several; {_AS_ARRAY}.")
    try:
        items = [item for item in (_DECODER.decode(text) if text.startswith("[") else [text]) if item is not None]
    except (ValueError, RecursionError):
        raise ChamlError(f"{subject}{name} is not valid JSON; {_AS_ARRAY}.") from None
    if not all(isinstance(item, str) and not _ROUNDED.fullmatch(item) for item in items):
        raise ChamlError(f"{subject}{name} holds a value that is neither text nor an exact number.")
    return tuple(dict.fromkeys(filter(None, map(clean_name if name == "only_categories" else clean_text, items))))


def _value_of(name: str, text: str, subject: str) -> Any:
    if name in LIST_CONTROLS:
        return _list_of(name, text, subject)
    cell = cell_of(text)
    if cell is None and "inf" not in text.casefold():
        return None
    (value,) = cell.values() if cell else [math.inf]
    if name == "new_only":
        if value not in _TRUTH:
            raise ChamlError(f"{subject}{name} must be true or false.")
        return _TRUTH[value]
    if isinstance(value, str) or text.isalpha() or not 0 < value < math.inf:
        raise ChamlError(f"{subject}{name} must be a number above 0.")
    return value


def controls_of(values: Mapping[str, Any], subject: str = "") -> Controls:
    """Read each control in `values`. An empty one is left out. An error starts with `subject`."""
    texts = {name: clean_text(as_text(value)) for name, value in values.items()}
    found = {name: _value_of(name, text, subject) for name, text in texts.items() if text}
    return Controls(**{name: value for name, value in found.items() if value is not None})
