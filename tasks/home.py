"""The home folder, and the environment that points Prefect and MLflow at it. Imports neither."""

import json
import os
import socket
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING
from uuid import uuid4

from filelock import FileLock, Timeout

from chaml.tasks.retention_setting import Retention
from chaml_core.runtime.errors import ChamlError
from chaml_core.storage.files import write_text
from chaml_core.storage.urls import local_path

if TYPE_CHECKING:
    from chaml_core.data.forgotten import ForgottenUsers

FIRST_FORMAT = 1
FORGETTING_FORMAT = 2  # has forgotten users, whom a reader of the first format would bring back
DEFAULT_HOME = ".chaml"
MARKER = "chaml-home.json"  # holds the home's id, and where the folder was when it was last opened
HOME_TAG = "chaml.home"  # marks runs, versions and deployments on a shared server with the id of their home

# Set before Prefect or MLflow is imported. A value that the user has set wins.
QUIET_ENVIRONMENT = {
    "DO_NOT_TRACK": "true",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_LOGGING_LEVEL": "WARNING",
}


def set_defaults(values: dict[str, str]) -> None:
    for name, value in values.items():
        os.environ.setdefault(name, value)


def is_held(lock: Path) -> bool:
    with suppress(Timeout), FileLock(lock, timeout=0):
        return False
    return True


@dataclass(frozen=True)
class Home:
    """Holds the cache, the reports, and the embedded Prefect and MLflow stores."""

    path: Path

    @classmethod
    def at(cls, path: str | Path | None = None) -> "Home":
        home = cls(local_path(path or os.environ.get("CHAML_HOME") or DEFAULT_HOME, "The home folder").resolve())
        if any(character in str(home.path) for character in "?#%"):
            raise ChamlError(f"{home.path} is part of database URLs, so it cannot hold ?, # or %. Give another --home.")
        marker = home.path / "format-version"
        if marker.exists() and marker.read_text().strip() not in (str(FIRST_FORMAT), str(FORGETTING_FORMAT)):
            raise ChamlError(
                f"{home.path} is from a newer chaml: this one reads up to format {FORGETTING_FORMAT}. Upgrade chaml."
            )
        return home

    def create(self) -> "Home":
        (self.path / "locks").mkdir(parents=True, exist_ok=True)
        if not (self.path / "format-version").exists():
            if not self.database.exists():
                Retention().write(self.path)
            write_text(self.path / "format-version", f"{FIRST_FORMAT}\n")
        if not (self.path / MARKER).exists():
            with FileLock(self.lock("home")):
                if not (self.path / MARKER).exists():
                    write_text(self.path / MARKER, json.dumps({"id": uuid4().hex, "host": socket.gethostname()}))
        return self

    @property
    def id(self) -> str:
        """Random and stable. A home that is moved keeps it, and a copy gets its own."""
        return json.loads((self.create().path / MARKER).read_bytes())["id"]

    @contextmanager
    def running(self) -> Iterator[None]:
        """Mark a run as under way until the block or its process ends. Any number may be, and they may be nested."""
        lock = self.create().lock(f"running-{uuid4().hex}")
        with ExitStack() as held:
            with FileLock(self.lock("starting")):
                held.callback(lock.unlink, missing_ok=True)
                held.enter_context(FileLock(lock))
            yield

    @contextmanager
    def idle(self, on_wait: Callable[[], object]) -> Iterator[None]:
        """Wait until no run is under way, and let none start until the block ends."""
        while True:
            with FileLock(self.lock("starting")):
                if not (under_way := self._locks_of_runs()):
                    yield
                    return
            on_wait()
            with FileLock(under_way[0]):
                pass

    def _locks_of_runs(self) -> list[Path]:
        """Return the locks that are held, and delete those that killed runs left. The caller holds `starting`."""
        held = []
        for lock in (self.path / "locks").glob("running-*.lock"):
            if is_held(lock):
                held.append(lock)
            else:
                lock.unlink(missing_ok=True)
        return held

    def forgotten(self) -> "ForgottenUsers":
        from chaml_core.data.forgotten import NOBODY, ForgottenUsers  # `chaml --help` does without pydantic

        path = self.path / "forgotten.json"
        try:
            return ForgottenUsers.model_validate_json(path.read_bytes())
        except FileNotFoundError:
            return NOBODY
        except ValueError:
            raise ChamlError(f"{path} is damaged. Restore it, or delete it and repeat every `chaml forget`.") from None

    def set_forgotten(self, users: "ForgottenUsers") -> None:
        write_text(self.path / "format-version", f"{FORGETTING_FORMAT}\n")
        write_text(self.path / "forgotten.json", users.model_dump_json(indent=1))

    def lock(self, name: str) -> Path:
        return self.path / "locks" / f"{name}.lock"

    @property
    def cache(self) -> Path:
        return self.path / "cache"

    @property
    def database(self) -> Path:
        return self.path / "mlflow.db"

    @property
    def prefect_database(self) -> Path:
        return self.path / "prefect" / "prefect.db"

    @property
    def models(self) -> Path:
        return self.path / "models"

    @property
    def backups(self) -> Path:
        return self.path / "backups"

    @property
    def own_tracking_uri(self) -> str:
        return f"sqlite:///{self.database}"

    @property
    def tracking_uri(self) -> str:
        return os.environ.get("MLFLOW_TRACKING_URI") or self.own_tracking_uri

    @property
    def registry_uri(self) -> str:
        return os.environ.get("MLFLOW_REGISTRY_URI") or self.tracking_uri

    @property
    def uses_own_store(self) -> bool:
        return self.tracking_uri == self.registry_uri == self.own_tracking_uri

    @property
    def artifacts(self) -> Path:
        return self.path / "artifacts"
