"""The home folder, and the environment that points Prefect and MLflow at it. Imports neither."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from chaml.tasks.retention_setting import Retention
from chaml_core.runtime.errors import ChamlError
from chaml_core.storage.files import write_text
from chaml_core.storage.urls import local_path

if TYPE_CHECKING:
    from chaml_core.data.forgotten import ForgottenUsers

FIRST_FORMAT = 1
FORGETTING_FORMAT = 2  # has forgotten users, whom a reader of the first format would bring back
DEFAULT_HOME = ".chaml"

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
        return self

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
