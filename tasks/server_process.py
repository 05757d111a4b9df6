"""The embedded Prefect server's process. It prints its port once it is ready, and stops when its stdin closes.

So it cannot outlive the process that started it, however that one ends.
"""

import gc
import os
import signal
import socket
import sys
import threading
import time

import uvicorn

LAST_SECONDS = 60  # enough to finish creating a database, which must not be left half made


def _stop_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)
    signal.raise_signal(signal.SIGTERM)
    time.sleep(LAST_SECONDS)
    os._exit(1)


def main() -> None:
    threading.Thread(target=_stop_with_parent, daemon=True).start()
    to_parent = os.dup(sys.stdout.fileno())
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())

    class Server(uvicorn.Server):
        async def startup(self, sockets: list[socket.socket] | None = None) -> None:
            await super().startup(sockets)
            gc.freeze()
            gc.enable()
            if self.started and not self.should_exit:
                os.write(to_parent, b"%d\n" % self.servers[0].sockets[0].getsockname()[1])

    gc.disable()  # what the start makes is kept, so collecting only slows it
    from prefect.server.api.server import create_app

    app = create_app(ephemeral=True, final=True)
    config = uvicorn.Config(app, "127.0.0.1", 0, log_level="error", lifespan="on", timeout_graceful_shutdown=3)
    Server(config).run()


if __name__ == "__main__":
    main()
