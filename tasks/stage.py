"""How a function becomes a Prefect task here.

Prefect's own cache knows a file by its name and cannot see a damaged output, so the core does the caching.
"""

from collections.abc import Callable
from functools import partial, wraps
from typing import Any, ParamSpec

from prefect import Task, task
from prefect.cache_policies import NO_CACHE
from prefect.states import Completed

from chaml_core.storage.cache import Entry

Arguments = ParamSpec("Arguments")

stage = partial(task, cache_policy=NO_CACHE, persist_result=False)


def cached_task(name: str, task_run_name: str) -> Callable[[Callable[..., Entry]], Task[..., Entry]]:
    """A task to submit, which shows as Cached in Prefect when its entry was reused."""

    def decorate(function: Callable[..., Entry]) -> Task[..., Entry]:
        @wraps(function)
        def with_state(*arguments: Any, **named: Any) -> Any:
            entry = function(*arguments, **named)
            return Completed(name="Cached", data=entry) if entry.reused else entry

        return stage(name=name, task_run_name=task_run_name)(with_state)

    return decorate


def cached_stage(name: str, task_run_name: str) -> Callable[[Callable[Arguments, Entry]], Callable[Arguments, Entry]]:
    """The same, to call."""

    def decorate(function: Callable[Arguments, Entry]) -> Callable[Arguments, Entry]:
        as_task: Any = cached_task(name, task_run_name)(function)
        return lambda *arguments, **named: as_task(*arguments, **named, return_state=True).result()

    return decorate
