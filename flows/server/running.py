"""The server's first process. It holds the port and follows the model, and uvicorn keeps the workers running."""

import logging
import multiprocessing
import os
import signal
import socket
import tempfile
import threading
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from ipaddress import ip_address
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import TYPE_CHECKING, Any

from uvicorn import Config
from uvicorn.supervisors import Multiprocess

from chaml.flows.server.connections import KEEP_ALIVE_SECONDS, ClosingProtocol
from chaml.flows.server.settings import KEY_VARIABLE, Limits, ServerSettings, api_key
from chaml_core.runtime.errors import ChamlError

if TYPE_CHECKING:
    from chaml.flows.server.metrics import Metrics

STOP_SECONDS = 20
SILENT_WORKER_SECONDS = 30
STARTUP_FAILURE = 3  # the exit status of a uvicorn worker whose application did not start

_log = logging.getLogger("chaml.server")
_LOGGING: dict[str, Any] = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {"timed": {"format": "%(asctime)s %(levelname)s %(message)s"}},
    "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": "timed"}},
    "loggers": {
        "chaml.server": {"handlers": ["stderr"], "level": "INFO", "propagate": False},
        "uvicorn": {"handlers": ["stderr"], "level": "WARNING", "propagate": False},
    },
}


def run_server(settings: ServerSettings, say: Callable[[str], None]) -> None:
    """Serve until Ctrl-C or SIGTERM."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that a stop while loading cleans up too
    with ExitStack() as stack:
        listener = stack.enter_context(_listen(settings))
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="chaml-serve-")))
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # idle threads would spin on the other workers' cores
        os.environ["PROMETHEUS_MULTIPROC_DIR"] = str(folder)  # which the library reads when it is imported
        stack.callback(os.environ.pop, "PROMETHEUS_MULTIPROC_DIR")
        from chaml.flows.server.following import Follower
        from chaml.flows.server.metrics import Metrics

        metrics, stopped = Metrics(), threading.Event()
        follower = stack.enter_context(Follower(settings.model, settings.home, folder, metrics))
        host = f"[{settings.host}]" if ":" in settings.host else settings.host
        url = f"http://{host}:{settings.port}/invocations"

        def announce() -> None:
            say(f"Serving {settings.model}, version {follower.version}, at {url}\nPress Ctrl-C to stop.")

        is_loopback = ip_address(listener.getsockname()[0]).is_loopback
        names = [host, "localhost", "127.0.0.1", "[::1]", *settings.allowed_hosts]
        app = partial(_make_app, folder, settings.limits, names if is_loopback or settings.allowed_hosts else ["*"])
        pool, workers = _pool(app, settings.workers, listener), set[BaseProcess]()
        threading.Thread(target=_watch, args=(workers, settings.workers, metrics, announce, stopped)).start()
        stack.callback(stopped.set)
        pool.run()
    if any(worker.exitcode == STARTUP_FAILURE for worker in workers):
        raise ChamlError("A worker could not start. Its error is above.")


def _listen(settings: ServerSettings) -> socket.socket:
    host, port = settings.host, settings.port
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        address = socket.getaddrinfo(host, port, family, socket.SOCK_STREAM)[0][4]
        if not (ip_address(address[0]).is_loopback or api_key() or settings.proxy_authenticates):
            raise ChamlError(
                f"Other machines can reach {host}, so set {KEY_VARIABLE} to a key that callers must send. "
                "If a proxy in front of the server checks them, give --proxy-authenticates."
            )
        listener = socket.create_server(address, family=family)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
        raise ChamlError(f"Port {port} of {host} cannot be used ({cause}). Give another --port or --host.") from None
    # Connections inherit this. asyncio would not set it on them, and each answer would wait 40 ms for an ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _make_app(folder: Path, limits: Limits, hosts: list[str]) -> Any:
    """Runs in each worker. PyTorch is imported only here, when the worker already answers uvicorn's health checks."""
    from chaml.flows.server.app import make_app

    return make_app(folder, limits, hosts)


def _pool(app: Callable[[], Any], workers: int, listener: socket.socket) -> Multiprocess:
    """`uvicorn.run` would give a single worker no parent to replace it."""
    config = Config(
        app,
        factory=True,
        workers=workers,
        http=ClosingProtocol,
        ws="none",
        lifespan="on",
        log_config=_LOGGING,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=STOP_SECONDS,
        timeout_worker_healthcheck=SILENT_WORKER_SECONDS,
    )
    if not hasattr(signal, "SIGHUP"):
        return Multiprocess(config, sockets=[listener])
    # uvicorn restarts its workers on a hangup. Here a closed terminal stops the server, unless it runs under nohup.
    is_ignored = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
    pool = Multiprocess(config, sockets=[listener])
    signal.signal(signal.SIGHUP, signal.SIG_IGN if is_ignored else lambda *_: signal.raise_signal(signal.SIGTERM))
    return pool


def _watch(
    workers: set[BaseProcess], count: int, metrics: "Metrics", announce: Callable[[], None], stopped: threading.Event
) -> None:
    """Keep `workers` up to date, announce when all are ready, and report each one that uvicorn had to replace."""
    is_announced = False
    while not stopped.wait(0.1 if not is_announced else 0.5):
        alive = set(multiprocessing.active_children())
        if alive - workers:  # workers also end when the server stops, but then none is started
            for worker in workers - alive:
                _log.error("Worker %s died with exit code %s, and was replaced.", worker.pid, worker.exitcode)
                metrics.count_death(worker.pid)
            workers &= alive
            workers |= alive
        if not is_announced and metrics.ready_workers() >= count:
            is_announced = True
            announce()
