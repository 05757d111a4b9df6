"""Turns the cells of a request's controls into `Controls`."""

import json
import math
import re
from collections.abc import Callable, Mapping
from decimal import Decimal
from typing import Any
from uuid import UUID

from chaml_core.ingest.cells import is_blank, names_of, number_of, texts_of
from chaml_core.ingest.json_values import first_wrong_value, wrong_value
from chaml_core.ingest.records import name_request
from chaml_core.ingest.requests import RequestTable
from chaml_core.ranking.controls import Controls
from chaml_core.runtime.errors import ChamlError

# Numbers are kept as written, so that a long id is never rounded.
_DECODER = json.JSONDecoder(parse_int=str, parse_float=str, strict=False)
_SEPARATOR = re.compile(r"[,;|\n]")
_AS_ARRAY = 'write a JSON array, such as ["a", "b"]'
_TRUE, _FALSE = ("true", "t", "yes", "y", "on"), ("false", "f", "no", "n", "off")


class _CellError(Exception):
    """Its message follows the control's name in a sentence."""


def _plain(value: Any) -> Any:
    """A value of NumPy, pandas or Parquet as the JSON value that it stands for."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, bytes):
        return value.decode(errors="surrogateescape")
    return str(value) if isinstance(value, Decimal | UUID) else value


def _items(cell: Any) -> list[Any] | None:
    if isinstance(cell, list | tuple):
        return [item if type(item) is str else _plain(item) for item in cell]
    if isinstance(cell, set | frozenset):
        return sorted(map(_plain, cell), key=str)
    if not isinstance(cell, str):
        return [cell]
    (text,) = texts_of([cell])
    if text is None or text in ("NULL", "null", "\\N", "#N/A"):
        return None
    if text.startswith("["):
        try:
            return _DECODER.decode(text)
        except (ValueError, RecursionError):
            raise _CellError(f"is not valid JSON; {_AS_ARRAY}") from None
    if _SEPARATOR.search(text) or text.startswith(("{", '"')):
        raise _CellError(f"could be one value or several; {_AS_ARRAY}")
    return [text]


def _list(cell: Any, clean: Callable[[list[Any]], list[str | None]]) -> tuple[str, ...] | None:
    items = _items(cell)
    if items is None:
        return None
    if wrong := first_wrong_value("poi_id", items):
        raise _CellError(f"holds a value that {wrong[1]}")
    return tuple(dict.fromkeys(filter(None, clean(items))))


def _radius(cell: Any) -> float | None:
    km = None
    if not wrong_value("within_km", cell):
        if is_blank(cell):
            return None
        km = number_of(cell)
    if km is None or not 0 < km < math.inf:
        raise _CellError("must be a number above 0")
    return km


def _flag(cell: Any) -> bool | None:
    if isinstance(cell, bool):
        return cell
    if not wrong_value("new_only", cell):
        if is_blank(cell):
            return None
        word, number = str(cell).strip().casefold(), number_of(cell)
        if word in _TRUE + _FALSE or number in (0, 1):
            return word in _TRUE or number == 1
    raise _CellError("must be true or false")


_READERS: dict[str, Callable[[Any], Any]] = {
    "candidates": lambda cell: _list(cell, texts_of),
    "exclude": lambda cell: _list(cell, texts_of),
    "only_categories": lambda cell: _list(cell, names_of),
    "within_km": _radius,
    "new_only": _flag,
}


def controls_of(values: Mapping[str, Any]) -> Controls:
    """From arguments or flags, which are read as a request's cells are."""
    found = {}
    for name, value in values.items():
        try:
            if value is not None:
                found[name] = _READERS[name](_plain(value))
        except _CellError as error:
            raise ChamlError(f"{name} {error}.") from None
    return Controls(**{name: value for name, value in found.items() if value is not None})


def read_controls(table: RequestTable, defaults: Controls) -> list[Controls]:
    """Each request's own controls, combined with `defaults`."""
    controls = [defaults] * len(table.requests)
    for row, cells in enumerate(zip(*table.controls.values(), strict=True)):
        own = {}
        for name, cell in zip(table.controls, cells, strict=True):
            try:
                if cell is not None and (value := _READERS[name](_plain(cell))) is not None:
                    own[name] = value
            except _CellError as error:
                raise ChamlError(f"{name_request(table.requests[row].request_id, row)}: {name} {error}.") from None
        if own:
            controls[row] = Controls(**own).combined_with(defaults)
    return controls
