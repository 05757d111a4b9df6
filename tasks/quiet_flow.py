"""Flows that run on the server that the command would use, keep telemetry off, and leave the caller as it was.

Prefect and MLflow read the environment when they are first imported, so a flow's module imports this one first.
"""

import inspect
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

from chaml.tasks.home import QUIET_ENVIRONMENT, Home
from chaml.tasks.path_lists import shortened
from chaml.tasks.prefect_server import prefect_server
from chaml_core.runtime.environment import default_variables, torch_variables_removed
from chaml_core.storage.urls import refuse_credentials

with default_variables(QUIET_ENVIRONMENT):
    import mlflow  # noqa: F401
    from prefect import Flow
    from prefect.context import FlowRunContext, TaskRunContext

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

PATH_PARAMETERS = ("events", "history")


class QuietFlow(Flow[Arguments, Result]):
    def __call__(self, *arguments: Any, **named: Any) -> Any:
        for_prefect = {name: named.pop(name) for name in ("return_state", "wait_for") if name in named}
        call = inspect.signature(self.fn).bind(*arguments, **named)
        for value in call.arguments.values():  # before Prefect records them
            for item in value if isinstance(value, list | tuple) else [value]:
                refuse_credentials(item if isinstance(item, str) else "")
        given = call.arguments.get("home")
        home = Home.at(given if isinstance(given, str | Path) else None)  # in a caller's flow it may be a future
        for name in PATH_PARAMETERS:
            paths = call.arguments.get(name)
            if isinstance(paths, list | tuple) and all(isinstance(path, str | Path) for path in paths):
                call.arguments[name] = shortened(paths, home)
        has_server = FlowRunContext.get() or TaskRunContext.get()  # that of the run which calls this one
        server = nullcontext() if has_server else prefect_server(home)
        with default_variables(QUIET_ENVIRONMENT), torch_variables_removed(), server:
            return super().__call__(*call.args, **call.kwargs, **for_prefect)


def flow(name: str) -> Callable[[Callable[Arguments, Result]], Flow[Arguments, Result]]:
    return lambda function: QuietFlow(function, name=name, persist_result=False)
