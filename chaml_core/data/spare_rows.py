"""Appends a few rows to a large array without copying it each time."""

import weakref

import numpy as np

SPARE_ROWS = 1024
_COPIES_KEPT = 4


class SpareRows:
    """Keeps copies of `rows` that have room at their end. Each is lent to one result, until that is collected."""

    def __init__(self, rows: np.ndarray) -> None:
        self._rows = rows
        self._free: list[np.ndarray] = []

    def __reduce__(self) -> tuple[type, tuple[np.ndarray]]:
        return SpareRows, (self._rows,)  # another process makes its own copies

    def extended_by(self, more: np.ndarray) -> np.ndarray:
        """The result may be wrapped by `torch.from_numpy`. A NumPy view of it must not outlive it."""
        size = len(self._rows)
        if len(more) > SPARE_ROWS or self._rows.nbytes < 2**16:
            return np.concatenate([self._rows, more])
        try:
            copy = self._free.pop()
        except IndexError:
            copy = np.concatenate([self._rows, np.empty((SPARE_ROWS, *self._rows.shape[1:]), self._rows.dtype)])
        lent = copy[: size + len(more)]
        lent[size:] = more
        weakref.finalize(lent, self._take_back, copy)
        return lent

    def _take_back(self, copy: np.ndarray) -> None:
        if len(self._free) < _COPIES_KEPT:
            self._free.append(copy)
