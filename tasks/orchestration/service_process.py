"""The process of one service: `python -m chaml.tasks.orchestration.service_process NAME PORT`.

A server prints its port as soon as it listens. Every service stops when its standard input closes, so it cannot
outlive the process that started it, however that one ends.
"""

import asyncio
import base64
import gc
import os
import re
import secrets
import signal
import socket
import sys
import threading
import time
from contextlib import suppress

import psutil
import uvicorn
from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send

HOST = "127.0.0.1"
LAST_SECONDS = 60  # enough to finish creating a database, which must not be left half made
RUN_STOP_SECONDS = 8
RUNS_AT_ONCE = 2


def own_origin_only(app: ASGIApp) -> ASGIApp:
    """Refuse what a page from another origin sends, and any host name but loopback's, which stops DNS rebinding."""

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "lifespan":
            headers = Headers(scope=scope)
            host = headers.get("host", "")
            is_loopback = re.fullmatch(r"(127\.0\.0\.1|localhost)(:\d+)?", host)  # a tunnel may change the port
            if not is_loopback or headers.get("origin") not in (None, f"http://{host}"):
                return await PlainTextResponse("This server answers only its own origin.", 403)(scope, receive, send)
        await app(scope, receive, send)

    return guarded


def needing_login(app: ASGIApp, login: str) -> ASGIApp:
    """Ask for `login`, which is user:password, by HTTP basic authentication on all but the health check."""
    expected = b"Basic " + base64.b64encode(login.encode())

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        given = dict(scope["headers"]).get(b"authorization", b"")
        if scope["path"] == "/health" or secrets.compare_digest(given, expected):
            return await app(scope, receive, send)
        challenge = {"WWW-Authenticate": 'Basic realm="chaml"'}
        await PlainTextResponse("Log in as the home's password file says.", 401, challenge)(scope, receive, send)

    return guarded


def _mlflow_app() -> ASGIApp:
    """`mlflow server` would take the store's URI on its command line, and cannot be given a guard."""
    from mlflow.server import constants, fastapi_app, handlers

    os.environ[constants.SERVE_ARTIFACTS_ENV_VAR] = "true"
    os.environ[constants.ARTIFACTS_DESTINATION_ENV_VAR] = os.environ["CHAML_ARTIFACTS"]
    stores = os.environ["MLFLOW_TRACKING_URI"], os.environ["MLFLOW_REGISTRY_URI"]
    handlers.initialize_backend_stores(*stores, default_artifact_root="mlflow-artifacts:/")
    return needing_login(fastapi_app.app, os.environ["CHAML_LOGIN"])


def _prefect_app(embedded: bool) -> ASGIApp:
    from prefect.server.api.server import create_app

    return create_app(ephemeral=embedded, final=True)


def _serve(name: str, listener: socket.socket) -> None:
    gc.disable()  # what the imports make is kept, so collecting only slows them
    app = _mlflow_app() if name == "mlflow" else _prefect_app(embedded=name == "prefect-embedded")
    gc.freeze()
    gc.enable()
    config = uvicorn.Config(
        own_origin_only(app),
        log_level="error",
        lifespan="off" if name == "mlflow" else "on",  # MLflow's only tidies up after its assistant, outside the home
        timeout_graceful_shutdown=3,
    )
    uvicorn.Server(config).run([listener])


def _work() -> None:
    from prefect.workers.process import ProcessWorker

    asyncio.run(ProcessWorker(os.environ["CHAML_WORK_POOL"], limit=RUNS_AT_ONCE).start())


def _stop_with_parent() -> None:
    """A worker first stops its runs. They print through it, so it stays while they record that they crashed."""
    os.read(sys.stdin.fileno(), 1)
    runs, family = psutil.Process().children(), psutil.Process().children(recursive=True)
    for run in runs:
        with suppress(psutil.NoSuchProcess):
            run.terminate()
    psutil.wait_procs(runs, RUN_STOP_SECONDS)
    for stubborn in family + psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            stubborn.kill()
    signal.raise_signal(signal.SIGTERM)
    time.sleep(LAST_SECONDS)
    os._exit(1)


def main(name: str, port: int) -> None:
    threading.Thread(target=_stop_with_parent, daemon=True).start()
    listener = None if name == "prefect-worker" else socket.create_server((HOST, port))
    print(listener.getsockname()[1] if listener else 0, flush=True)
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    if listener:
        _serve(name, listener)
    else:
        _work()


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
