"""`chaml serve` on a folder, in a Python that lacks what Windows lacks, and MLflow and Prefect too."""

import http.client
import json
import os
import re
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress

import httpx
import pandas as pd
import pytest

from chaml_core.serving.saved_model import SavedModel
from helpers import TARGET, last_requests
from pipeline.server_support import JSON, has_ended, request_records, server_in
from pipeline.support import chaml, eventually, free_port

# Libraries tell the platform by its name, so those that would take another path on Windows are imported first.
LIKE_WINDOWS = """
import asyncio, multiprocessing.popen_spawn_posix, multiprocessing.resource_tracker, os, signal, subprocess, sys, uuid
multiprocessing.popen_fork.Popen.kill = lambda process: process._send_signal(9)  # Windows has its own way
for name in ("fcntl", "pwd", "grp", "termios", "uvloop", "mlflow", "prefect"):
    sys.modules[name] = None
for name in ("fork", "killpg", "setsid", "getpgid", "sched_getaffinity"):
    vars(os).pop(name, None)
for name in ("SIGHUP", "SIGKILL", "SIGQUIT", "SIGUSR1", "SIGUSR2", "SIGALRM"):
    vars(signal).pop(name)
"""
LIMITS = ["--max-requests", 50, "--max-visits", 5000, "--max-rows", 2000, "--max-listed", 1000]
KEY = "a-key-of-the-tests"
AUTHORIZED = JSON | {"Authorization": f"Bearer {KEY}"}
VISIT = {"poi_id": "p4-3", "timestamp": "2024-04-30T08:00Z"}
REQUEST = {"request_id": "r1", "city": TARGET, "timestamp": "2024-05-01T08:00Z", "history": [VISIT]}
MB = 1 << 20


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("server")


@pytest.fixture(scope="module")
def server(folder, trained):
    SavedModel(trained.saved_model.folder).export(folder / "model")
    (folder / "site").mkdir()
    (folder / "site" / "sitecustomize.py").write_text(LIKE_WINDOWS)
    path = os.pathsep.join(filter(None, [str(folder / "site"), os.environ.get("PYTHONPATH")]))
    env = {"PYTHONPATH": path, "CHAML_API_KEY": KEY + "\n"}
    with server_in(folder, "--model", "model", "--allowed-host", "api.example.com", *LIMITS, env=env) as server:
        yield server
        assert not any(unwanted in server.log.read_text() for unwanted in ("Traceback", KEY))
        assert not (folder / ".chaml").exists()
        (worker,) = server.workers()
        server.process.kill()
        eventually(lambda: has_ended(worker), 60)  # a worker does not outlive a parent that is killed


def lists_of(response):
    assert response.status_code == 200, response.text
    return pd.DataFrame(response.json()["predictions"])


def body_of(*records, **params):
    return json.dumps({"dataframe_records": records, "params": params})


@pytest.fixture(scope="module", autouse=True)
def quiet_connections(server):
    """One that says nothing and one that stops within its headers. They are opened first, so no test waits long."""
    address = "127.0.0.1", server.port
    with socket.create_connection(address, 60) as silent, socket.create_connection(address, 60) as stalled:
        stalled.sendall(b"POST /invocations HTTP/1.1\r\nHost: loc")
        yield silent, stalled


@pytest.mark.parametrize("count", [1, 8])
@pytest.mark.parametrize("params", [{}, {"k": 3, "details": True}, {"new_only": True, "within_km": 3}, {"k": 10**30}])
def test_the_lists_are_those_of_python(server, model, events, count, params):
    expected = model.recommend(events, last_requests(events, count), **params | {"k": min(params.get("k", 10), 1000)})
    found = lists_of(server.post(*request_records(events, count), **params))
    pd.testing.assert_frame_equal(found.astype(expected.dtypes), expected, atol=1e-5)


def test_a_visit_up_to_five_minutes_ahead_of_its_request_counts(server):
    def source(visited_at):
        request = REQUEST | {"timestamp": "2024-06-01T12:00:00Z", "history": [VISIT | {"timestamp": visited_at}]}
        return lists_of(server.post(request))["source"][0]

    assert (source("2024-06-01T12:05:00Z"), source("2024-06-01T12:05:01Z")) == ("model", "fallback")


def test_calls_on_the_three_threads_do_not_disturb_each_other(server, events):
    records = request_records(events, 12)
    for number, record in enumerate(records):
        record["history"][0]["poi_id"] = f"unknown {number}"
    bodies = [body_of(one) for one in records] + [body_of(*records[:5]), body_of(*records) + " " * MB] * 3

    def send(body):
        return server.client.post("/invocations", content=body, headers=JSON).raise_for_status().json()

    alone = list(map(send, bodies))
    with ThreadPoolExecutor(8) as clients:
        assert list(clients.map(send, bodies * 3)) == alone * 3


def test_every_form_and_spelling_of_a_body_gives_the_same_lists(server):
    rows, params = [REQUEST], {"params": {"k": 10.0, "details": None}}
    bodies = [
        {"dataframe_records": rows, "params": None, "trace": "abc"},
        {"dataframe_split": {"columns": list(REQUEST), "data": [list(REQUEST.values())], "index": [5]}} | params,
        *({form: given} for form in ("inputs", "instances") for given in (rows, REQUEST)),
        {"inputs": REQUEST | {"user_lat": float("nan"), "user_lon": float("nan"), "user_id": 7, "context": {"a": 1}}},
        {"inputs": REQUEST | {"history": [VISIT | {"lat": float("nan"), "note": {"a": 1}}]}},
    ]
    expected, headers = lists_of(server.post(REQUEST)), {"Content-Type": "application/json; charset=UTF-8"}
    for body in [*map(json.dumps, bodies), "\ufeff" + body_of(REQUEST)]:
        assert lists_of(server.client.post("/invocations", content=body, headers=headers)).equals(expected)
    assert lists_of(server.post(REQUEST | {"request_id": 7, "user_lat": -30, "user_lon": -132}))["request_id"][0] == "7"
    assert server.post().json()["predictions"] == []


def test_only_health_checks_and_static_pages_do_without_the_key(server):
    with httpx.Client(base_url=server.client.base_url, trust_env=False) as stranger:
        for path in ("/ping", "/health", "/version", "/docs", "/openapi.json"):
            assert stranger.get(path).status_code == 200
        for header in (None, "Bearer", "Bearer wrong", f"Bearer {KEY}x", f"Basic {KEY}", KEY, "Bearer clé".encode()):
            headers = JSON | ({"Authorization": header} if header else {})
            call = stranger.post("/invocations", content=body_of(REQUEST), headers=headers)
            for answer in call, stranger.get("/metrics", headers=headers):
                assert (answer.status_code, answer.headers["www-authenticate"]) == (401, "Bearer")
                assert (answer.json()["error_code"], answer.json()["model_version"]) == ("UNAUTHENTICATED", None)


def test_the_host_header_must_name_loopback_or_an_allowed_host(server):
    statuses = {"localhost:5001": 200, "[::1]:1": 200, "API.example.com": 200, "example.com": 400, "localhost.org": 400}
    for host, status in statuses.items():
        answer = server.client.post("/invocations", content=body_of(REQUEST), headers=JSON | {"Host": host})
        assert answer.status_code == status
    assert "--allowed-host" in answer.json()["message"]


def test_other_content_types_are_refused(server):
    for headers in ({"Content-Type": "application/vnd.apache.parquet"}, {}, JSON | {"Content-Encoding": "gzip"}):
        answer = server.client.post("/invocations", content=body_of(REQUEST), headers=headers)
        assert (answer.status_code, answer.json()["error_code"]) == (415, "BAD_REQUEST")


def test_notes_come_as_warnings(server):
    assert "warnings" not in server.post(REQUEST).json()
    assert "'nowhere'" in server.post(REQUEST, candidates=["p4-3", "nowhere"]).json()["warnings"][0]


INVALID, MALFORMED, TOO_LARGE = (400, "INVALID_PARAMETER_VALUE"), (400, "BAD_REQUEST"), (413, "RESOURCE_EXHAUSTED")


@pytest.mark.parametrize(
    ("body", "refusal", "words"),
    [
        (body_of(REQUEST, new_onyl=True), INVALID, "'new_onyl'. Did you mean 'new_only'"),
        *((body_of(REQUEST, **{name: 3}), INVALID, repr(name)) for name in ("category", "top_k", "note")),
        (body_of(REQUEST | {"note": 1}), INVALID, "Request 'r1' has the unknown field 'note'"),
        (body_of(REQUEST, within_km=-1), INVALID, "params: within_km"),
        (body_of(REQUEST, details="no"), INVALID, "params: details"),
        *((body_of(REQUEST, k=k), INVALID, "params: k") for k in (0, 2.5, True, "3", [3], float("inf"))),
        *((json.dumps({"inputs": [REQUEST], name: 1}), INVALID, name) for name in ("new_only", "Within km", "param")),
        (json.dumps({"inputs": [REQUEST], "params": [1]}), INVALID, "params must be"),
        (body_of(REQUEST, None), INVALID, "Request number 2"),
        (body_of(REQUEST | {"timestamp": "May 1, 2024"}), INVALID, "timestamp 'May 1, 2024' must be ISO 8601"),
        (body_of(REQUEST | {"user_lat": 10**400, "user_lon": 1}), INVALID, "Request 'r1': user_lat"),
        (body_of(REQUEST | {"history": [VISIT | {"lat": [1]}]}), INVALID, "'r1': history[0].lat"),
        (body_of(REQUEST | {"history": [{"poi_id": VISIT["poi_id"]}]}), MALFORMED, "history[0] has no timestamp"),
        (json.dumps({"inputs": 3}), MALFORMED, "must be a list"),
        *((json.dumps(body), MALFORMED, "exactly one") for body in ([REQUEST], {}, {"inputs": [], "instances": []})),
        (json.dumps({"dataframe_split": {"columns": [["a"]], "data": [[1]]}}), MALFORMED, "columns"),
        (json.dumps({"dataframe_split": {"columns": ["a"], "data": [[1], []]}}), MALFORMED, "a value for each"),
        (body_of(REQUEST | {"history": [VISIT | {"poi_id": "\ud800"}]}), MALFORMED, "JSON"),
        *((body, MALFORMED, "JSON") for body in (body_of(REQUEST)[:-9], "", b'{"inputs": "\xff"}', "[" * 20_000)),
        ('{"inputs": ' + "9" * 10_000 + "}", MALFORMED, "JSON"),
        (body_of(*[REQUEST] * 51), TOO_LARGE, "51 requests"),
        (body_of(REQUEST | {"history": [VISIT] * 5001}), TOO_LARGE, "5,001 visits"),
        (body_of(*[REQUEST] * 50, k=41), TOO_LARGE, "2,050 rows"),
        (body_of(*[REQUEST] * 50, exclude=list(range(21))), TOO_LARGE, "1,050 items"),
        (body_of(REQUEST | {"request_id": "x" * 2 * MB}), TOO_LARGE, "characters of request_id"),
        (body_of(REQUEST, padding=[{}] * 30_000), TOO_LARGE, "objects and lists"),
    ],
    ids=lambda value: str(value)[:24].encode("ascii", "replace").decode(),
)
def test_a_mistake_is_named_and_no_history_is_repeated(server, body, refusal, words):
    response = server.client.post("/invocations", content=body, headers=JSON)
    message = response.json()["message"]
    assert (response.status_code, response.json()["error_code"], words in message) == (*refusal, True), message
    assert not any(unwanted in message for unwanted in ("\n", "--", VISIT["poi_id"], VISIT["timestamp"]))


@contextmanager
def memory_growing_by_less_than(server, megabytes):
    (worker,), done = server.workers(), threading.Event()

    def peak():
        sizes = [worker.memory_info().rss]
        while not done.wait(0.005):
            sizes.append(worker.memory_info().rss)
        return max(sizes)

    before = worker.memory_info().rss
    with ThreadPoolExecutor(1) as watcher:
        highest = watcher.submit(peak)
        try:
            yield
        finally:
            done.set()
    assert (highest.result() - before) / MB < megabytes


def test_an_oversized_body_is_refused_before_it_is_sent(server):
    with closing(http.client.HTTPConnection("127.0.0.1", server.port, timeout=30)) as connection:
        connection.request("POST", "/invocations", headers=AUTHORIZED | {"Content-Length": 200 * MB})
        response = connection.getresponse()
        assert (response.status, "16 MiB" in json.load(response)["message"]) == (413, True)


@pytest.mark.parametrize("length", [{"Content-Length": str(120 * MB)}, {}], ids=["declared", "chunked"])
def test_an_oversized_body_is_not_kept(server, length):
    with memory_growing_by_less_than(server, 80):
        response = server.client.post("/invocations", content=(b" " * MB for _ in range(120)), headers=JSON | length)
    assert (response.status_code, response.json()["error_code"]) == TOO_LARGE


def test_large_bodies_wait_their_turn(server):
    body = (body_of(REQUEST) + " " * 15 * MB).encode()
    with memory_growing_by_less_than(server, 250), ThreadPoolExecutor(32) as clients:
        sent = [clients.submit(server.client.post, "/invocations", content=body, headers=JSON) for _ in range(32)]
        assert {one.result().status_code for one in sent} == {200}


def test_uploads_that_stall_hold_up_nobody(server):
    before = server.metric("chaml_http_requests_total", status="499")
    connections = [http.client.HTTPConnection("127.0.0.1", server.port, timeout=30) for _ in range(5)]
    for connection in connections:
        connection.request("POST", "/invocations", b" " * 140_000, AUTHORIZED | {"Content-Length": MB})
    assert (server.post(REQUEST).status_code, server.client.get("/health").text) == (200, "\n")
    large = server.client.post("/invocations", content=body_of(REQUEST) + " " * MB, headers=JSON, timeout=30)
    assert large.status_code == 200
    for connection in connections:
        connection.close()
    eventually(lambda: server.metric("chaml_http_requests_total", status="499") == before + 5, 30)


def test_metrics_count_calls_and_lists(server):
    def counts():
        calls = [server.metric("chaml_http_requests_total", status=status) for status in ("200", "400")]
        lists = [server.metric("chaml_lists_total", source=source) for source in ("model", "fallback", "empty")]
        return pd.Series([*calls, *lists, server.metric("chaml_http_request_duration_seconds_count")])

    before = counts()
    server.post(REQUEST, REQUEST | {"request_id": 2, "history": []}, REQUEST | {"request_id": 3, "candidates": []})
    server.post(REQUEST, k=0)
    assert (counts() - before).tolist() == [1, 1, 1, 1, 1, 2]


def test_openapi_describes_the_real_request_and_answer(server):
    document = server.client.get("/openapi.json").json()
    schemas, described = document["components"]["schemas"], document["paths"]["/invocations"]["post"]
    example = described["requestBody"]["content"]["application/json"]["example"]
    (request,) = example["dataframe_records"]
    answer = server.post(request | {"city": TARGET, "within_km": None}, **example["params"]).json()
    assert request.keys() <= schemas["Request"]["properties"].keys()
    assert answer.keys() == schemas["Answer"]["properties"].keys()
    assert answer["predictions"][0].keys() == schemas["Prediction"]["properties"].keys()
    assert server.client.get("/nothing").json().keys() == schemas["Error"]["properties"].keys()
    assert {"context", "history", "within_km"} <= schemas["Request"]["properties"].keys()
    assert schemas["Visit"]["required"] == ["poi_id", "timestamp"]
    assert described["security"] and "security" not in document["paths"]["/ping"]["get"]
    references = set(re.findall(r'"#/components/schemas/(\w+)"', json.dumps(document)))
    assert references == schemas.keys()


def test_a_replaced_folder_is_followed(server, folder):
    before = server.post(REQUEST).json()["model_version"]
    SavedModel(folder / "model").export(folder / "model", metrics={"exported again": 1.0})
    eventually(lambda: server.post(REQUEST).json()["model_version"] != before, 30)
    eventually(lambda: server.metric("chaml_model_workers", version=before) == 0, 30)


def test_quiet_connections_are_closed(quiet_connections):
    for connection in quiet_connections:
        with suppress(ConnectionResetError):
            assert connection.recv(1) == b""


def test_a_worker_that_dies_is_replaced_logged_and_counted(server):
    (worker,) = server.workers()
    assert server.metric("chaml_worker_deaths_total") == 0
    worker.kill()
    eventually(lambda: f"Worker {worker.pid} died with exit code -9" in server.log.read_text(), 60)
    assert server.post(REQUEST).status_code == 200
    assert (server.metric("chaml_worker_deaths_total"), server.metric("chaml_model_workers")) == (1, 1)


def test_another_address_needs_a_key_or_a_proxy(folder):
    """No machine has this address, so a server that is allowed to listen there fails when it tries."""
    command = "serve", "--model", folder / "nothing", "--host", "192.0.2.1", "--port", free_port()
    assert "CHAML_API_KEY" in chaml(*command, status=2, env={"CHAML_API_KEY": " "}).stderr
    for allowed in (
        chaml(*command, "--proxy-authenticates", status=2).stderr,
        chaml(*command, status=2, env={"CHAML_API_KEY": KEY}).stderr,
    ):
        assert "of 192.0.2.1 cannot be used" in allowed


def test_a_wrong_model_port_or_host_name_is_a_short_error(server, folder):
    busy = chaml("serve", "--model", folder / "model", "--port", server.port, status=2, timeout=60).stderr
    assert busy.startswith(f"Error: Port {server.port}") and busy.count("\n") == 1
    assert "no port" in chaml("serve", "--allowed-host", "example.com:80", status=2).stderr
    wrong = chaml("serve", "--model", folder / "nothing", "--port", free_port(), status=2).stderr
    assert wrong.endswith("is not a saved model: no such folder.\n") and wrong.count("\n") == 1
