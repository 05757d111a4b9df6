"""Feature names, and the columns that they stand for. docs/features.md says how to add a feature.

Saved weights and statistics hold no names, only columns. So features are ordered by the version that added them:
whatever an earlier model was trained with is the first columns of every table.
"""

from collections import namedtuple
from collections.abc import Iterable
from typing import Any

import numpy as np

Names = tuple[str, ...]


class _Added(str):
    version: int


def added(name: str, *, version: int) -> str:
    """The name of a feature that came after version 1. Its `version` is above that of every released feature."""
    marked = _Added(name)
    marked.version = version
    return marked


def version_of(name: str) -> int:
    return name.version if isinstance(name, _Added) else 1


def in_column_order(*names: str) -> Names:
    """By version, and within one version as given."""
    return tuple(sorted(names, key=version_of))


def prefixed(prefix: str, names: Iterable[str]) -> Names:
    """The names under which one table's features appear in another."""
    return tuple(added(prefix + name, version=version_of(name)) for name in names)


def columns_of(names: Names) -> Any:
    """A named tuple of each name's column, as in `pair[..., PAIR.hour_lift]`. It refuses a repeated name.

    Compiled loops take it as a constant, so a name costs no more than a number.
    """
    return namedtuple("Columns", names)(*range(len(names)))


def positions(wanted: Iterable[str], names: Names) -> np.ndarray:
    """The column among `names` of each of `wanted`, for loops over a whole group."""
    return np.array([names.index(name) for name in wanted])
