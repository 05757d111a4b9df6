"""Ids and names: how each is spelled, and a column of them as codes into its sorted names."""

import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_PADDING = " \t\n\f\r\0\xa0\u1680\u2028\u2029\u202f\u205f\u3000\ufeff" + "".join(map(chr, range(0x2000, 0x200C)))
_WORDS = (
    *("null", "nil", "none", "undefined", "na", "n/a", "n.a.", "nan", "NaN", "unknown", "anonymous", "guest"),
    *("missing", "unset", "not set", "not_set", "not provided", "not available"),
)
_MARKS = (
    *("\\N", "[object Object]", "#n/a", "#ref!", "#value!", "-", "--", "?", "-1", "(empty)", "(blank)", "(other)"),
    *("00000000-0000-0000-0000-000000000000", "{00000000-0000-0000-0000-000000000000}", "0" * 32, "0" * 24, "0" * 16),
)
_FOR_NONE = (*_MARKS, *(brackets.format(word) for word in _WORDS for brackets in ("{}", "({})", "<{}>", "[{}]")))
_CASES = str, str.upper, str.title, str.capitalize
# What databases, analytics tools and phones write for no value. None of them writes the names Nan, Na and Nil.
NONE_WORDS = frozenset(case(word) for word in _FOR_NONE for case in _CASES) - {"Nan", "Na", "Nil"}
_AS_TEXT = re.compile(r"""'([0-9]+)|="([0-9]+)"|([0-9]{1,3}(?:,[0-9]{3})+)""")  # how spreadsheets show or keep a number
_NUMBER, _HEX = re.compile(r"0*([0-9]+?)(?:\.0*|(\.[0-9]*?[1-9])0*)?"), re.compile(r"\{?[0-9a-fA-F-]{24,}\}?")


def clean_text(text: str) -> str | None:
    """Return an id without the padding around it, or None if nothing is left."""
    return text.strip(_PADDING) or None


def clean_name(text: str) -> str | None:
    """Return a city or a category with one spelling for letters that look alike, or None for a mark of no value."""
    text = text.strip(_PADDING)
    return None if text in ("", "NULL", "\\N", "#N/A") else unicodedata.normalize("NFC", text.replace("\xa0", " "))


def plain_name(name: str) -> str:
    """Return a name without its case, accents, character width, spaces and full stops."""
    return re.sub(r"[\u0300-\u036f\s.'’]", "", unicodedata.normalize("NFKD", name).casefold())


def plain_id(text: str) -> str | None:
    """Return what all spellings of a number or a UUID share, as `read_plain_id` does in SQL. Other ids have None."""
    if len(text) > 40:
        return None
    if _AS_TEXT.fullmatch(text):
        text = re.sub("[^0-9]", "", text)
    if number := _NUMBER.fullmatch(text):
        return number[1] + (number[2] or "")
    return re.sub("[{}-]", "", text).lower() if _HEX.fullmatch(text) else None


def floats(values: pa.ChunkedArray) -> np.ndarray:
    """Return a copy of a column of numbers, with NaN for null."""
    return np.array(values.to_numpy(), np.float64)


def objects(values: pa.ChunkedArray) -> np.ndarray:
    """Return a column of text as an array of strings, with None for null."""
    return values.cast(pa.string()).to_numpy()


def where(mask: np.ndarray) -> np.ndarray:
    return mask.nonzero()[0]


@dataclass(frozen=True)
class Labels:
    """A column of text as positions in the sorted `names`, so that codes sort like the text. -1 is an empty cell."""

    codes: np.ndarray
    names: list[str]

    @classmethod
    def of(cls, cells: Sequence[Any], clean: Callable[[list[Any]], list[str | None]] = list) -> "Labels":
        """`clean` is given each distinct cell once."""
        distinct = list(set(cells))
        texts = clean(distinct)
        if len(texts) == 1:
            return cls.repeated(texts[0], len(cells))
        names = sorted(set(filter(None, texts)))
        code_of_text = dict(zip(names, range(len(names)), strict=True))
        code_of = {cell: code_of_text.get(text, -1) for cell, text in zip(distinct, texts, strict=True)}  # type: ignore[arg-type]
        return cls(np.fromiter(map(code_of.__getitem__, cells), np.int64, len(cells)), names)

    @classmethod
    def repeated(cls, name: str | None, rows: int) -> "Labels":
        return cls(np.zeros(rows, np.int64), [name]) if name else cls(np.full(rows, -1), [])

    @classmethod
    def from_arrow(cls, values: pa.ChunkedArray) -> "Labels":
        names = pc.unique(values).drop_null().sort()
        return cls(pc.index_in(values, names).fill_null(-1).to_numpy().astype(np.int64), names.to_pylist())

    def texts(self, rows: np.ndarray) -> list[Any]:
        return [self.names[code] if code >= 0 else None for code in self.codes[rows].tolist()]

    def spread(self, values: Sequence[int], empty: int = -1) -> np.ndarray:
        """Give each row the value of its name."""
        return np.array([*values, empty])[self.codes]

    def take(self, rows: np.ndarray) -> "Labels":
        return Labels(self.codes[rows], self.names)

    def to_objects(self) -> np.ndarray:
        return np.array([*self.names, None], object)[self.codes]

    def to_arrow(self, rows: np.ndarray | slice = slice(None)) -> pa.Array:
        codes = self.codes[rows]
        return pa.array(self.names, pa.string()).take(pa.array(codes, mask=codes < 0))

    def groups(self) -> Iterator[tuple[str, np.ndarray]]:
        """Yield each name with its rows."""
        order = self.codes.argsort(kind="stable")
        bounds = self.codes[order].searchsorted(np.arange(len(self.names) + 1)).tolist()
        for code, name in enumerate(self.names):
            yield name, order[bounds[code] : bounds[code + 1]]
