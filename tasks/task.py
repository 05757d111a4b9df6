"""How a function becomes a Prefect task here.

Prefect's own cache knows a file by its name and cannot see a damaged output, so the core does the caching.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial, wraps
from typing import Any, ParamSpec, TypeVar

from prefect import task
from prefect.cache_policies import NO_CACHE
from prefect.states import Completed

from chaml_core.storage.cache import MANIFEST, Entry

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

uncached_task = partial(task, cache_policy=NO_CACHE, persist_result=False)
_ahead: ContextVar[tuple[float, float]] = ContextVar("built ahead", default=(0, 0))


@contextmanager
def built_ahead(since: float) -> Iterator[None]:
    """What a command cached from `since` until now, to find mistakes before Prefect starts, is its flow's own work."""
    token = _ahead.set((since, time.time()))
    try:
        yield
    finally:
        _ahead.reset(token)


def _was_built_ahead(result: object) -> bool:
    since, until = _ahead.get()
    return isinstance(result, Entry) and since < (result.folder / MANIFEST).stat().st_mtime <= until


def shown_as_cached(result: Any) -> Any:
    """What a task returns so that Prefect shows it as Cached when its `result` was `reused`."""
    return Completed(name="Cached", data=result) if result.reused and not _was_built_ahead(result) else result


def cached_task(name: str, task_run_name: str) -> Callable[[Callable[Arguments, Result]], Callable[Arguments, Result]]:
    """For a function that uses the core's cache."""

    def decorate(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
        @uncached_task(name=name, task_run_name=task_run_name)
        @wraps(function)
        def as_task(*arguments: Any, **named: Any) -> Any:
            return shown_as_cached(function(*arguments, **named))

        return lambda *arguments, **named: as_task(*arguments, **named, return_state=True).result()

    return decorate
