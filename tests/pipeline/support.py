"""Runs the `chaml` command as a user would."""

import atexit
import os
import shutil
import signal
import socket
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, closing, contextmanager
from contextvars import copy_context
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from unittest.mock import patch

import httpx
from click.testing import CliRunner
from mlflow import MlflowClient
from prefect.settings import temporary_settings

from chaml.flows.cli.main import main
from chaml.tasks.home.folder import Home
from chaml.tasks.orchestration.prefect_server import own_server
from chaml.tasks.orchestration.proxies import loopback_unproxied
from chaml.tasks.orchestration.services import login
from chaml.tasks.tracking.runs import open_client
from helpers import QUICK

CHAML = [sys.executable, "-m", "chaml.flows.cli"]


def settings(*assignments):
    return [word for assignment in (*QUICK, *assignments) for word in ("--set", assignment)]


def chaml(*arguments, status=0, env=None, **options):
    done = subprocess.run(
        [*CHAML, *map(str, arguments)], capture_output=True, text=True, env=os.environ | (env or {}), **options
    )
    assert done.returncode == status, done.stderr
    assert "Traceback" not in done.stderr
    return done


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def eventually(look, seconds=240):
    deadline = time.monotonic() + seconds
    while not (found := look()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.2)
    return found


@contextmanager
def serving(*arguments, **options):
    """A command that runs until Ctrl-C, once it says that it is ready."""
    with subprocess.Popen([*CHAML, *map(str, arguments)], stdout=subprocess.PIPE, text=True, **options) as process:
        try:
            process.printed = ""
            while "Ctrl-C" not in process.printed:
                line = process.stdout.readline()
                assert line, "it stopped before it was ready"
                process.printed += line
            yield process
        finally:
            process.send_signal(signal.SIGINT)
            process.wait(60)


def store(home):
    return MlflowClient(f"sqlite:///{home}/mlflow.db", f"sqlite:///{home}/mlflow.db")


def parent_runs(home, name="chaml"):
    client = store(home)
    runs = client.search_runs([client.get_experiment_by_name(name).experiment_id], order_by=["start_time"])
    return [run for run in runs if "mlflow.parentRunId" not in run.data.tags]


def champion(home, name="chaml"):
    return int(store(home).get_model_version_by_alias(name, "champion").version)


@dataclass
class Services:
    """A home, and the servers that it runs on. Those are its own, unless another home is `served_by`."""

    home: Path
    prefect_port: int
    mlflow_port: int
    served_by: Path | None = None

    @property
    def auth(self):
        return tuple(login(Home.at(self.served_by or self.home)).split(":"))

    @property
    def env(self):
        return {
            "PREFECT_API_URL": f"http://127.0.0.1:{self.prefect_port}/api",
            "PREFECT_API_AUTH_STRING": ":".join(self.auth),
            "CHAML_HOME": str(self.home),
        }

    @contextmanager
    def connected(self):
        """Flows that this process calls in the block run on the server."""
        env = self.env
        to_server = {"api.url": env["PREFECT_API_URL"], "api.auth_string": env["PREFECT_API_AUTH_STRING"]}
        with temporary_settings(to_server), patch.dict(os.environ, env), loopback_unproxied():
            yield

    def chaml(self, *arguments, status=0):
        """The command against these servers, but in this process: a new one spends most of its time on imports."""
        with self.connected():
            result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == status, result.stderr
        return result

    def api(self, method, path, **body):
        for _ in range(5):  # the SQLite server answers 503 when it is busy
            url = self.env["PREFECT_API_URL"] + path
            response = httpx.request(method, url, json=body or None, auth=self.auth, timeout=60, trust_env=False)
            if response.status_code != 503:
                break
        return response.raise_for_status().json() if response.content else None

    def deployment(self, flow, name):
        return self.api("GET", f"/deployments/name/{flow}/{name}")

    def submit(self, flow, name, **parameters):
        path = f"/deployments/{self.deployment(flow, name)['id']}/create_flow_run"
        return self.api("POST", path, parameters=parameters)["id"]

    def ended(self, flow_run):
        def final_state():
            state = self.api("GET", f"/flow_runs/{flow_run}")["state"]
            return state if state["type"] in ("COMPLETED", "FAILED", "CRASHED") else None

        return eventually(final_state)

    def flow_runs(self):
        """This home's runs that have started, newest first."""
        runs = self.api(
            "POST", "/flow_runs/filter", flow_runs={"start_time": {"is_null_": False}}, sort="START_TIME_DESC"
        )
        return [run for run in runs if run["parameters"].get("home") == str(Path(self.home).resolve())]

    def of_run(self, kind, flow_run):
        return self.api("POST", f"/{kind}/filter", flow_runs={"id": {"any_": [flow_run]}})


@cache
def _shared_server():
    """One Prefect server for this process's tests. Its home is also the template of `migrated_home`."""
    running = ExitStack()
    home = Home.at(running.enter_context(tempfile.TemporaryDirectory(prefix="chaml-tests-")))
    port = free_port()
    with patch.dict(os.environ, MLFLOW_TRACKING_URI="", MLFLOW_REGISTRY_URI=""):
        # In a context of its own, so that Prefect's client is not left pointing at it.
        context = copy_context()
        context.run(running.enter_context, own_server(home, port, while_starting=lambda: open_client(home)))
        atexit.register(context.run, running.close)
    for database in (home.database, home.prefect_database):
        with closing(sqlite3.connect(database)) as source, closing(sqlite3.connect(f"{database}.empty")) as empty:
            source.backup(empty)
    return home, port


def migrated_home(folder):
    """A new home whose databases exist already. Creating them takes seconds."""
    template, home = _shared_server()[0], Home.at(folder).create()
    home.prefect_database.parent.mkdir(exist_ok=True)
    shutil.copyfile(f"{template.database}.empty", home.database)
    shutil.copyfile(f"{template.prefect_database}.empty", home.prefect_database)
    return home.path


def on_shared_server(folder):
    """A new home at `folder`, whose commands run on the server that this process's tests share."""
    server_home, port = _shared_server()
    return Services(migrated_home(folder), port, 0, served_by=server_home.path)


def assert_guarded(address, path, auth):
    """The server gives `path` only to those who log in, under loopback's names, and to no other origin's page."""
    port = address.rpartition(":")[2]

    def status(method="GET", auth=auth, **headers):
        return httpx.request(
            method, address + path, auth=auth, headers=headers, trust_env=False, timeout=60
        ).status_code

    assert [status(), status(origin=address), status(host=f"localhost:{port}")] == [200] * 3
    assert [status(auth=None), status(auth=(auth[0], "wrong"))] == [401] * 2
    assert status(host=f"rebound.invalid:{port}", origin=f"http://rebound.invalid:{port}") == 403
    for origin in ("https://elsewhere.invalid", "http://127.0.0.1:1", "null"):
        assert [status(method, origin=origin) for method in ("GET", "POST", "OPTIONS")] == [403] * 3
