"""Send real HTTP requests of 100 visits to `chaml serve`, over connections that are kept alive.

    python benchmarks/server.py WORK_DIR [--parts release awkward latency workers] [--seconds 10]

release  CPU for each request, in all the server's processes, against release 257b7a4's server on the same model
awkward  the same for a request with an unknown place, a repeated visit and a non-ASCII id, against a plain one
latency  the time to an answer among 100,000 places, for one client
workers  requests a second among 100,000 places, with one worker and with two

The release is taken from git, and trains and registers the model by its `chaml demo`. WORK_DIR keeps both, and the
large city, for the next run. The last line is JSON.
"""

import argparse
import io
import json
import logging
import os
import re
import selectors
import socket
import subprocess
import sys
import tarfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import cycle, islice
from pathlib import Path

import numpy as np
import pandas as pd
import psutil

from chaml_core.data.simulator import START, CitySpec, simulate_city

ROOT, RELEASE = Path(__file__).resolve().parents[1], "257b7a4"
PARTS = ("release", "awkward", "latency", "workers")
CHAML = [sys.executable, "-P", "-m", "chaml.flows.cli"]
REGISTERED, LARGE_CITY = "models:/chaml-demo/1", "Simulated 201"
VISITS, BODIES, ROUNDS, CONNECTIONS = 100, 200, 5, 16


class Connection:
    """No more of HTTP than these servers need, because the client shares the cores with them."""

    def __init__(self, port: int) -> None:
        self.socket = socket.create_connection(("127.0.0.1", port))
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def send(self, body: bytes) -> None:
        head = b"POST /invocations HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
        self.socket.sendall(b"%bContent-Length: %d\r\n\r\n%b" % (head, len(body), body))

    def receive(self) -> None:
        head, _, body = self.socket.recv(65536).partition(b"\r\n\r\n")
        missing = int(re.search(rb"content-length: (\d+)", head)[1]) - len(body)
        body += self.socket.recv(missing, socket.MSG_WAITALL) if missing else b""
        assert body.count(b'"model"') == 10, body

    def seconds_for(self, body: bytes) -> float:
        start = time.perf_counter()
        self.send(body)
        self.receive()
        return time.perf_counter() - start


@dataclass
class Server:
    process: psutil.Process
    port: int

    def cpu_seconds(self) -> float:
        return sum(sum(one.cpu_times()[:2]) for one in [self.process, *self.process.children(recursive=True)])

    def times(self, bodies: Iterator[bytes], seconds: float) -> list[float]:
        connection, end, times = Connection(self.port), time.monotonic() + seconds, []
        with connection.socket:
            while time.monotonic() < end:
                times.append(connection.seconds_for(next(bodies)))
        return times


@contextmanager
def serving(*options: object, env: dict[str, str] | None = None) -> Iterator[Server]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [*CHAML, "serve", "--port", str(port), *map(str, options)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=env) as process:
        try:
            assert any("Ctrl-C" in line for line in process.stdout), "the server did not start"
            yield Server(psutil.Process(process.pid), port)
        finally:
            process.terminate()


def prepare_release(work: Path) -> dict[str, str]:
    """Return the environment in which `chaml` is the release."""
    code = work / "release"
    env = os.environ | {"PYTHONPATH": os.pathsep.join([str(code), str(code / ".typing")])}
    if not code.exists():
        archive = subprocess.run(["git", "archive", RELEASE], cwd=ROOT, check=True, stdout=subprocess.PIPE).stdout
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            files.extractall(code, filter="data")
    if not (work / "demo" / "model").exists():
        demo = [*CHAML, "demo", "--out", work / "demo", "--home", work / "home"]
        subprocess.run(demo, env=env, check=True, stdout=sys.stderr)
    return env


def prepare_large_city(work: Path) -> list[bytes]:
    if not (work / "large-events.parquet").exists():
        from chaml_core.api import load_model

        events, places = simulate_city(CitySpec(20_000, 100_000, 1.0), 0, seed=1)
        events, places = events.assign(city=LARGE_CITY), places.assign(city=LARGE_CITY)
        earlier = events[events["timestamp"] < START + pd.Timedelta(days=100)]
        load_model(work / "demo" / "model").adapt(earlier, work / "large", places=places)
        events.to_parquet(work / "large-events.parquet")
    return list(map(body_of, requests_in(pd.read_parquet(work / "large-events.parquet"))))


def requests_in(events: pd.DataFrame) -> list[dict]:
    """Few simulated users have 100 visits, so each history is 100 rows of the log: those of about five users."""
    events = events[events["city"] == events["city"].iloc[0]]
    times = pd.date_range(START, periods=VISITS + 1, freq="27h").map(pd.Timestamp.isoformat)
    requests = []
    for start in np.random.default_rng(0).integers(len(events) - VISITS, size=BODIES):
        visits = events.iloc[start : start + VISITS].assign(timestamp=times[:-1])
        request = visits[["city", "user_lat", "user_lon"]].iloc[-1].to_dict()
        history = visits[["poi_id", "timestamp", "lat", "lon", "category"]].to_dict("records")
        requests.append(request | {"request_id": "r", "timestamp": times[-1], "history": history})
    return requests


def made_awkward(request: dict) -> dict:
    first, second, third, _, *rest = request["history"]
    history = [first | {"poi_id": "not in the model"}, second | {"poi_id": "Café 東京"}, third, third, *rest]
    return request | {"history": history}


def body_of(request: dict) -> bytes:
    return json.dumps({"dataframe_records": [request]}).encode()


def cpu_milliseconds(trials: dict[str, tuple[Server, list[bytes]]], seconds: float) -> dict[str, float]:
    """The trials take turns, so that a change in the machine's load falls on all alike."""
    spent, counts = dict.fromkeys(trials, 0.0), dict.fromkeys(trials, 0)
    streams = {name: cycle(bodies) for name, (_, bodies) in trials.items()}
    for name, (server, _) in trials.items():
        for _ in range(2):
            server.times(streams[name], 0.5)
    for _ in range(ROUNDS):
        for name, (server, _) in trials.items():
            before = server.cpu_seconds()
            counts[name] += len(server.times(streams[name], seconds / ROUNDS))
            spent[name] += server.cpu_seconds() - before
    return {name: 1000 * spent[name] / counts[name] for name in trials}


def costs(work: Path, release: dict[str, str], parts: list[str], seconds: float) -> dict[str, float]:
    requests = requests_in(pd.read_csv(work / "demo" / "events.csv"))
    plain, options = list(map(body_of, requests)), ["--model", REGISTERED, "--home", work / "home"]
    with ExitStack() as servers:
        today = servers.enter_context(serving(*options))
        trials = {"plain": (today, plain)}
        if "awkward" in parts:
            trials["awkward"] = today, [body_of(made_awkward(request)) for request in requests]
        if "release" in parts:
            trials["release"] = servers.enter_context(serving(*options, env=release)), plain
        cpu = cpu_milliseconds(trials, seconds)
    ratios = {f"{name}_over_plain": cpu[name] / cpu["plain"] for name in cpu if name != "plain"}
    return {f"{name}_cpu_ms": value for name, value in cpu.items()} | ratios


def requests_a_second(server: Server, bodies: list[bytes], seconds: float) -> float:
    stream = cycle(bodies)
    with ExitStack() as stack:
        waiting = stack.enter_context(selectors.DefaultSelector())
        for body in islice(stream, CONNECTIONS):
            connection = Connection(server.port)
            waiting.register(stack.enter_context(connection.socket), selectors.EVENT_READ, connection)
            connection.send(body)
        start, count = time.monotonic(), 0
        while time.monotonic() < start + seconds:
            for ready, _ in waiting.select():
                ready.data.receive()
                ready.data.send(next(stream))
                count += 1
        return count / (time.monotonic() - start)


def in_large_city(work: Path, parts: list[str], seconds: float) -> dict[str, float]:
    bodies, figures = prepare_large_city(work), {}
    with serving("--model", work / "large") as one:
        if "latency" in parts:
            times = 1000 * np.array(one.times(cycle(bodies), seconds))
            figures |= {"timed_requests": len(times)} | {f"p{at}_ms": np.percentile(times, at) for at in (50, 99, 100)}
        if "workers" in parts:
            with serving("--model", work / "large", "--workers", 2) as two:
                rounds = [[requests_a_second(s, bodies, seconds / ROUNDS) for s in (one, two)] for _ in range(ROUNDS)]
            single, double = np.mean(rounds, axis=0)
            figures |= {"one_worker_a_second": single, "two_workers_a_second": double, "two_over_one": double / single}
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("work", type=Path)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--seconds", type=float, default=10, help="of requests, for each figure")
    arguments = parser.parse_args()
    logging.getLogger("chaml").setLevel(logging.ERROR)
    work, parts, figures = arguments.work.absolute(), arguments.parts, {}
    release = prepare_release(work)
    if {"release", "awkward"} & set(parts):
        figures |= costs(work, release, parts, arguments.seconds)
    if {"latency", "workers"} & set(parts):
        figures |= in_large_city(work, parts, arguments.seconds)
    print(json.dumps({name: round(value, 2) for name, value in figures.items()}))


if __name__ == "__main__":
    main()
