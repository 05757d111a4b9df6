"""Servers that a command starts, watches and stops."""

import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Self

import httpx
import psutil

from chaml_core.runtime.errors import ChamlError

HOST = "127.0.0.1"
START_SECONDS = 180
STOP_SECONDS = 8
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def port_problem(port: int) -> str | None:
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)  # as the servers do: a port just closed is free
        try:
            probe.bind((HOST, port))
        except OSError as error:
            return error.strerror
    return None


def require_free_port(port: int, flag: str) -> None:
    if problem := port_problem(port):
        raise ChamlError(f"Port {port} is taken ({problem}). Stop what uses it, or give {flag}.")


class Processes:
    """Leaving the block, or a signal to stop, ends every process and all that it started."""

    def __init__(self, environment: dict[str, str], logs: Path) -> None:
        # MLflow starts uvicorn by name, which an environment that was never activated does not have on its PATH.
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])
        self._environment, self._logs = os.environ | environment | {"PATH": path}, logs
        self._running: dict[str, subprocess.Popen[bytes]] = {}

    def __enter__(self) -> Self:
        self._logs.mkdir(parents=True, exist_ok=True)
        for number in _STOP_SIGNALS:
            if (number, signal.getsignal(number)) != (signal.SIGHUP, signal.SIG_IGN):  # nohup
                signal.signal(number, signal.default_int_handler)
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> bool:
        for number in _STOP_SIGNALS:
            signal.signal(number, signal.SIG_IGN)  # a second Ctrl-C must not cut the clean-up short
        for process in reversed(self._running.values()):
            _stop(process)
        return kind is KeyboardInterrupt

    def start(self, name: str, module: str, *arguments: object) -> None:
        with (self._logs / f"{name}.log").open("ab") as log:
            self._running[name] = subprocess.Popen(
                [sys.executable, "-m", module, *map(str, arguments)],
                env=self._environment,
                cwd=self._logs,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )

    def run(self, name: str, module: str, *arguments: object) -> None:
        self.start(name, module, *arguments)
        if self._running[name].wait():
            raise self._failure(name, "failed")
        del self._running[name]

    def wait_for(self, name: str, url: str) -> None:
        self.wait_until(name, lambda: httpx.get(url, trust_env=False).is_success)

    def wait_until(self, name: str, is_ready: Callable[[], bool]) -> None:
        deadline = time.monotonic() + START_SECONDS
        while time.monotonic() < deadline:
            self._check()
            with suppress(httpx.TransportError):
                if is_ready():
                    return
            time.sleep(0.2)
        raise self._failure(name, f"did not start in {START_SECONDS} seconds")

    def watch(self) -> None:
        while True:
            self._check()
            time.sleep(0.5)

    def _check(self) -> None:
        for name, process in self._running.items():
            if process.poll() is not None:
                raise self._failure(name, "stopped")

    def _failure(self, name: str, what: str) -> ChamlError:
        log = self._logs / f"{name}.log"
        last_lines = "\n".join(log.read_text(errors="replace").strip().splitlines()[-3:])
        return ChamlError(f"{name} {what}. Its log, {log}, ends:\n{last_lines}")


def _stop(process: subprocess.Popen[bytes]) -> None:
    """Ask first, then kill: a Prefect worker can outlive a SIGTERM by minutes."""
    family = []
    with suppress(psutil.NoSuchProcess):
        family = psutil.Process(process.pid).children(recursive=True)
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGTERM)
    with suppress(subprocess.TimeoutExpired):
        process.wait(STOP_SECONDS)
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    for member in family:
        with suppress(psutil.NoSuchProcess):
            member.kill()
    process.wait()
