"""The home folder, and the environment that points Prefect and MLflow at it. Imports neither."""

import json
import os
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any
from uuid import uuid4

from filelock import FileLock, Timeout

from chaml.tasks.home import migration
from chaml.tasks.home.limits import RETENTION_FILE, Retention
from chaml_core.runtime.errors import ChamlError
from chaml_core.storage.files import write_text
from chaml_core.storage.urls import local_path

if TYPE_CHECKING:
    from chaml_core.data.forgotten import ForgottenUsers

FORMAT = 3
DEFAULT_HOME = ".chaml"
MARKER = "chaml-home.json"  # holds the home's id, and where the folder was when it was last opened
LEFT_BY_THE_SYSTEM = {".DS_Store", "lost+found"}  # a folder with only these counts as empty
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
        """Open a home, or a place for one: a new folder or an empty one. Any other is refused, and left untouched."""
        home = cls(local_path(path or os.environ.get("CHAML_HOME") or DEFAULT_HOME, "The home folder").resolve())
        if any(character in str(home.path) for character in "?#%"):
            raise ChamlError(f"{home.path} is part of database URLs, so it cannot hold ?, # or %. Give another --home.")
        if home.path.is_file():
            raise ChamlError(f"{home.path} is a file. Give a folder as --home.")
        # Listed first: a command that is making this home just now writes the marker before anything else.
        others = {entry.name for entry in home.path.iterdir()} - LEFT_BY_THE_SYSTEM if home.path.exists() else set()
        if home.exists:
            return home if home._format() == FORMAT else home.create()
        if others:
            raise ChamlError(
                f"{home.path} is not a home that chaml made, and it holds {min(others)!r}. "
                "chaml deletes and overwrites files in its home, so give a new or empty folder as --home."
            )
        return home

    @property
    def exists(self) -> bool:
        return (self.path / MARKER).exists() or (migration.is_released_home(self.path) and bool(self._format()))

    def create(self) -> "Home":
        """Make the home if it is new, migrate it if it is old, and settle it at its path if it was moved or copied."""
        if self._format() == FORMAT and self._marker().get("place") == self._place():
            return self
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.path.chmod(0o700)
        (self.path / MARKER).touch()
        with FileLock(self.lock("home")):
            marker, place = self._marker(), self._place()
            if self._format() not in (None, FORMAT):
                migration.migrate(self.path)
            elif not (marker or (self.path / RETENTION_FILE).exists()):
                Retention().write(self.path)
            if (former := marker.get("place", {})) != place:
                if former.get("path") != place["path"]:
                    migration.move(self.path, former.get("path"))
                # Renamed, or restored where it was. Any other may be a copy that runs beside its original.
                is_same = former.get("inode") == place["inode"] or former | {"inode": place["inode"]} == place
                marker = {"id": marker["id"] if is_same else uuid4().hex, "place": place}
                write_text(self.path / MARKER, json.dumps(marker, indent=1))
            write_text(self.path / "format-version", f"{FORMAT}\n")
        return self

    def _format(self) -> int | None:
        file = self.path / "format-version"
        text = file.read_bytes().strip() if file.is_file() else b""
        if text.isdigit() and int(text) > FORMAT:
            raise ChamlError(f"{self.path} is from a newer chaml: this one reads up to format {FORMAT}. Upgrade chaml.")
        return int(text) if text.isdigit() else None

    def _marker(self) -> dict[str, Any]:
        try:
            return json.loads((self.path / MARKER).read_bytes())
        except (FileNotFoundError, ValueError):  # it is empty until the home is made
            return {}

    def _place(self) -> dict[str, Any]:
        return {"host": socket.gethostname(), "path": str(self.path), "inode": self.path.stat().st_ino}

    @property
    def id(self) -> str:
        """Random and stable. A home that is moved keeps it, and a copy gets its own."""
        self.create()
        return self._marker()["id"]

    @contextmanager
    def running(self) -> Iterator[None]:
        """Mark a run as under way until the block or its process ends. Any number may be, and they may be nested."""
        starting = self.create().lock("starting")
        with ExitStack() as held:
            with FileLock(starting):
                starting.touch()  # for the time by the file system's clock, which also dates the cache's entries
                lock = self.lock(f"running-{starting.stat().st_mtime}-{uuid4().hex}")
                held.callback(lock.unlink, missing_ok=True)
                held.enter_context(FileLock(lock))
            yield

    def busy_since(self) -> float:
        """Return when the earliest run that is under way began, or else the present time, in seconds since 1970."""
        with FileLock(self.lock("starting")):
            return min((float(lock.name.split("-")[1]) for lock in self._locks_of_runs()), default=time.time())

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
