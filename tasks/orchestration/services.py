"""Starts and stops a home's services: its Prefect server, a Prefect worker and the MLflow UI.

Prefect's own temporary server uses the folder that it found on import, and outlives a killed parent.
"""

import os
import secrets
import socket
import subprocess
import sys
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Self

import httpx
from filelock import FileLock

from chaml.tasks.home.folder import Home
from chaml_core.runtime.errors import ChamlError
from chaml_core.storage.urls import without_secrets

HOST = "127.0.0.1"
START_SECONDS = 300


def password_file(home: Home) -> Path:
    """Return the file that holds the login of the home's servers as user:password. It is made on first use."""
    file = home.create().path / "password"
    with FileLock(home.lock("password")):
        if not (file.exists() and file.read_text().strip()):
            file.touch(mode=0o600)
            file.write_text(f"chaml:{secrets.token_urlsafe(24)}\n")
    return file


def login(home: Home) -> str:
    return password_file(home).read_text().strip()


def is_free(port: int) -> bool:
    with suppress(OSError), socket.create_server((HOST, port)):
        return True
    return False


def require_free(port: int, flag: str) -> None:
    if not is_free(port):
        raise ChamlError(f"Port {port} is taken. Stop what uses it, or give {flag}.")


class Service:
    """Runs from its creation to the end of the `with` block. `environment` is all that it knows of its settings."""

    def __init__(self, home: Home, name: str, environment: Mapping[str, str], port: int = 0) -> None:
        self._name, self._log = name, home.create().path / "logs" / f"{name}.log"
        self._log.parent.mkdir(exist_ok=True)
        with self._log.open("ab") as log:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "chaml.tasks.orchestration.service_process", name, str(port)],
                env=environment,
                cwd=self._log.parent,  # away from the user's .env, prefect.toml and pyproject.toml
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                start_new_session=True,  # a Ctrl-C misses it, so a server can still record how the run ended
            )
        assert self._process.stdout
        with ExitStack() as unless_started:
            unless_started.push(self)
            if not (listening_port := self._process.stdout.readline().decode().strip()):
                raise self._failure("did not start")
            unless_started.pop_all()
        self.address = f"http://{HOST}:{listening_port}"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._process.communicate()  # closes its standard input, and waits

    def wait_until_ready(self, health_path: str) -> None:
        """The server listens from the start, and answers once it is ready."""
        try:
            httpx.get(self.address + health_path, timeout=START_SECONDS, trust_env=False)
        except httpx.TransportError:
            raise self._failure("did not start") from None

    def require_running(self) -> None:
        if self._process.poll() is not None:
            raise self._failure("stopped")

    def _failure(self, what: str) -> ChamlError:
        last_lines = "\n".join(self._log.read_text(errors="replace").strip().splitlines()[-3:])
        return ChamlError(
            f"The service {self._name} {what}. Its log, {self._log}, ends:\n{without_secrets(last_lines)}"
        )


def mlflow_ui(home: Home, port: int) -> Service:
    require_free(port, "--mlflow-port")
    variables = {
        "MLFLOW_TRACKING_URI": home.tracking_uri,
        "MLFLOW_REGISTRY_URI": home.tracking_uri if home.registry_uri.startswith("http") else home.registry_uri,
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
        "CHAML_ARTIFACTS": str(home.artifacts),
        "CHAML_LOGIN": login(home),
    }
    return Service(home, "mlflow", os.environ | variables, port)
