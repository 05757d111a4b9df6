"""How a function becomes a Prefect task here.

Prefect's own cache knows a file by its name and cannot see a damaged output, so the core does the caching.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec, TypeVar

from prefect import Task, get_run_logger, task
from prefect.cache_policies import NO_CACHE
from prefect.runtime import task_run
from prefect.states import Completed

from chaml.tasks.tracking.runs import mlflow_errors

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def uncached_task(name: str, task_run_name: str) -> Callable[[Callable[Arguments, Result]], Task[Arguments, Result]]:
    """Make a task that logs its end. If its result is `reused` from the core's cache, Prefect shows it as Cached."""

    def decorate(function: Callable[Arguments, Result]) -> Task[Arguments, Result]:
        @wraps(function)
        def run(*arguments: Any, **named: Any) -> Any:
            with mlflow_errors():  # Prefect keeps a task's error, and MLflow's may quote a password
                result = function(*arguments, **named)
            reused = getattr(result, "reused", False)
            get_run_logger().info(
                "%6s  %s", "reused" if reused else "done", task_run.name, extra={"send_to_api": False}
            )
            return Completed(name="Cached", data=result) if reused else result

        return task(name=name, task_run_name=task_run_name, cache_policy=NO_CACHE, persist_result=False)(run)

    return decorate


def cached_task(name: str, task_run_name: str) -> Callable[[Callable[Arguments, Result]], Callable[Arguments, Result]]:
    """For a function that uses the core's cache. A call returns its result, and never the state that shows it."""

    def decorate(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
        as_task: Any = uncached_task(name, task_run_name)(function)
        return lambda *arguments, **named: as_task(*arguments, **named, return_state=True).result()

    return decorate
