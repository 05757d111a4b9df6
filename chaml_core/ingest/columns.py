"""Decoded rows as typed columns: what every medium gives, before anything is matched to a model."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum, auto
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc


class Reason(IntEnum):
    """Why a row cannot be used. Columns of reasons hold 0 for a row that can."""

    no_user_id = auto()
    no_poi_id = auto()
    no_time = auto()
    unreadable_time = auto()
    impossible_time = auto()
    unreadable_zone = auto()
    no_coordinates = auto()
    unreadable_coordinates = auto()
    impossible_coordinates = auto()
    zero_coordinates = auto()
    unlisted_place = auto()
    ambiguous_place = auto()
    unknown_place = auto()
    outside_model = auto()
    conflicting_place = auto()
    duplicate = auto()
    future_time = auto()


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

    def to_arrow(self, rows: np.ndarray) -> pa.Array:
        codes = self.codes[rows]
        return pa.array(self.names, pa.string()).take(pa.array(codes, mask=codes < 0))

    def groups(self) -> Iterator[tuple[str, np.ndarray]]:
        """Yield each name with its rows."""
        order = self.codes.argsort(kind="stable")
        bounds = self.codes[order].searchsorted(np.arange(len(self.names) + 1)).tolist()
        for code, name in enumerate(self.names):
            yield name, order[bounds[code] : bounds[code + 1]]


@dataclass(frozen=True)
class Points:
    """Degrees, or NaN. `texts` holds the cells of the rows whose coordinates are there and unusable."""

    lat: np.ndarray
    lon: np.ndarray
    problem: np.ndarray
    texts: dict[int, str]


@dataclass(frozen=True)
class Times:
    """`clock_us` is UTC already where `zone` is empty. `texts` holds the cells of the rows with a problem."""

    clock_us: np.ndarray
    zone: Labels
    problem: np.ndarray
    texts: dict[int, str]


@dataclass(frozen=True)
class Rows:
    """The rows of a history, and (`listed`) of its place table. Cleaning changes the columns in place."""

    file: np.ndarray
    line: np.ndarray
    listed: np.ndarray
    user: Labels
    poi: Labels
    city: Labels
    category: Labels
    time: Times
    point: Points
    position: Points  # the user's; an empty one has no problem
    signals: pa.Array | None = None  # as `signals.signal_lists` gives them
    ragged: Sequence[tuple[int, int, str]] = ()  # the file, line and text of rows that have no cells
