"""The Prefect server of a run: the one in the user's Prefect settings, or else one over the home's own database.

Prefect reads its settings on import, so that comes late.
"""

import logging
import os
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

import httpx
from filelock import FileLock

from chaml.tasks.home.folder import QUIET_ENVIRONMENT, Home, is_held
from chaml.tasks.orchestration.proxies import LOOPBACK, loopback_unproxied
from chaml.tasks.orchestration.services import Service, is_free, login, require_free
from chaml.tasks.orchestration.signals import unwinding_on_signals
from chaml_core.runtime.environment import default_variables
from chaml_core.runtime.errors import ChamlError
from chaml_core.storage.urls import without_secrets

if TYPE_CHECKING:
    from prefect.settings import Settings

RECORDER_PATIENCE_SECONDS = 20
SERVER_SETTINGS = {
    "PREFECT_UI_API_URL": "/api",  # the page's own origin, under whichever name and port the browser has for it
    # Prefect's own intervals suit a fleet. On one machine they keep the user waiting.
    "PREFECT_SERVER_SERVICES_SCHEDULER_LOOP_SECONDS": "10",
    "PREFECT_SERVER_DEPLOYMENTS_CONCURRENCY_SLOT_WAIT_SECONDS": "15",
    "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_FLUSH_INTERVAL": "1",
}
# A run uses no blocks, and listing them imports every Prefect integration. The UI's alerts are blocks.
NO_BLOCKS = dict.fromkeys(
    ["PREFECT_SERVER_REGISTER_BLOCKS_ON_START", "PREFECT_SERVER_MEMOIZE_BLOCK_AUTO_REGISTRATION"], "false"
)


def users_settings(home: Home) -> "Settings":
    """Return the settings from the environment, .env, prefect.toml, pyproject.toml and the active profile."""
    # Importing Prefect makes ~/.prefect, or warns that it cannot. If it is missing, it holds no profile either.
    has_folder = Path("~/.prefect").expanduser().is_dir()
    elsewhere = {} if has_folder else {"PREFECT_HOME": str(home.create().path / "prefect-client")}
    with default_variables(QUIET_ENVIRONMENT | elsewhere):
        import prefect.context

        return prefect.context.get_settings_context().settings


def _loopback_port(api: str) -> int | None:
    """Return the port of `api` if a server that chaml starts could have that address."""
    for host in LOOPBACK:
        port = api.rstrip("/").removeprefix(f"http://{host}:").removesuffix("/api")
        if port.isdecimal():
            return int(port)
    return None


def uses_own_server(home: Home) -> bool:
    """Tell whether Prefect's client now talks to a server over the home's own database."""
    from prefect.settings import get_current_settings

    settings = get_current_settings()
    return bool(settings.api.url) and settings.home == home.prefect_database.parent


def _own_login(home: Home) -> str:
    chosen = users_settings(home).server.api.auth_string
    return (chosen and chosen.get_secret_value()) or login(home)


def _talking_to_own_server(home: Home, api: str) -> AbstractContextManager[object]:
    from prefect.settings import temporary_settings

    folder = home.prefect_database.parent
    return temporary_settings({"home": folder, "api.url": api, "api.auth_string": _own_login(home)})


@contextmanager
def own_server(home: Home, port: int = 0, while_starting: Callable[[], object] = lambda: None) -> Iterator[Service]:
    """Serve the home's database, and point Prefect's client at it. With a `port` it has the UI and the scheduler.

    It gets none of the user's Prefect settings, which may name the database and the queues of another server.
    """
    environment = {name: value for name, value in os.environ.items() if not name.upper().startswith("PREFECT_")}
    environment |= QUIET_ENVIRONMENT | SERVER_SETTINGS | ({} if port else NO_BLOCKS)
    environment["PREFECT_HOME"] = str(home.prefect_database.parent)
    environment["PREFECT_SERVER_API_AUTH_STRING"] = _own_login(home)
    # Two servers that create the same database at once break its migration.
    starting = FileLock(home.create().lock("prefect"))
    with starting, Service(home, "prefect" if port else "prefect-embedded", environment, port) as server:
        while_starting()
        server.wait_until_ready("/api/health")
        starting.release()
        with _talking_to_own_server(home, f"{server.address}/api"):
            yield server


def _require_answer() -> None:
    """Ask the user's server for something that needs its secret, which the health check does not."""
    from prefect.client.orchestration import get_client
    from prefect.settings import get_current_settings

    settings = get_current_settings()
    server = f"The Prefect server at {without_secrets(settings.api.url or '')}"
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
def prefect_server(home: Home, while_starting: Callable[[], object] = lambda: None) -> Iterator[None]:
    """Run the block's flows on the user's server, or on an embedded one. That starts during `while_starting`."""
    api = users_settings(home).api.url
    with unwinding_on_signals(), default_variables(QUIET_ENVIRONMENT), loopback_unproxied(api):
        if not api:
            with own_server(home, while_starting=while_starting), _all_recorded():
                yield
            return
        serving = home.create().lock(f"up-{_loopback_port(api)}")  # held by the home's `chaml up` on that port
        with _talking_to_own_server(home, api) if serving.exists() and is_held(serving) else nullcontext():
            _require_answer()
            try:
                yield
            finally:
                _send_records()


@contextmanager
def standing_server(home: Home, port: int) -> Iterator[Service | None]:
    """Start the server of `chaml up`, unless the user's settings name another address or one that is in use."""
    api = users_settings(home).api.url
    if api and not (_loopback_port(api) == port and is_free(port)):
        _require_answer()
        yield None
    else:
        require_free(port, "--prefect-port")
        with own_server(home, port) as server, FileLock(home.lock(f"up-{port}")):
            yield server


def _send_records() -> None:
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker

    with ThreadPoolExecutor(1) as pool:  # under a notebook's event loop, these would not wait
        for worker in (EventsWorker, APILogWorker):
            pool.submit(worker.drain_all, RECORDER_PATIENCE_SECONDS).result()


@contextmanager
def _all_recorded() -> Iterator[None]:
    """A temporary server loses the task runs that its recorder has not reached when it stops."""
    from prefect.client.orchestration import get_client

    task_runs, logger = set(), logging.getLogger("prefect.task_runs")

    def note_task_run(record: logging.LogRecord) -> bool:
        task_runs.add(vars(record).get("task_run_id"))
        return True

    logger.addFilter(note_task_run)
    try:
        yield
    finally:
        logger.removeFilter(note_task_run)
        _send_records()
        ids, final = list(filter(None, task_runs)), ["COMPLETED", "FAILED", "CRASHED", "CANCELLED"]
        wanted = {"task_runs": {"id": {"any_": ids}, "state": {"type": {"any_": final}}}}
        deadline = time.monotonic() + RECORDER_PATIENCE_SECONDS
        with get_client(sync_client=True) as client:
            while ids and time.monotonic() < deadline:
                if client.request("POST", "/task_runs/count", json=wanted).json() == len(ids):
                    break
                time.sleep(0.05)
