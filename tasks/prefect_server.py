"""The Prefect server of a run: the one in the user's Prefect settings, or else the embedded one.

Prefect reads its settings on import, so that comes late.
"""

import logging
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from chaml.tasks.embedded_server import embedded_server
from chaml.tasks.home import QUIET_ENVIRONMENT, Home
from chaml.tasks.proxies import loopback_unproxied
from chaml.tasks.signals import unwinding_on_signals
from chaml_core.runtime.environment import default_variables
from chaml_core.runtime.errors import ChamlError

if TYPE_CHECKING:
    from prefect.settings import Settings

RECORDER_PATIENCE_SECONDS = 20


def users_settings(home: Home) -> "Settings":
    """From the environment, .env, prefect.toml, pyproject.toml and the active profile."""
    # Importing Prefect makes ~/.prefect, or warns that it cannot. If it is missing, it holds no profile either.
    elsewhere = {} if Path("~/.prefect").expanduser().is_dir() else {"PREFECT_HOME": str(home.path / "prefect")}
    with default_variables(QUIET_ENVIRONMENT | elsewhere):
        import prefect.context

        return prefect.context.get_settings_context().settings


def own_server_variables(home: Home) -> dict[str, str]:
    """For a server over the home folder, and its clients. It is protected if the user's settings ask for that."""
    variables = {"PREFECT_HOME": str(home.path / "prefect")}
    if secret := users_settings(home).server.api.auth_string:
        names = ["PREFECT_SERVER_API_AUTH_STRING", "PREFECT_API_AUTH_STRING"]
        variables |= dict.fromkeys(names, secret.get_secret_value())
    return variables


@contextmanager
def talking_to_own_server(home: Home, api: str) -> Iterator[None]:
    from prefect.settings import temporary_settings

    secret = users_settings(home).server.api.auth_string
    with temporary_settings({"home": home.path / "prefect", "api.url": api, "api.auth_string": secret}):
        yield


def without_password(address: str) -> str:
    scheme, separator, rest = address.rpartition("://")
    return scheme + separator + rest.rpartition("@")[2]


def require_answer(settings: "Settings") -> None:
    """The health check is open to all, so this asks for something that is not."""
    import httpx
    from prefect.client.orchestration import get_client

    server = f"The Prefect server at {without_password(settings.api.url or '')}"
    remedy = "It is the PREFECT_API_URL that `prefect config view` shows. Set that to '' to use the embedded server."
    if settings.api.key and not settings.api.key.get_secret_value().isprintable():  # Prefect would retry for a minute
        raise ChamlError("PREFECT_API_KEY holds a line break or another control character. Remove it.")
    try:
        with get_client(sync_client=True) as client:
            client.read_flows(limit=1)
    except httpx.HTTPStatusError as error:
        if (status := error.response.status_code) not in (401, 403):
            raise ChamlError(f"{server} answers with status {status}. {remedy}") from None
        uses_key = not settings.api.auth_string and (settings.api.key or settings.connected_to_cloud)
        name = "PREFECT_API_KEY" if uses_key else "PREFECT_API_AUTH_STRING"
        is_set = settings.api.auth_string or settings.api.key
        fault = f"refused your {name}. Correct" if is_set else f"needs {name}. Set"
        raise ChamlError(f"{server} {fault} it in your Prefect profile or the environment.") from None
    except (httpx.HTTPError, httpx.InvalidURL, ImportError, ValueError) as error:
        # A malformed header is quoted in its error, and may be the secret.
        cause = error if isinstance(error, httpx.ConnectError | ImportError) else type(error).__name__
        raise ChamlError(f"{server} does not answer: {str(cause).rstrip('.')}. {remedy}") from None


@contextmanager
def prefect_server(home: Home, meanwhile: Callable[[], object] = lambda: None) -> Iterator[None]:
    """Flows called in the block run on the server. `meanwhile` is called while an embedded one starts."""
    settings = users_settings(home)
    with unwinding_on_signals(), default_variables(QUIET_ENVIRONMENT), loopback_unproxied(settings.api.url):
        if settings.api.url:
            require_answer(settings)
            try:
                yield
            finally:
                _send_records()
        else:
            with (
                embedded_server(home, own_server_variables(home), meanwhile) as api,
                talking_to_own_server(home, api),
                _all_recorded(),
            ):
                yield


def _send_records() -> None:
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker

    with ThreadPoolExecutor(1) as pool:  # under a notebook's event loop, these would not wait
        for worker in (EventsWorker, APILogWorker):
            pool.submit(worker.drain_all, RECORDER_PATIENCE_SECONDS).result()


class _EndedTasks(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.ids: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        if record.getMessage().startswith("Finished in state") and hasattr(record, "task_run_id"):
            self.ids.add(str(record.task_run_id))


@contextmanager
def _all_recorded() -> Iterator[None]:
    """A temporary server loses the task runs that its recorder has not reached when it stops."""
    import prefect.main  # noqa: F401 - sets up logging, which drops the handlers added before it
    from prefect.client.orchestration import get_client

    ended, logger = _EndedTasks(), logging.getLogger("prefect.task_runs")
    logger.addHandler(ended)
    try:
        yield
    finally:
        logger.removeHandler(ended)
        _send_records()
        final = {"type": {"any_": ["COMPLETED", "FAILED", "CRASHED"]}}
        wanted = {"task_runs": {"id": {"any_": list(ended.ids)}, "state": final}}
        deadline = time.monotonic() + RECORDER_PATIENCE_SECONDS
        with get_client(sync_client=True) as client:
            while ended.ids and time.monotonic() < deadline:
                if client.request("POST", "/task_runs/count", json=wanted).json() == len(ended.ids):
                    break
                time.sleep(0.05)
