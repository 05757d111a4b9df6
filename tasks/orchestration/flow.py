"""How a function becomes one of chaml's Prefect flows.

Prefect and MLflow read the environment when they are first imported, so a flow's module imports this one first.
"""

import inspect
import logging
from collections.abc import Callable
from contextlib import nullcontext
from functools import wraps
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

from chaml.tasks.home.folder import QUIET_ENVIRONMENT, Home
from chaml.tasks.home.path_lists import shortened
from chaml.tasks.orchestration.prefect_server import prefect_server
from chaml_core.runtime.environment import default_variables, torch_variables_removed
from chaml_core.runtime.errors import ChamlError
from chaml_core.storage.urls import refuse_credentials

with default_variables(QUIET_ENVIRONMENT):
    import mlflow  # noqa: F401
    from prefect import Flow, get_run_logger
    from prefect.context import FlowRunContext, TaskRunContext
    from prefect.states import Failed

    from chaml.tasks.orchestration.flow_runs import marked_alive

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

PATH_PARAMETERS = ("events", "history")


def _is_not_a_chaml_error(record: logging.LogRecord) -> bool:
    """Prefect logs every exception with its traceback. A ChamlError's message, in the run's state, says it all."""
    return not (record.exc_info and isinstance(record.exc_info[1], ChamlError))


for logger_name in ("prefect.engine", "prefect.flow_runs", "prefect.task_runs"):
    logging.getLogger(logger_name).addFilter(_is_not_a_chaml_error)


class FlowWithServer(Flow[Arguments, Result]):
    """Called from Python, it runs on the server that a command would use, and leaves the process as it was."""

    def __call__(self, *arguments: Any, **named: Any) -> Any:
        for_prefect = {name: named.pop(name) for name in ("return_state", "wait_for") if name in named}
        call = inspect.signature(self.fn).bind(*arguments, **named)
        for value in call.arguments.values():  # before Prefect records them
            for item in value if isinstance(value, list | tuple) else [value]:
                refuse_credentials(item if isinstance(item, str) else "")
        given = call.arguments.get("home")
        is_future = not isinstance(given, str | Path | None)  # of a task in the caller's flow
        home = Home.at(None if is_future else given)
        if not is_future:
            call.arguments["home"] = str(home.path)  # which is how a home knows its runs
        for name in PATH_PARAMETERS:
            paths = call.arguments.get(name)
            if isinstance(paths, list | tuple) and all(isinstance(path, str | Path) for path in paths):
                call.arguments[name] = shortened(paths, home)
        has_server = FlowRunContext.get() or TaskRunContext.get()  # that of the run which calls this one
        server = nullcontext() if has_server else prefect_server(home)
        with default_variables(QUIET_ENVIRONMENT), torch_variables_removed(), server:
            return super().__call__(*call.args, **call.kwargs, **for_prefect)


def _run_in_home(function: Callable[..., Any], *arguments: Any, **named: Any) -> Any:
    try:
        home = Home.at(inspect.signature(function).bind(*arguments, **named).arguments.get("home"))
        with marked_alive(home), home.running():
            return function(*arguments, **named)
    except ChamlError as error:
        get_run_logger().error("%s", error, extra={"announced": True})
        return Failed(message=str(error), data=error)  # a caller who asks for the result gets the error raised


def flow(name: str) -> Callable[[Callable[Arguments, Result]], Flow[Arguments, Result]]:
    """Make a flow of a function that has a parameter `home`. A ChamlError fails its run with the message alone."""

    def decorate(function: Callable[Arguments, Result]) -> Flow[Arguments, Result]:
        in_home = wraps(function)(lambda *arguments, **named: _run_in_home(function, *arguments, **named))
        return FlowWithServer(in_home, name=name, persist_result=False)

    return decorate
