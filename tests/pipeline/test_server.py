"""`chaml serve` on a folder, in a Python that lacks what Windows lacks, and MLflow and Prefect too."""

import http.client
import json
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from chaml_core.serving.saved_model import SavedModel
from helpers import TARGET, last_requests
from pipeline.server_support import JSON, has_ended, request_records, server_in
from pipeline.support import chaml, eventually, free_port

# Libraries tell the platform by its name, so those that would take another path on Windows are imported first.
LIKE_WINDOWS = """
import asyncio, multiprocessing.popen_spawn_posix, multiprocessing.resource_tracker, os, signal, subprocess, sys, uuid
for name in ("fcntl", "pwd", "grp", "termios", "uvloop", "mlflow", "prefect"):
    sys.modules[name] = None
for name in ("fork", "killpg", "setsid", "getpgid", "sched_getaffinity"):
    vars(os).pop(name, None)
for name in ("SIGHUP", "SIGKILL", "SIGQUIT", "SIGUSR1", "SIGUSR2", "SIGALRM"):
    vars(signal).pop(name)
"""
LIMITS = ["--max-requests", 50, "--max-visits", 5000, "--max-rows", 2000, "--max-listed", 1000]
PARQUET = {"Content-Type": "application/vnd.apache.parquet"}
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
    with server_in(folder, "--model", "model", *LIMITS, env={"PYTHONPATH": path}) as server:
        yield server
        assert "Traceback" not in server.log.read_text()
        assert not (folder / ".chaml").exists()
        (worker,) = server.workers()
        server.process.kill()
        eventually(lambda: has_ended(worker), 60)  # a worker does not outlive a supervisor that is killed


def lists_of(response):
    assert response.status_code == 200, response.text
    return pd.DataFrame(response.json()["predictions"])


def body_of(*records, **params):
    return json.dumps({"dataframe_records": records, "params": params})


def parquet_of(records):
    sink = pa.BufferOutputStream()
    pq.write_table(pa.Table.from_pylist(records) if isinstance(records, list) else records, sink, compression="zstd")
    return sink.getvalue().to_pybytes()


@pytest.mark.parametrize("count", [1, 8])
@pytest.mark.parametrize("params", [{}, {"k": 3, "details": True}, {"new_only": True, "within_km": 3}, {"k": 10**30}])
def test_the_lists_are_those_of_python(server, model, events, count, params):
    expected = model.recommend(events, last_requests(events, count), **params | {"k": min(params.get("k", 10), 1000)})
    found = lists_of(server.post(*request_records(events, count), **params))
    pd.testing.assert_frame_equal(found.astype(expected.dtypes), expected, atol=1e-5)


def test_calls_on_the_loop_and_on_both_threads_do_not_disturb_each_other(server, events):
    records = request_records(events, 12)
    for number, record in enumerate(records):
        record["history"][0]["poi_id"] = f"unknown {number}"
    bodies = [body_of(one) for one in records] + [body_of(*records[:5]), body_of(*records, padding=" " * MB)] * 3

    def send(body):
        return server.client.post("/invocations", content=body, headers=JSON).raise_for_status().json()

    alone = list(map(send, bodies))
    with ThreadPoolExecutor(8) as clients:
        assert list(clients.map(send, bodies * 3)) == alone * 3


def test_an_empty_cell_of_pandas_is_a_missing_value_in_json_and_in_parquet(server):
    expected = lists_of(server.post(REQUEST))
    holes = REQUEST | {"user_lat": float("nan"), "user_lon": float("nan")}
    typed = holes | {"history": [VISIT | {"timestamp": pd.Timestamp(VISIT["timestamp"]), "lat": float("nan")}]}
    for content, headers in ((body_of(holes), JSON), (parquet_of([typed]), PARQUET)):
        assert lists_of(server.client.post("/invocations", content=content, headers=headers)).equals(expected)


def test_notes_come_as_warnings(server):
    assert "warnings" not in server.post(REQUEST, note="ignored").json()
    assert "'nowhere'" in server.post(REQUEST, candidates=["p4-3", "nowhere"]).json()["warnings"][0]


@pytest.mark.parametrize(
    ("body", "status", "words"),
    [
        (body_of(REQUEST, new_onyl=True), 400, "did you mean 'new_only'"),
        (body_of(REQUEST, category="bar"), 400, "did you mean 'only_categories'"),
        (body_of(REQUEST, top_k=3), 400, "did you mean 'k'"),
        (body_of(REQUEST, detail=True), 400, "did you mean 'details'"),
        (body_of(REQUEST, within_km=-1), 400, "params: within_km"),
        (body_of(REQUEST, details="no"), 400, "params: details"),
        *((body_of(REQUEST, k=k), 400, "params: k") for k in (0, 2.5, True, "3", [3], float("inf"))),
        (json.dumps({"inputs": [REQUEST], "new_only": True}), 400, "put it in params"),
        (json.dumps({"inputs": [REQUEST], "params": [1]}), 400, "params must be"),
        (json.dumps({"inputs": 3}), 400, "inputs must be"),
        (json.dumps({"dataframe_split": {"columns": [["a"]], "data": [[1]]}}), 400, "columns"),
        (json.dumps({"dataframe_split": {"columns": ["a"], "data": [[1], []]}}), 400, "Request number 2"),
        (body_of(REQUEST, None), 400, "Request number 2"),
        (body_of(REQUEST | {"user_lat": 10**400, "user_lon": 1}), 400, "Request 'r1' has a user_lat"),
        (body_of(REQUEST | {"history": [VISIT | {"lat": float("inf")}]}), 400, "'r1': history[0] has a lat"),
        (body_of(REQUEST | {"history": [VISIT | {"poi_id": "\ud800"}]}), 400, "'r1': history[0] has a poi_id"),
        (body_of(REQUEST | {"new_onyl\ud800": True}), 400, "new_only"),
        (body_of(REQUEST)[:-9], 400, "not valid JSON"),
        ("", 400, "not valid JSON"),
        (b'{"inputs": "\xff"}', 400, "UTF-8"),
        ("[" * 20_000, 400, "nested too deeply"),
        ('{"inputs": ' + "9" * 10_000 + "}", 400, "too many digits"),
        (body_of(*[REQUEST] * 51), 413, "51 requests"),
        (body_of(REQUEST | {"history": [VISIT] * 5001}), 413, "5,001 visits"),
        (body_of(*[REQUEST] * 50, k=41), 413, "2,050 rows"),
        (body_of(*[REQUEST] * 50, exclude=list(range(21))), 413, "1,050 items"),
        (body_of(REQUEST | {"request_id": "x" * 2 * MB}), 413, "characters of request_id"),
        (body_of(REQUEST, padding=[{}] * 30_000), 413, "objects and lists"),
    ],
    ids=lambda value: str(value)[:24].encode("ascii", "replace").decode(),
)
def test_a_mistake_gets_one_sentence(server, body, status, words):
    response = server.client.post("/invocations", content=body, headers=JSON)
    message = response.json()["message"]
    assert (response.status_code, words in message) == (status, True), message
    assert not any(unwanted in message for unwanted in (". ", "\n", "--", VISIT["poi_id"], VISIT["timestamp"]))


def test_parquet_is_measured_before_it_is_unpacked(server):
    long_text = pa.DictionaryArray.from_arrays([0] * 1000, ["x" * MB])
    repeated = pa.ListArray.from_arrays([0, 1000], pa.StructArray.from_arrays([long_text], ["poi_id"]))
    bodies = {
        "51 requests": parquet_of([REQUEST] * 51),
        "bytes when": parquet_of(pa.table({"history": pa.ListArray.from_arrays([0, 3 * MB], pa.repeat(0, 3 * MB))})),
        "bytes of text": parquet_of(pa.table({"history": repeated})),
        "not a Parquet file": parquet_of([REQUEST])[:-20],
    }
    for words, body in bodies.items():
        assert len(body) < MB
        assert words in server.client.post("/invocations", content=body, headers=PARQUET).json()["message"]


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
        connection.request("POST", "/invocations", headers=JSON | {"Content-Length": 200 * MB})
        response = connection.getresponse()
        assert (response.status, "16 MiB" in json.load(response)["message"]) == (413, True)


@pytest.mark.parametrize("length", [{"Content-Length": str(200 * MB)}, {}], ids=["declared", "chunked"])
def test_an_oversized_body_is_not_kept(server, length):
    with memory_growing_by_less_than(server, 80):
        response = server.client.post("/invocations", content=(b" " * MB for _ in range(200)), headers=JSON | length)
    assert response.status_code == 413


def test_large_bodies_wait_their_turn(server):
    body = (body_of(REQUEST) + " " * 15 * MB).encode()
    with memory_growing_by_less_than(server, 250), ThreadPoolExecutor(32) as clients:
        sent = [clients.submit(server.client.post, "/invocations", content=body, headers=JSON) for _ in range(32)]
        assert {one.result().status_code for one in sent} == {200}


def test_uploads_that_stall_hold_up_no_small_request(server):
    before = server.metric("chaml_http_requests_total", status="499")
    connections = [http.client.HTTPConnection("127.0.0.1", server.port, timeout=30) for _ in range(5)]
    for connection in connections:
        connection.request("POST", "/invocations", b" " * 140_000, JSON | {"Content-Length": MB})
    assert (server.post(REQUEST).status_code, server.client.get("/health").text) == (200, "\n")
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
    assert server.client.get("/docs").is_success


def test_a_replaced_folder_is_followed(server, folder):
    before = server.post(REQUEST).json()["model_version"]
    SavedModel(folder / "model").export(folder / "model", metrics={"exported again": 1.0})
    eventually(lambda: server.post(REQUEST).json()["model_version"] != before, 30)
    eventually(lambda: server.metric("chaml_model_workers", version=before) == 0, 30)


def test_a_wrong_model_or_a_busy_port_is_one_line(server, folder):
    busy = chaml("serve", "--model", folder / "model", "--port", server.port, status=2).stderr
    assert busy.startswith(f"Error: Port {server.port}") and busy.count("\n") == 1
    wrong = chaml("serve", "--model", folder / "nothing", "--port", free_port(), status=2).stderr
    assert wrong.endswith("is not a saved model: no such folder.\n") and wrong.count("\n") == 1
