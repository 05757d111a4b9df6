"""Spells as text the ids and categories that come as floats, bytes, UUIDs or lists."""

import json
import math
import re
from collections.abc import Callable, Iterable
from typing import Any
from uuid import UUID

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from chaml_core.data.categories import CATEGORY_SEPARATOR
from chaml_core.data.labels import clean_name
from chaml_core.runtime.text import fold

_CONTROL = r"[\x00-\x08\x0e-\x1f\x7f]"
_PLURAL = re.compile(r".*(categories|cats|tags|labels|types|themes|cuisines|ids|names|list)")
_BRACKETED = re.compile(r"""[\[{](\s*|.*[,'"].*)[\]}]""", re.DOTALL)
_QUOTED = re.compile(r"""'([^']*)'|"([^"]*)\"""")


def _by_distinct(values: pa.Array, convert: Callable[[Any], str | None]) -> pa.Array:
    distinct = pc.unique(values).drop_null()
    return pa.array(map(convert, distinct.to_pylist()), pa.string()).take(pc.index_in(values, distinct))


def _spell_binary_id(content: bytes) -> str:
    """Text if it is text. Otherwise 16 bytes are a UUID, spelled as other files spell it, and the rest are hex."""
    text = content.rstrip(b"\0").decode(errors="replace")
    if (text or not content) and "\ufffd" not in text and not re.search(_CONTROL, text):
        return text
    return str(UUID(bytes=content)) if len(content) == 16 else content.hex()


def _plain(value: Any) -> Any:
    """A value of Python, NumPy or pandas as the JSON value that it stands for. The number 7.0 is the id 7."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, bytes):
        return _spell_binary_id(value)
    if isinstance(value, Iterable) and not isinstance(value, str | dict):
        members = list(map(_plain, value))
        return sorted(members, key=str) if isinstance(value, set | frozenset) else members
    if isinstance(value, float) and math.isnan(value):
        return None
    return int(value) if isinstance(value, float) and value.is_integer() and abs(value) < 2**53 else value


def as_text(value: Any) -> str:
    """Return any value as a cell of a text file would hold it. A list is a JSON array."""
    value = value if isinstance(value, str | np.datetime64) else _plain(value)
    if isinstance(value, list | dict):
        return json.dumps(value, default=lambda item: item.tolist() if hasattr(item, "tolist") else str(item))
    return "" if value is None else str(value)


def as_label(values: pa.Array) -> pa.Array:
    kind = values.type
    if isinstance(kind, pa.UuidType):
        return _by_distinct(values.storage, lambda content: str(UUID(bytes=content)))
    if pa.types.is_binary(kind) or pa.types.is_large_binary(kind) or pa.types.is_fixed_size_binary(kind):
        return _by_distinct(values, _spell_binary_id)
    if not pa.types.is_floating(kind):
        return values
    # One missing value makes pandas turn a column of whole ids into floats. 7.0 is then the id 7.
    # Past 2**53 a float has lost digits, and keeps the exponent by which a rounded id is known.
    values = pc.if_else(pc.is_finite(values), values, None)
    whole = pc.and_(pc.equal(pc.floor(values), values), pc.less(pc.abs(values), 2.0**53))
    return pc.coalesce(pc.if_else(whole, values, None).cast(pa.int64()).cast(pa.string()), values.cast(pa.string()))


def _joined_categories(items: list[Any]) -> str | None:
    """One category, the same in whatever order its members come. Of an object, its name counts."""
    named = [
        next((item[key] for key in ("name", "title", "label", "id") if key in item), None)
        if type(item) is dict
        else item
        for item in items
    ]
    members = {clean_name(as_text(name)) for name in named}
    return CATEGORY_SEPARATOR.join(sorted(filter(None, members))) or None


def _listed_in(text: str) -> list[Any]:
    """The members of a list as JSON, Python, Postgres or a person writes one."""
    text = text.strip()
    if text[:1] + text[-1:] in ("[]", "{}"):
        try:
            members = json.loads(text)
            return members if isinstance(members, list) else [members]
        except (ValueError, RecursionError):
            text = text[1:-1]
        if text.lstrip().startswith("'"):
            return [single or double for single, double in _QUOTED.findall(text)]
        return [member.strip('" ') for member in re.findall(r'\s*"[^"]*"|[^,]+', text)]
    return re.split(r"[;|]" if re.search("[;|]", text) else ",", text)


def as_categories(values: pa.Array, column: str) -> pa.Array:
    """Text is a list if it is in brackets, or if its column's name is a plural: 'Bar, wine' may be one category."""
    if pa.types.is_list(values.type) or pa.types.is_large_list(values.type):
        return pa.array([_joined_categories(items or []) for items in values.to_pylist()], pa.string())
    if values.type not in (pa.string(), pa.large_string()):
        return values
    if _PLURAL.fullmatch(fold(column)):
        return _by_distinct(values, lambda text: _joined_categories(_listed_in(text)))
    if not any(pc.any(pc.starts_with(values, bracket)).as_py() for bracket in "[{"):
        return values
    converted = _by_distinct(
        values, lambda text: _joined_categories(_listed_in(text)) if _BRACKETED.fullmatch(text) else text
    )
    return converted.cast(values.type)
