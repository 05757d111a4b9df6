"""Homes with a past, made by registering a model directly."""

import os
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from unittest.mock import patch
from uuid import uuid4

import httpx
from click.testing import CliRunner
from mlflow.cli import gc
from mlflow.tracking._tracking_service.utils import _use_tracking_uri

from chaml.flows.cli.main import main
from chaml.tasks.home.folder import Home
from chaml.tasks.models import registry
from chaml.tasks.models.registering import register
from chaml.tasks.tracking.runs import open_client, tracked_run
from chaml_core.storage.cache import Cache
from chaml_core.storage.files import write_text
from pipeline.support import eventually, free_port

NAME = "chaml"


@dataclass
class Site:
    home: Home
    models: dict[str, Path]  # by the name of their starting weights

    @property
    def client(self):
        return open_client(self.home)

    def cached(self, kind, key=None):
        build = lambda folder: (folder / "file").write_bytes(bytes(1000))  # noqa: E731
        return Cache(self.home.cache).entry(kind, build, key or uuid4().hex).folder

    def run(self, kind="train", weights=None, promote=True, key=None):
        """As a flow does. With `weights`, it registers a version. Returns the run's id."""
        experiment = NAME if kind == "train" else f"{NAME}-refresh"
        with self.home.running(), tracked_run(self.home, experiment, key or uuid4().hex, kind) as run:
            self.cached("events")
            run.tag("chaml.kind", kind)
            self.cached("model" if kind == "train" else "refit")
            run.child("Lyon").text("notes.txt", "of the city")
            write_text(self.home.path / "reports" / f"{run.id}.html", "report")
            if weights:
                version = register(run, self.home, self.models[weights], NAME)
                if promote:
                    registry.promote(run.client, version, registry.champion_of(run.client, NAME))
        return run.id

    def chaml(self, *arguments, status=0):
        result = CliRunner().invoke(main, [*map(str, arguments), "--home", str(self.home.path)], catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result.output

    @property
    def champion(self):
        found = registry.champion_of(self.client, NAME)
        return found and int(found.version)

    @property
    def versions(self):
        return sorted(int(version.version) for version in registry.versions_of(self.client, NAME))

    def version(self, number):
        return self.client.get_model_version(NAME, number)

    def load_champion(self):
        with registry.fetched(self.home, f"models:/{NAME}@champion") as model:
            model.load_all()
            return model.manifest

    def gc(self, database=None):
        store = f"sqlite:///{database or self.home.database}"
        with patch.dict(os.environ), _use_tracking_uri(self.home.tracking_uri):  # which unsets the variable
            result = CliRunner().invoke(gc, ["--backend-store-uri", store], catch_exceptions=False)
        assert result.exit_code == 0, result.output


@contextmanager
def mlflow_server(database, artifacts):
    port = free_port()
    options = ["--backend-store-uri", f"sqlite:///{database}", "--artifacts-destination", str(artifacts)]
    command = [sys.executable, "-m", "mlflow", "server", "--port", str(port), "--workers", "1", *options]
    environment = os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}

    def is_up():
        with suppress(httpx.TransportError):
            return httpx.get(f"http://127.0.0.1:{port}/health", trust_env=False).is_success

    with subprocess.Popen(command, env=environment, cwd=database.parent, start_new_session=True) as server:
        try:
            eventually(lambda: server.poll() is not None or is_up())
            yield f"http://127.0.0.1:{port}"
        finally:
            os.killpg(server.pid, signal.SIGKILL)


def rows(database, query, *values):
    with closing(sqlite3.connect(database)) as db, db:
        return db.execute(query, values).fetchall()


def write_project(folder):
    """Somebody's files, under the names that a home uses too."""
    for name in ("cache/features.bin", "logs/app.log", "backups/prod.sql", "reports/sales.html", "models/best.pt"):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("User 'Ann' wrote this.\n" * 100_000)
        os.utime(folder / name, (0, 0))
    return folder


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
