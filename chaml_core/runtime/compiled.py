"""Loops that Numba compiles on first use and keeps on disk. They release the interpreter's lock."""

from collections.abc import Callable
from typing import Any, TypeVar

import numba
import numpy as np
from torch import Tensor

Function = TypeVar("Function", bound=Callable[..., Any])


def compiled(function: Function) -> Function:
    """Numba notices a change only in a function's own file, so a compiled loop calls none from another file."""
    # NaN marks a missing value, so of the fast-math licences only those that keep it are given.
    options: dict[str, Any] = {"nogil": True, "error_model": "numpy", "fastmath": {"contract", "arcp", "reassoc"}}
    try:
        return numba.njit(cache=True, **options)(function)
    except RuntimeError:  # no folder can be written to, so each process compiles afresh
        return numba.njit(**options)(function)


def array(values: Tensor) -> np.ndarray:
    """Contiguous, because each layout of an argument would be compiled apart."""
    return values.contiguous().numpy()
