"""A real `chaml serve` on loopback, and what its tests send."""

import os
import subprocess
import sys
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import httpx
import psutil
from prometheus_client.parser import text_string_to_metric_families

from helpers import last_requests
from pipeline.support import free_port

JSON = {"Content-Type": "application/json"}


@dataclass
class Server:
    process: subprocess.Popen
    port: int
    client: httpx.Client
    log: Path

    def post(self, *records, **params):
        return self.client.post("/invocations", json={"dataframe_records": records, "params": params})

    def metric(self, name, **labels):
        families = text_string_to_metric_families(self.client.get("/metrics").text)
        samples = [sample for family in families for sample in family.samples if sample.name == name]
        return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())

    def workers(self):
        return [child for child in psutil.Process(self.process.pid).children() if "spawn_main" in str(child.cmdline())]


@contextmanager
def server_in(folder, *options, env=None):
    """`folder` is its current folder, and holds its log and its temporary files."""
    port, log = free_port(), folder / "log"
    (folder / "tmp").mkdir()
    command = [sys.executable, "-m", "chaml.flows.cli", "serve", "--port", str(port), *map(str, options)]
    env = os.environ | {"TMPDIR": str(folder / "tmp")} | (env or {})
    headers = {"Authorization": f"Bearer {env['CHAML_API_KEY'].strip()}"} if "CHAML_API_KEY" in env else {}
    with (
        log.open("w") as errors,
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=errors, text=True, cwd=folder, env=env) as process,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", headers=headers, timeout=120, trust_env=False) as client,
    ):
        try:
            assert any("Ctrl-C" in line for line in process.stdout), log.read_text()
            yield Server(process, port, client, log)
        finally:
            process.terminate()
            process.wait(60)


def has_ended(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


def request_records(events, count):
    """`last_requests`, each with its user's earlier events. A server would count the request's own too."""

    def records(table):
        return table.assign(timestamp=table["timestamp"].astype(str)).to_dict("records")

    def history(request):
        own = events[(events["user_id"] == request["user_id"]) & (events["timestamp"] < request["timestamp"])]
        return records(own.drop(columns=["city", "user_id"]))

    return [row | {"history": history(row)} for row in records(last_requests(events, count))]
