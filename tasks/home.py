"""The home folder, and the environment that points Prefect and MLflow at it. Imports neither."""

import os
from dataclasses import dataclass
from pathlib import Path

from chaml_core.runtime.errors import ChamlError
from chaml_core.storage.files import atomic_file

FORMAT_VERSION = 1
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
        home = cls(Path(path or os.environ.get("CHAML_HOME") or DEFAULT_HOME).expanduser().resolve())
        if any(character in str(home.path) for character in "?#%"):
            raise ChamlError(f"{home.path} is part of database URLs, so it cannot hold ?, # or %. Give another --home.")
        marker = home.path / "format-version"
        if marker.exists() and marker.read_text().strip() != str(FORMAT_VERSION):
            raise ChamlError(
                f"{home.path} is from a newer chaml: this one reads format {FORMAT_VERSION}. Upgrade chaml."
            )
        return home

    def create(self) -> "Home":
        (self.path / "locks").mkdir(parents=True, exist_ok=True)
        if not (self.path / "format-version").exists():
            with atomic_file(self.path / "format-version") as draft:
                draft.write_text(f"{FORMAT_VERSION}\n")
        return self

    def lock(self, name: str) -> Path:
        return self.path / "locks" / f"{name}.lock"

    @property
    def cache(self) -> Path:
        return self.path / "cache"

    @property
    def own_tracking_uri(self) -> str:
        return f"sqlite:///{self.path / 'mlflow.db'}"

    @property
    def tracking_uri(self) -> str:
        return os.environ.get("MLFLOW_TRACKING_URI") or self.own_tracking_uri

    @property
    def artifacts(self) -> Path:
        return self.path / "artifacts"

    def point_prefect_here(self) -> None:
        """Must come before Prefect is imported. With PREFECT_API_URL set, that server is used."""
        if not os.environ.get("PREFECT_API_URL"):
            os.environ["PREFECT_HOME"] = str(self.path / "prefect")
        set_defaults({"PREFECT_SERVER_EPHEMERAL_STARTUP_TIMEOUT_SECONDS": "120"})
