"""Feature names, and the columns that they stand for. docs/extending.md says how to add a feature."""

from collections import namedtuple
from collections.abc import Iterable
from typing import Any

import numpy as np

Names = tuple[str, ...]


def prefixed(prefix: str, names: Iterable[str]) -> Names:
    """The names under which one table's features appear in another."""
    return tuple(prefix + name for name in names)


def columns_of(names: Names) -> Any:
    """A named tuple of each name's column, as in `pair[..., PAIR.hour_lift]`. It refuses a repeated name.

    Compiled loops take it as a constant, so a name costs no more than a number.
    """
    return namedtuple("FeatureColumns", names)(*range(len(names)))


def positions(wanted: Iterable[str], names: Names) -> np.ndarray:
    """The column among `names` of each of `wanted`, for loops over a whole group."""
    return np.array([names.index(name) for name in wanted])
