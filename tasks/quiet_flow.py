"""Flows that keep Prefect's and MLflow's telemetry off, and leave the caller's environment as it was.

Both libraries read the environment when they are first imported, so a flow's module imports this one first.
"""

from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from chaml.tasks.home import QUIET_ENVIRONMENT
from chaml_core.runtime.environment import default_variables, torch_variables_removed

with default_variables(QUIET_ENVIRONMENT):
    import mlflow  # noqa: F401
    from prefect import Flow

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class QuietFlow(Flow[Arguments, Result]):
    def __call__(self, *arguments: Any, **named: Any) -> Any:
        with default_variables(QUIET_ENVIRONMENT), torch_variables_removed():  # a temporary server inherits them
            return super().__call__(*arguments, **named)


def flow(name: str) -> Callable[[Callable[Arguments, Result]], Flow[Arguments, Result]]:
    return lambda function: QuietFlow(function, name=name, persist_result=False)
