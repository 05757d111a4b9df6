"""One cell in memory as text, a name or a number, by the rules of sql/ingest/macros.sql."""

import re
import unicodedata
from typing import Any

_PADDING = " \t\n\f\r\0\xa0\u1680\u2028\u2029\u202f\u205f\u3000\ufeff" + "".join(map(chr, range(0x2000, 0x200C)))
_NO_NAME = frozenset(["NULL", "\\N", "#N/A"])
_BLANK = re.compile(r"\s*(nan|nat|na|#?n/a|<na>|null|none|\\n|-)?\s*", re.IGNORECASE | re.ASCII)
_TYPESET = str.maketrans(",−", ".-", "°\xa0")


def text_of(cell: Any) -> str | None:
    """A cell as text, without the padding around it. The number 7.0 is the id 7."""
    if cell is None:
        return None
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell).strip(_PADDING) or None


def texts_of(cells: list[Any]) -> list[str | None]:
    return [(cell.strip(_PADDING) or None) if type(cell) is str else text_of(cell) for cell in cells]


def names_of(cells: list[Any]) -> list[str | None]:
    """Cities and categories: spellings that look the same become the same, and marks for no value become None."""
    return [
        None if text is None or text in _NO_NAME else unicodedata.normalize("NFC", text.replace("\xa0", " "))
        for text in texts_of(cells)
    ]


def is_blank(cell: Any) -> bool:
    return cell is None or _BLANK.fullmatch(str(cell)) is not None


def number_of(cell: Any) -> float | None:
    """Also with a decimal comma, a typeset minus or a degree sign."""
    if isinstance(cell, str):
        cell = cell.translate(_TYPESET)
        if not cell.isascii():
            return None
    try:
        return float(cell)
    except (TypeError, ValueError):
        return None
