"""Send real HTTP requests to `chaml serve`, over connections that are kept alive.

    python benchmarks/server.py WORK_DIR [--parts release spellings heavy latency workers] [--seconds 10]

release    CPU for a request of 100 visits, in all the server's processes, against release ba2e185's server on the same
           model; and how far the two servers' scores differ
spellings  the same for each other legal spelling of that request, against the plain one
heavy      the memory that 2,000 visits with details and k=10,000 add, and the time of /ping meanwhile
latency    the time to an answer among 100,000 places, for one client
workers    requests a second among 100,000 places, with one worker and with two

The release is taken from git, and trains the model on the demo's cities. WORK_DIR keeps both, and the large cities,
for the next run. The last line is JSON.
"""

import argparse
import io
import json
import logging
import os
import re
import select
import selectors
import socket
import subprocess
import sys
import tarfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import datetime
from itertools import cycle, islice
from pathlib import Path

import numpy as np
import pandas as pd
import psutil

from chaml_core.data.simulator import START, CitySpec, demo_cities, simulate, simulate_city

ROOT, RELEASE = Path(__file__).resolve().parents[1], "ba2e185"
PARTS = ("release", "spellings", "heavy", "latency", "workers")
CHAML = [sys.executable, "-P", "-m", "chaml.flows.cli"]
LARGE_CITY = "Simulated 201"
# The releases hide different places as private, which is not what is compared here.
TRAIN = """
import sys
from chaml_core.api import simulated_events, train
train(simulated_events(), steps=100, privacy={"enabled": False}).save(sys.argv[1])
"""
VISITS, BODIES, ROUNDS, CONNECTIONS = 100, 200, 5, 16


class Connection:
    """No more of HTTP than these servers need, because the client shares the cores with them."""

    def __init__(self, port: int) -> None:
        self.socket = socket.create_connection(("127.0.0.1", port))
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def send(self, body: bytes) -> None:
        head = b"POST /invocations HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
        self.socket.sendall(b"%bContent-Length: %d\r\n\r\n%b" % (head, len(body), body))

    def receive(self) -> bytes:
        head, _, body = self.socket.recv(65536).partition(b"\r\n\r\n")
        missing = int(re.search(rb"content-length: (\d+)", head)[1]) - len(body)
        body += self.socket.recv(missing, socket.MSG_WAITALL) if missing else b""
        assert head.startswith(b"HTTP/1.1 200"), body
        return body

    def ping_seconds(self) -> float:
        start = time.perf_counter()
        self.socket.sendall(b"GET /ping HTTP/1.1\r\nHost: localhost\r\n\r\n")
        self.receive()
        return time.perf_counter() - start

    def seconds_for(self, body: bytes) -> float:
        start = time.perf_counter()
        self.send(body)
        assert self.receive().count(b'"model"') == 10
        return time.perf_counter() - start


@dataclass
class Server:
    process: psutil.Process
    port: int

    def cpu_seconds(self) -> float:
        return sum(sum(one.cpu_times()[:2]) for one in [self.process, *self.process.children(recursive=True)])

    def megabytes(self) -> float:
        return sum(one.memory_info().rss for one in self.process.children()) / 1e6

    def lists(self, body: bytes) -> pd.DataFrame:
        connection = Connection(self.port)
        with connection.socket:
            connection.send(body)
            return pd.DataFrame(json.loads(connection.receive())["predictions"])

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
    if not (work / "model").exists():
        subprocess.run([sys.executable, "-P", "-c", TRAIN, work / "model"], env=env, check=True, stdout=sys.stderr)
    return env


def prepare_city(work: Path, name: str, spec: CitySpec) -> pd.DataFrame:
    """Save the model with a simulated city added as `work / name`, and return that city's events."""
    if not (work / f"{name}.parquet").exists():
        from chaml_core.api import load_model

        events, places = simulate_city(spec, 0, seed=1)
        events, places = events.assign(city=LARGE_CITY), places.assign(city=LARGE_CITY)
        earlier = events[events["timestamp"] < START + pd.Timedelta(days=100)]
        load_model(work / "model").adapt(earlier, work / name, places=places)
        events.to_parquet(work / f"{name}.parquet")
    return pd.read_parquet(work / f"{name}.parquet")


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


def spellings_of(request: dict) -> dict[str, bytes]:
    def with_visits(change: Callable[[dict, datetime], dict]) -> bytes:
        visits = [change(dict(visit), datetime.fromisoformat(visit["timestamp"])) for visit in request["history"]]
        return body_of(request | {"history": visits})

    def renamed(visit: dict, **names: str) -> dict:
        return {names.get(key, key): value for key, value in visit.items()}

    def zoneless(visit: dict, at: datetime, **zone: object) -> dict:
        return visit | {"timestamp": at.strftime("%Y-%m-%d %H:%M:%S")} | zone

    return {
        "awkward": body_of(made_awkward(request)),
        "epoch": with_visits(lambda visit, at: visit | {"timestamp": at.timestamp() * 1000}),
        "basic_iso": with_visits(lambda visit, at: visit | {"timestamp": at.strftime("%Y%m%dT%H%M%S+0200")}),
        "zone_names": with_visits(lambda visit, at: zoneless(visit, at, timezone="Asia/Tokyo")),
        "zone_offsets": with_visits(lambda visit, at: zoneless(visit, at, tz=60 + 60 * (at.month > 2))),
        "local_time": with_visits(lambda visit, at: renamed(zoneless(visit, at), timestamp="local_time")),
        "aliases": with_visits(lambda visit, _: renamed(visit, poi_id="Venue ID", timestamp="time", lon="lng")),
        "text_numbers": with_visits(lambda visit, _: visit | {"lat": str(visit["lat"]), "lon": str(visit["lon"])}),
        "extra_keys": with_visits(lambda visit, at: visit | {f"note {at.day}": "a", "context": {"rain": 1}}),
        "city_in_capitals": with_visits(lambda visit, _: visit | {"city": request["city"].upper()}),
        "split": json.dumps({"dataframe_split": {"columns": list(request), "data": [list(request.values())]}}).encode(),
    }


def cpu_milliseconds(trials: dict[str, tuple[Server, list[bytes]]], seconds: float) -> dict[str, float]:
    """The trials take turns, so that a change in the machine's load falls on all alike."""
    spent, counts = dict.fromkeys(trials, 0.0), dict.fromkeys(trials, 0)
    streams = {name: cycle(bodies) for name, (_, bodies) in trials.items()}
    for name, (server, _) in trials.items():
        server.times(streams[name], 0.5)
    for _ in range(ROUNDS):
        for name, (server, _) in trials.items():
            before = server.cpu_seconds()
            counts[name] += len(server.times(streams[name], seconds / ROUNDS))
            spent[name] += server.cpu_seconds() - before
    return {name: 1000 * spent[name] / counts[name] for name in trials}


def costs(work: Path, release: dict[str, str], parts: list[str], seconds: float) -> dict[str, float]:
    requests, figures = requests_in(simulate(demo_cities())), {}
    plain = list(map(body_of, requests))
    with ExitStack() as servers:
        today = servers.enter_context(serving("--model", work / "model"))
        trials = {"plain": (today, plain)}
        if "spellings" in parts:
            spelled = list(map(spellings_of, requests))
            trials |= {name: (today, [bodies[name] for bodies in spelled]) for name in spelled[0]}
        if "release" in parts:
            earlier = servers.enter_context(serving("--model", work / "model", env=release))
            trials["release"] = earlier, plain
            bodies = [body for _, spelling in trials.values() for body in spelling[:20]]
            now, then = (pd.concat(map(server.lists, bodies)) for server in (today, earlier))
            figures["rows_compared"], figures["other_places"] = len(now), int((now["poi_id"] != then["poi_id"]).sum())
            figures["largest_score_change_ppm"] = 1e6 * (now["score"] - then["score"]).abs().max()
            figures |= cpu_under_load({"plain": today, "release": earlier}, plain, seconds)
        cpu = cpu_milliseconds(trials, seconds)
    ratios = {f"{name}_over_plain": cpu[name] / cpu["plain"] for name in cpu if name != "plain"}
    return figures | {f"{name}_cpu_ms": cpu[name] for name in ("plain", "release") if name in cpu} | ratios


def cpu_under_load(servers: dict[str, Server], bodies: list[bytes], seconds: float) -> dict[str, float]:
    """The CPU for a request when many connections ask at once, so that a server's threads take turns."""
    spent: dict[str, list[float]] = {name: [] for name in servers}
    for _ in range(ROUNDS):
        for name, server in servers.items():
            before = server.cpu_seconds()
            count = requests_a_second(server, bodies, seconds / ROUNDS) * seconds / ROUNDS + CONNECTIONS
            time.sleep(0.3)  # the last request of each connection is still being answered
            spent[name].append(1000 * (server.cpu_seconds() - before) / count)
    return {f"{name}_cpu_ms_under_load": np.mean(values) for name, values in spent.items()}


def heavy_request(work: Path) -> dict[str, float]:
    """Idle and busy take turns. /ping is asked every 10 ms, and the memory read as often."""
    events = prepare_city(work, "medium", CitySpec(2_000, 20_000, 1.0))
    times = pd.date_range(START, periods=2001, freq="1h").map(pd.Timestamp.isoformat)
    places = events["poi_id"].drop_duplicates().head(2000)
    history = [{"poi_id": place, "timestamp": at} for place, at in zip(places, times[:-1], strict=True)]
    request = {"request_id": "r", "city": LARGE_CITY, "timestamp": times[-1], "history": history}
    body = json.dumps({"inputs": request, "params": {"k": 10_000, "details": True}}).encode()
    with serving("--model", work / "medium") as server:
        caller, prober, before = Connection(server.port), Connection(server.port), server.megabytes()
        caller.ping_seconds()  # or it would be closed as silent
        pings, sizes, seconds = {"idle": [], "busy": []}, [], []

        def probe(state: str) -> None:
            sizes.append(server.megabytes())
            time.sleep(0.01)
            pings[state].append(1000 * prober.ping_seconds())

        for _ in range(ROUNDS):
            for _ in range(60):
                probe("idle")
            start = time.perf_counter()
            caller.send(body)
            while not select.select([caller.socket], [], [], 0)[0]:
                probe("busy")
            seconds.append(time.perf_counter() - start)
            assert len(json.loads(caller.receive())["predictions"]) == 10_000
    figures = {f"ping_{state}_p{at}_ms": np.percentile(pings[state], at) for state in pings for at in (50, 90, 100)}
    figures |= {"ping_busy_over_idle": figures["ping_busy_p50_ms"] / figures["ping_idle_p50_ms"]}
    figures |= {"ping_mean_busy_over_idle": np.mean(pings["busy"]) / np.mean(pings["idle"])}
    return figures | {"heavy_added_mb": max(sizes) - before, "heavy_seconds": np.median(seconds)}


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
                assert ready.data.receive().count(b'"model"') == 10
                ready.data.send(next(stream))
                count += 1
        return count / (time.monotonic() - start)


def in_large_city(work: Path, parts: list[str], seconds: float) -> dict[str, float]:
    events, figures = prepare_city(work, "large", CitySpec(20_000, 100_000, 1.0)), {}
    bodies = list(map(body_of, requests_in(events)))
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
    if {"release", "spellings"} & set(parts):
        figures |= costs(work, release, parts, arguments.seconds)
    if "heavy" in parts:
        figures |= heavy_request(work)
    if {"latency", "workers"} & set(parts):
        figures |= in_large_city(work, parts, arguments.seconds)
    print(json.dumps({name: round(value, 2) for name, value in figures.items()}))


if __name__ == "__main__":
    main()
