"""Loops that Numba compiles on first use and keeps on disk. They release the interpreter's lock."""

import hashlib
import inspect
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import numba
import numpy as np
from numba.extending import is_jitted

if TYPE_CHECKING:
    from torch import Tensor

Function = TypeVar("Function", bound=Callable[..., Any])


def compiled(function: Function) -> Function:
    """Compile a loop. It may use other files' constants, named tuples and compiled functions, imported by name."""
    # Numba builds those into the machine code, but notices a change only in the function's own file.
    # It names its cache files after the function, so a digest in the name sets each variant apart.
    function.__qualname__ += "_" + _digest_of_globals(function)
    # NaN marks a missing value, so of the fast-math licences only those that keep it are given.
    options: dict[str, Any] = {"nogil": True, "error_model": "numpy", "fastmath": {"contract", "arcp", "reassoc"}}
    try:
        return numba.njit(cache=True, **options)(function)
    except RuntimeError:  # no folder can be written to, so each process compiles afresh
        return numba.njit(**options)(function)


def _digest_of_globals(function: Callable[..., Any]) -> str:
    """Digest the constants, named tuples' fields and other files' compiled functions in the function's module."""
    facts: list[object] = []
    for value in function.__globals__.values():
        if isinstance(value, int | float | tuple | np.number):
            facts.append(value)
        elif isinstance(value, np.ndarray):
            facts.append(value.tolist())
        elif isinstance(value, type) and issubclass(value, tuple):
            facts.append(getattr(value, "_fields", None))
        elif is_jitted(value) and value.__module__ != function.__module__:
            facts.append((value.py_func.__qualname__, _source_of(value.__module__)))
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:8]


@cache
def _source_of(module: str) -> bytes:
    return Path(inspect.getfile(sys.modules[module])).read_bytes()


def array(values: "Tensor") -> np.ndarray:
    """Return a contiguous array, because Numba would compile each layout of an argument apart."""
    return values.contiguous().numpy()
