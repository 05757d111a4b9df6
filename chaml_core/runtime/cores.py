"""Shares work among the cores by whole pieces, such as the cities of a step, and not within tensor operations.

The tensors are small, so PyTorch's own threads gain a tenth, and they spin when another process wants a core, which
makes training ten times slower. Whole pieces also give the same result on any number of cores.
"""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import TypeVar

import torch

from chaml_core.runtime.core_count import core_count
from chaml_core.runtime.environment import default_variables

with default_variables({"KMP_DUPLICATE_LIB_OK": None}):  # which the import sets
    from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")
MAX_WORKERS = 4  # past this they queue for the interpreter's lock
_THREAD_NAME = "chaml-worker"


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(internal_api="openblas")


class _Workers:
    """One pool for everything that is within `one_thread`. Its threads end when the last caller leaves.

    NumPy's products keep to one thread for as long, since that setting holds for the whole process.
    """

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._lock, self._callers = threading.Lock(), 0
        self._pool: ThreadPoolExecutor | None = None
        self._blas_limit = ExitStack()

    def submit(self, function: Callable[[Item], Result], item: Item) -> Future[Result]:
        with self._lock:
            self._pool = self._pool or ThreadPoolExecutor(worker_count(), _THREAD_NAME, _prepare_worker)
            return self._pool.submit(function, item)

    def __enter__(self) -> None:
        with self._lock:
            if not self._callers:
                self._blas_limit.enter_context(_blas().limit(limits=1))
            self._callers += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._callers = max(self._callers - 1, 0)
            if not self._callers:
                self._blas_limit.close()
            if self._callers or not self._pool:
                return
            idle, self._pool = self._pool, None
        idle.shutdown(wait=not _on_worker(), cancel_futures=True)


_workers = _Workers()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_workers.reset)  # threads do not survive a fork


def worker_count() -> int:
    return min(core_count(), MAX_WORKERS)


def _on_worker() -> bool:
    return threading.current_thread().name.startswith(_THREAD_NAME)


def _prepare_worker() -> None:
    torch.set_num_threads(1)
    torch.get_num_threads()  # a thread takes over the setting at its first call
    torch.set_flush_denormal(True)  # a saturated loss gives gradients so small that arithmetic on them crawls


@contextmanager
def one_thread() -> Iterator[None]:
    """Run each tensor operation on one thread, and then give the caller's setting back. Also a decorator."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with _workers:
            yield
    finally:
        torch.set_num_threads(before)


def in_parallel(function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Like `map`, in order, and only a few items ahead of the caller. Use within `one_thread`."""
    if _on_worker():
        yield from map(function, items)
        return
    pending: deque[Future[Result]] = deque()
    for item in items:
        pending.append(_workers.submit(function, item))
        if len(pending) > 2 * MAX_WORKERS:
            yield pending.popleft().result()
    while pending:
        yield pending.popleft().result()
