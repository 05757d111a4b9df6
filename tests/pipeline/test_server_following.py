"""The server follows an alias in a real registry."""

import json
import shutil
import signal
import threading
import weakref
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPConnection

import psutil

from chaml.flows.server.following import CurrentModel, add_snapshot
from chaml.flows.server.metrics import Metrics
from chaml.tasks.home.folder import Home
from chaml.tasks.models.champions import roll_back
from chaml.tasks.models.opening import ModelSource
from chaml.tasks.models.registry import CHAMPION, promote
from chaml.tasks.models.served_versions import is_served
from chaml.tasks.tracking.runs import open_client
from chaml_core.serving.model_format import INITIAL_WEIGHTS
from chaml_core.serving.saved_model import SavedModel
from helpers import ROOT
from pipeline.server_support import JSON, has_ended, request_records, server_in
from pipeline.support import eventually

CLIENTS = 32


@contextmanager
def load_on(server, record):
    """Yields the count of answers by version. A request that fails ends its client, and then the test."""
    body, stop, lock, versions = json.dumps({"inputs": record}), threading.Event(), threading.Lock(), Counter()

    def keep_asking():
        with closing(HTTPConnection("127.0.0.1", server.port, timeout=60)) as connection:
            while not stop.is_set():
                connection.request("POST", "/invocations", body, JSON)
                answer = json.load(connection.getresponse())
                assert len(answer["predictions"]) == 10
                with lock:
                    versions[answer["model_version"]] += 1

    with ThreadPoolExecutor(CLIENTS) as pool:
        clients = [pool.submit(keep_asking) for _ in range(CLIENTS)]
        try:
            yield versions
        finally:
            stop.set()
    for client in clients:
        client.result()


def test_a_promotion_a_broken_version_and_a_rollback_lose_no_request(trained, events, tmp_path):
    home = Home.at(tmp_path / "home")
    registry = open_client(home)
    registry.create_registered_model("chaml")
    copies = [shutil.copytree(trained.saved_model.folder, tmp_path / name) for name in ("first", "second", "broken")]
    (tmp_path / "broken" / INITIAL_WEIGHTS).write_bytes(b"cut short")
    first, second, broken = (registry.create_model_version("chaml", copy.as_uri()) for copy in copies)
    promote(registry, first, None)

    def marked():
        return [version for version in "123" if is_served(registry.get_model_version("chaml", version).tags)]

    with server_in(tmp_path, "--home", home.path, "--workers", 2) as server:

        def all_serve(version):
            eventually(lambda: server.metric("chaml_model_workers", version=version) == 2, 60)
            eventually(lambda: marked() == [version], 30)

        with load_on(server, *request_records(events, 1)) as versions:
            eventually(lambda: versions["1"], 60)
            promote(registry, second, first)
            all_serve("2")
            eventually(lambda: versions["2"], 60)
            promote(registry, broken, second)
            eventually(lambda: server.metric("chaml_reload_failures_total"), 60)
            all_serve("2")
            registry.delete_registered_model_alias("chaml", CHAMPION)
            eventually(lambda: server.metric("chaml_reload_failures_total") >= 3, 60)
            registry.set_registered_model_alias("chaml", CHAMPION, second.version)
            assert [int(version.version) for version in roll_back(home, "chaml")] == [2, 1]
            all_serve("1")
            seen = versions["1"]
            eventually(lambda: versions["1"] > seen + CLIENTS, 60)

        assert versions.keys() == {"1", "2"}
        assert server.client.get("/ping", headers={"Host": "example.com"}).status_code == 400
        assert server.metric("chaml_http_requests_total") == versions.total()
        assert server.metric("chaml_http_requests_total", status="200") == versions.total()
        family = psutil.Process(server.process.pid).children(recursive=True)
        server.process.send_signal(signal.SIGINT)
        assert server.process.wait(60) == 0
        eventually(lambda: all(map(has_ended, family)), 30)

    log = server.log.read_text()
    assert (log.count("version 3 cannot be loaded"), log.count("cannot be read"), log.count("Traceback")) == (1, 1, 0)
    assert "died" not in log and not marked()
    assert not list(tmp_path.glob("tmp/chaml-*"))


def test_a_worker_frees_the_model_that_it_has_left(trained, tmp_path, monkeypatch):
    monkeypatch.setenv("PROMETHEUS_MULTIPROC_DIR", str(tmp_path))
    saved, current = SavedModel(trained.saved_model.folder), CurrentModel(tmp_path, Metrics())
    add_snapshot(tmp_path, "1", saved)
    current.load()
    catalogues = [weakref.ref(current.served.model.city(name).catalogue) for name in saved.manifest.cities]
    add_snapshot(tmp_path, "2", saved)
    current.refresh()
    assert current.served.version == "2"
    assert [catalogue() for catalogue in catalogues] == [None] * len(catalogues)
    assert len(list(tmp_path.glob("model-*"))) == 1


def test_a_folder_of_an_old_format_is_not_taken_for_a_new_version_at_each_look():
    source = ModelSource(str(ROOT / "tests/stored/format-1/relational"), None)
    with source.open() as (version, _):
        assert version == source.version()
