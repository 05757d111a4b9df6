"""Decoded rows as typed columns: what every medium gives, before anything is matched to a model."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum, auto

import numpy as np
import pyarrow as pa

from chaml_core.data.labels import Labels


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
