"""The process that holds the port, follows the model, and keeps the workers running."""

import os
import signal
import socket
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

from uvicorn import Config
from uvicorn.supervisors import Multiprocess

from chaml.flows.server.following import Follower
from chaml.flows.server.limits import Limits
from chaml.flows.server.metrics import Metrics
from chaml.flows.server.workspace import Workspace
from chaml.tasks.models import ModelSource
from chaml_core.runtime.errors import ChamlError

STOP_SECONDS = 20
SILENT_WORKER_SECONDS = 30
KEEP_ALIVE_SECONDS = 75  # longer than a load balancer's usual 60, so that it never sends on a closing connection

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


def run_server(
    model: str, home: str | None, host: str, port: int, workers: int, limits: Limits, say: Callable[[str], None]
) -> None:
    """Until Ctrl-C or SIGTERM."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that a stop while loading cleans up too
    with _listen(host, port) as listener, tempfile.TemporaryDirectory(prefix="chaml-serve-") as scratch:
        workspace = Workspace.create(Path(scratch), limits)
        metrics = workspace.open_metrics()
        follower = Follower(ModelSource(model, home), workspace.snapshots(), metrics)
        url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"

        def announce() -> None:
            say(f"Serving {model}, version {follower.version}, at {url}/invocations\nPress Ctrl-C to stop.")

        pool = _Workers(_config(workers), listener, metrics, announce)
        following = threading.Thread(target=follower.follow, args=(pool.should_exit,), daemon=True)
        following.start()
        pool.run()
        following.join(STOP_SECONDS)
        if pool.has_failed:
            raise ChamlError("A worker could not start. Its error is above.")


def _listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        cause = (error.strerror or str(error)).partition(" (while")[0]
        raise ChamlError(f"Port {port} of {host} cannot be used ({cause}). Give another --port or --host.") from None
    # Connections inherit this. asyncio would not set it on them, and each answer would wait 40 ms for an ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _config(workers: int) -> Config:
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # idle threads would spin on the other workers' cores
    return Config(
        "chaml.flows.server.worker:start",
        factory=True,
        workers=workers,
        http="httptools",
        ws="none",
        lifespan="off",
        log_config=_LOGGING,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=STOP_SECONDS,
        timeout_worker_healthcheck=SILENT_WORKER_SECONDS,
    )


class _Workers(Multiprocess):
    """uvicorn's pool, which replaces a worker that dies, and here also says when all are ready."""

    def __init__(self, config: Config, listener: socket.socket, metrics: Metrics, announce: Callable[[], None]) -> None:
        super().__init__(config, [listener])
        self._metrics, self._announce = metrics, announce
        self._is_ready = self.has_failed = False

    def keep_subprocess_alive(self) -> None:
        if self.should_exit.is_set():
            return
        before = {process.pid for process in self.processes}
        super().keep_subprocess_alive()
        ended = before - {process.pid for process in self.processes}
        for process_id in ended:
            self._metrics.forget_worker(process_id)
        if self.signal_queue:  # Ctrl-C reaches the workers too, so those that ended have not failed
            return
        if self.should_exit.is_set() or (ended and not self._is_ready):
            self.has_failed = True
            self.should_exit.set()
        elif not self._is_ready and all(process.is_ready() for process in self.processes):
            self._is_ready = True
            self._announce()

    def handle_hup(self) -> None:
        """The terminal has closed."""
        self.should_exit.set()
