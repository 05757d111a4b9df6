"""Runs a flow from the command line, with a short account of its progress."""

import gc
import logging
import sys
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from chaml.tasks.home.folder import QUIET_ENVIRONMENT, Home
from chaml.tasks.orchestration.prefect_server import prefect_server
from chaml_core.runtime.environment import default_variables
from chaml_core.runtime.text import printable

NO_PREFECT_LOG = {"PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL": "CRITICAL"}


class _Progress(logging.Handler):
    """Prints what chaml's flows and tasks log, in place of Prefect's log with its tracebacks.

    A note that the command prints by itself is logged with `extra={"announced": True}`.
    """

    def emit(self, record: logging.LogRecord) -> None:
        import prefect

        is_prefects = Path(record.pathname).is_relative_to(Path(prefect.__file__).parent)
        if not is_prefects and not hasattr(record, "announced"):
            print(printable(record.getMessage()), file=sys.stderr)


def run_flow(home: Home, load_flow: Callable[[], Any], *arguments: object) -> Any:
    """Run the flow that `load_flow` imports and returns. Prefect reads its settings on import, so that comes late."""

    def warm_up() -> None:
        gc.disable()  # what imports make is kept, so collecting only slows them, and the exit too
        try:
            load_flow()
            from chaml.tasks.tracking.runs import open_client

            open_client(home)
        finally:
            gc.freeze()
            gc.enable()

    with ExitStack() as stack:
        stack.enter_context(default_variables(QUIET_ENVIRONMENT | NO_PREFECT_LOG))
        stack.enter_context(prefect_server(home.create(), while_starting=warm_up))
        flow, progress = load_flow(), _Progress()
        for logger in map(logging.getLogger, ("prefect.flow_runs", "prefect.task_runs")):
            logger.addHandler(progress)
            stack.callback(logger.removeHandler, progress)
        return flow(*arguments)
