"""What one run leaves in the home folder for the next run of the same model name. Deleting it only starts afresh."""

from pathlib import Path
from typing import ClassVar, Self

from pydantic import BaseModel, ValidationError

from chaml.tasks.home.folder import Home
from chaml_core.data.plan import Plan
from chaml_core.pipeline.monitoring import ScoreWatch
from chaml_core.storage.files import write_text


class State(BaseModel):
    SUFFIX: ClassVar[str]

    format_version: int = 1

    @classmethod
    def _path(cls, home: Home, name: str) -> Path:
        return home.path / "state" / f"{name}.{cls.SUFFIX}.json"

    @classmethod
    def read(cls, home: Home, name: str) -> Self:
        try:
            return cls.model_validate_json(cls._path(home, name).read_bytes())
        except (FileNotFoundError, ValidationError):
            return cls()

    def write(self, home: Home, name: str) -> None:
        write_text(self._path(home, name), self.model_dump_json())


class TrainingState(State):
    SUFFIX: ClassVar[str] = "training"

    plan: Plan | None = None  # of the last run whose data had no serious finding


class MonitoringState(State):
    SUFFIX: ClassVar[str] = "monitoring"

    watch: ScoreWatch = ScoreWatch()
