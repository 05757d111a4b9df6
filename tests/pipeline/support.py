"""Runs the `chaml` command as a user would."""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from unittest.mock import patch

import httpx
from click.testing import CliRunner
from mlflow import MlflowClient
from prefect.settings import PREFECT_API_URL, temporary_settings

from chaml.flows.cli.main import main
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
            assert any("Ctrl-C" in line for line in process.stdout), "it stopped before it was ready"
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
    """What `chaml up` started."""

    home: Path
    prefect_port: int
    mlflow_port: int

    @property
    def env(self):
        return {
            "PREFECT_API_URL": f"http://127.0.0.1:{self.prefect_port}/api",
            "PREFECT_HOME": str(self.home / "client"),
            "CHAML_HOME": str(self.home),
        }

    def chaml(self, *arguments, status=0):
        """The command against these servers, but in this process: a new one spends most of its time on imports."""
        with temporary_settings({PREFECT_API_URL: self.env["PREFECT_API_URL"]}), patch.dict(os.environ, self.env):
            result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == status, result.stderr
        return result

    def api(self, method, path, **body):
        for _ in range(5):  # the SQLite server answers 503 when it is busy
            response = httpx.request(
                method, self.env["PREFECT_API_URL"] + path, json=body or None, timeout=60, trust_env=False
            )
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

    def of_run(self, kind, flow_run):
        return self.api("POST", f"/{kind}/filter", flow_runs={"id": {"any_": [flow_run]}})
