"""Shares work among the cores by whole pieces, such as the cities of a step, and not within tensor operations.

The tensors are small, so PyTorch's own threads gain a tenth, and they spin when another process wants a core, which
makes training ten times slower. Whole pieces also give the same result on any number of cores.
"""

import ctypes
import os
import platform
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import TypeVar

import torch

from chaml_core.runtime.core_count import core_count

Item = TypeVar("Item")
Result = TypeVar("Result")
MAX_WORKERS = 4  # past this they queue for the interpreter's lock
_THREAD_NAME = "chaml-worker"
_MALLOC_OPTIONS = {-1: 128 << 20, -2: 64 << 20, -3: 32 << 20}  # M_TRIM_THRESHOLD, M_TOP_PAD and M_MMAP_THRESHOLD


@contextmanager
def one_thread() -> Iterator[None]:
    """Run each tensor operation on one thread, and then give the caller's setting back. Also a decorator."""
    _keep_freed_memory()
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def _prepare_worker() -> None:
    torch.set_num_threads(1)
    torch.get_num_threads()  # a thread takes over the setting at its first call
    torch.set_flush_denormal(True)  # a saturated loss gives gradients so small that arithmetic on them crawls


@cache
def _keep_freed_memory() -> None:
    """Each step frees its tensors, and glibc hands the pages back, only to fault them in again in the next step."""
    if platform.libc_ver()[0] == "glibc":
        for option, size in _MALLOC_OPTIONS.items():
            ctypes.CDLL(None).mallopt(option, size)


@cache
def _workers() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(min(core_count(), MAX_WORKERS), _THREAD_NAME, _prepare_worker)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_workers.cache_clear)  # threads do not survive a fork


def in_parallel(function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Like `map`, in order, and only a few items ahead of the caller. Use within `one_thread`."""
    if threading.current_thread().name.startswith(_THREAD_NAME):
        yield from map(function, items)
        return
    pending: deque[Future[Result]] = deque()
    for item in items:
        pending.append(_workers().submit(function, item))
        if len(pending) > 2 * MAX_WORKERS:
            yield pending.popleft().result()
    while pending:
        yield pending.popleft().result()
