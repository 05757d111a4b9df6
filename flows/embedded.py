"""Runs a flow from the command line: on the user's Prefect server, or on a temporary one over the home folder."""

import logging
import os
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any
from uuid import UUID

from filelock import FileLock

from chaml.tasks.home import Home, set_defaults
from chaml_core.pipeline.config import TrainConfig
from chaml_core.runtime.errors import ChamlError
from chaml_core.runtime.text import printable

if TYPE_CHECKING:
    from chaml.flows.training import TrainingResult

RECORDER_PATIENCE_SECONDS = 20


class _Progress(logging.Handler):
    """Prints the flow's notes and each task's end, in place of Prefect's log with its tracebacks.

    A note that the command has printed already is logged with `extra={"announced": True}`.
    """

    def __init__(self) -> None:
        super().__init__()
        self.task_runs: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        message = record.getMessage()
        if task_run := getattr(record, "task_run_id", None):
            self.task_runs.add(task_run)
            if message.startswith("Finished in state") and record.levelno == logging.INFO:
                outcome = "reused" if "Cached" in message else "done"
                print(printable(f"{outcome:>6}  {vars(record)['task_run_name']}"), file=sys.stderr)
        elif Path(record.pathname).parent == Path(__file__).parent and not hasattr(record, "announced"):
            print(printable(message), file=sys.stderr)


@contextmanager
def _prefect_server(home: Home) -> Iterator[None]:
    from prefect.client.orchestration import get_client
    from prefect.server.api.server import SubprocessASGIServer

    from chaml.tasks.tracking import open_client

    if address := os.environ.get("PREFECT_API_URL"):
        with get_client(sync_client=True) as client:
            if error := client.api_healthcheck():
                raise ChamlError(f"The Prefect server at {address} (PREFECT_API_URL) does not answer: {error}")
        yield
        return

    def start() -> None:
        # Two servers that create the same database at once break its migration.
        with FileLock(home.lock("prefect")):
            try:
                server.start()
            except RuntimeError as error:
                remedy = "On a busy machine, raise PREFECT_SERVER_EPHEMERAL_STARTUP_TIMEOUT_SECONDS."
                raise ChamlError(f"The embedded Prefect server did not start. {error} {remedy}") from None

    server = SubprocessASGIServer()  # Prefect's clients find this same instance
    try:
        with ThreadPoolExecutor(1) as pool:
            started = pool.submit(start)
            open_client(home)  # takes as long as the server does
            started.result()
        yield
    finally:
        server.stop()


def _await_records(flow_run: UUID | None, task_runs: int) -> None:
    """A temporary server loses the task runs that its recorder has not reached when it stops."""
    from prefect.client.orchestration import get_client
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker

    EventsWorker.drain_all()
    APILogWorker.drain_all()
    wanted = {
        "flow_runs": {"id": {"any_": [str(flow_run)]}},
        "task_runs": {"state": {"type": {"any_": ["COMPLETED", "FAILED", "CRASHED"]}}},
    }
    deadline = time.monotonic() + RECORDER_PATIENCE_SECONDS
    with get_client(sync_client=True) as client:
        while (
            time.monotonic() < deadline and client.request("POST", "/task_runs/count", json=wanted).json() < task_runs
        ):
            time.sleep(0.1)


def run_flow(home: Home, load_flow: Callable[[], Any], *arguments: object) -> Any:
    """Run the flow that `load_flow` imports and returns. Prefect reads its settings on import, so that comes late."""
    home.create().point_prefect_here()
    set_defaults(
        {
            "PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL": "CRITICAL",
            "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_FLUSH_INTERVAL": "1",
        }
    )
    with _prefect_server(home):
        flow, progress = load_flow(), _Progress()
        with ExitStack() as shown:
            for logger in map(logging.getLogger, ("prefect.flow_runs", "prefect.task_runs")):
                logger.addHandler(progress)
                shown.callback(logger.removeHandler, progress)
            state = flow(*arguments, return_state=True)
        _await_records(state.state_details.flow_run_id, len(progress.task_runs))
        return state.result()


def run_training(events: list[str], config: TrainConfig, export: Path | None, home: Home) -> "TrainingResult":
    def load_flow() -> object:
        from chaml.flows.training import train

        return train

    return run_flow(home, load_flow, events, config, str(export) if export else None, str(home.path))
