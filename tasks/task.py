"""How a function becomes a Prefect task here.

Prefect's own cache knows a file by its name and cannot see a damaged output, so the core does the caching.
"""

from collections.abc import Callable
from functools import partial, wraps
from typing import Any, ParamSpec, TypeVar

from prefect import task
from prefect.cache_policies import NO_CACHE
from prefect.states import Completed

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

uncached_task = partial(task, cache_policy=NO_CACHE, persist_result=False)


def shown_as_cached(result: Any) -> Any:
    """What a task returns so that Prefect shows it as Cached when its `result` was `reused`."""
    return Completed(name="Cached", data=result) if result.reused else result


def cached_task(name: str, task_run_name: str) -> Callable[[Callable[Arguments, Result]], Callable[Arguments, Result]]:
    """For a function that uses the core's cache."""

    def decorate(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
        @uncached_task(name=name, task_run_name=task_run_name)
        @wraps(function)
        def as_task(*arguments: Any, **named: Any) -> Any:
            return shown_as_cached(function(*arguments, **named))

        return lambda *arguments, **named: as_task(*arguments, **named, return_state=True).result()

    return decorate
