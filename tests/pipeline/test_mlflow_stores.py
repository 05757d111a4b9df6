"""MLflow stores other than the home's own: servers that fail, and a database outside the home."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import pytest

from chaml.tasks.home.folder import Home
from chaml.tasks.models import registry
from chaml.tasks.models.registering import register
from chaml.tasks.tracking.run_log import log_config
from chaml.tasks.tracking.runs import local_artifacts, open_client, tracked_run
from chaml_core.runtime.errors import ChamlError
from pipeline.support import migrated_home, on_shared_server

PASSWORD = "pw-4711"
HAS_CHAMPION = {
    "experiments/get-by-name": {"experiment": {"experiment_id": "1", "lifecycle_stage": "active"}},
    "registered-models/get": {"registered_model": {"aliases": [{"alias": "champion", "version": "1"}]}},
    "model-versions/get": {"model_version": {"name": "chaml", "version": "1"}},
    "model-versions/get-download-uri": {"artifact_uri": "mlflow-artifacts:/1/model"},
}


class FailingServer(BaseHTTPRequestHandler):
    """Answers as a registry with a champion does, except on the paths that hold `failing`."""

    def answer(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        path, (failing, status) = urlsplit(self.path).path, self.server.fault
        body = "<h1>No.</h1>" if failing in path else json.dumps(HAS_CHAMPION.get(path.partition("/mlflow/")[2], {}))
        self.send_response(status if failing in path else 200)
        self.end_headers()
        self.wfile.write(body.encode())

    do_GET = do_POST = answer

    def log_message(self, *arguments):
        """It would write to the standard error that the test reads."""


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (("/", 401), "MLFLOW_TRACKING_PASSWORD"),
        (("/", 503), "503"),
        (("logged-models", 404), "older than 3.0"),
        (("registered-models/get", 503), "503"),
        (("mlflow-artifacts", 503), "503"),
    ],
)
def test_a_server_that_fails_stops_a_training_before_it_begins(fault, message, events, tmp_path, monkeypatch):
    services = on_shared_server(tmp_path / "home")
    events.to_parquet(tmp_path / "events.parquet")
    with ThreadingHTTPServer(("127.0.0.1", 0), FailingServer) as server:
        server.fault = fault
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://me:{PASSWORD}@127.0.0.1:{server.server_port}")
        monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
        done = services.chaml("train", tmp_path / "events.parquet", status=2)
        server.shutdown()
    assert message in done.stderr and len(done.stderr) < 500 and "damaged" not in done.stderr
    assert PASSWORD not in str([done.output, services.flow_runs()])
    assert not list(services.home.glob("cache/*"))


def test_databricks_is_refused(tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "databricks")
    monkeypatch.setattr("chaml.tasks.tracking.runs.HomeClient", None)  # so that nothing can be called if the check goes
    with pytest.raises(ChamlError, match="Databricks is not supported"):
        open_client(Home.at(tmp_path))


def test_with_a_database_outside_it_a_home_can_move(trained, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{migrated_home(tmp_path / 'database')}/mlflow.db")
    home = Home.at(tmp_path / "home").create()
    with tracked_run(home, "chaml", "first", "first") as run:
        register(run, home, trained.saved_model.folder, "chaml")

    moved = Home.at(home.path.rename(tmp_path / "moved"))
    with tracked_run(moved, "chaml", "second", "second") as run:
        register(run, moved, trained.saved_model.folder, "chaml")
    assert local_artifacts(run.run).is_relative_to(moved.path) and not home.path.exists()
    for number in (1, 2):
        with registry.fetched(moved, f"models:/chaml/{number}") as model:
            model.load_all()


def test_any_label_can_be_a_parameter_and_a_repeat_finds_its_cities_on_every_page(tmp_path, monkeypatch):
    home, labels = Home.at(migrated_home(tmp_path / "home")), {"add (cart)": 1, "add [cart]": 2, "../" * 200: 3}
    with tracked_run(home, "chaml", "key", "first") as run:
        log_config(run, {"label_weights": labels})
        cities = [run.child(city).id for city in ("Lyon", "Nice", "L'Aquila")]
    assert sorted(run.client.get_run(run.id).data.params.values()) == ["1", "2", "3"]

    with tracked_run(home, "chaml", "key", "again") as run:
        search = run.client.search_runs
        monkeypatch.setattr(run.client, "search_runs", lambda *given, **page: search(*given, **page, max_results=1))
        assert [run.child(city).id for city in ("Lyon", "Nice", "L'Aquila")] == cities
