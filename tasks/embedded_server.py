"""Starts and stops a temporary Prefect server over the home folder's database.

Prefect's own uses the folder that it found on import, outlives a killed parent, and is imported by both processes.
"""

import os
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from filelock import FileLock

from chaml.tasks.home import Home
from chaml_core.runtime.errors import ChamlError

PATIENCE = "PREFECT_SERVER_EPHEMERAL_STARTUP_TIMEOUT_SECONDS"
DEFAULTS = {
    PATIENCE: "120",
    "PREFECT_UI_ENABLED": "false",
    "PREFECT_SERVER_LOGGING_LEVEL": "ERROR",
    "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_FLUSH_INTERVAL": "1",
    # chaml uses no blocks, and listing them imports every Prefect integration.
    "PREFECT_SERVER_REGISTER_BLOCKS_ON_START": "false",
    "PREFECT_SERVER_MEMOIZE_BLOCK_AUTO_REGISTRATION": "false",
}


@contextmanager
def embedded_server(home: Home, variables: dict[str, str], meanwhile: Callable[[], object]) -> Iterator[str]:
    """Yields the API's address. `meanwhile` is called while the server starts."""
    environment, log = DEFAULTS | os.environ | variables, home.create().path / "logs" / "prefect-embedded.log"
    log.parent.mkdir(exist_ok=True)
    # Two servers that create the same database at once break its migration.
    with ExitStack() as starting:
        starting.enter_context(FileLock(home.lock("prefect")))
        with log.open("wb") as errors:
            # In its own session a Ctrl-C misses it, so it can still record how the run ended.
            server = subprocess.Popen(
                [sys.executable, "-P", "-m", "chaml.tasks.server_process"],
                env=environment,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                start_new_session=True,
            )
        try:
            meanwhile()
            if not (port := _port(server, float(environment[PATIENCE]))):
                last_line = log.read_text(errors="replace").strip().rpartition("\n")[2]
                cause = f"Its log, {log}, ends: {last_line}" if last_line else f"On a busy machine, raise {PATIENCE}."
                raise ChamlError(f"The embedded Prefect server did not start. {cause}")
            starting.close()
            yield f"http://127.0.0.1:{port}/api"
        finally:
            server.communicate()  # closes its stdin, and waits


def _port(server: subprocess.Popen[bytes], seconds: float) -> str:
    assert server.stdout
    deadline = threading.Timer(seconds, server.terminate)
    deadline.start()
    try:
        return server.stdout.readline().decode().strip()
    finally:
        deadline.cancel()
        deadline.join()
