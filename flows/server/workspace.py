"""The temporary folder that a server's processes share."""

import os
from dataclasses import dataclass
from pathlib import Path

from chaml.flows.server.limits import Limits
from chaml.flows.server.metrics import Metrics
from chaml.flows.server.snapshots import Snapshots

_VARIABLE = "CHAML_SERVER_WORKSPACE"


@dataclass(frozen=True)
class Workspace:
    folder: Path

    @classmethod
    def create(cls, folder: Path, limits: Limits) -> "Workspace":
        """The processes that this one starts will find it as `inherited`."""
        (folder / "metrics").mkdir()
        (folder / "limits.json").write_text(limits.model_dump_json())
        os.environ[_VARIABLE] = str(folder)
        return cls(folder)

    @classmethod
    def inherited(cls) -> "Workspace":
        return cls(Path(os.environ[_VARIABLE]))

    def limits(self) -> Limits:
        return Limits.model_validate_json((self.folder / "limits.json").read_bytes())

    def snapshots(self) -> Snapshots:
        return Snapshots(self.folder / "models")

    def open_metrics(self) -> Metrics:
        """Once in each process."""
        return Metrics(self.folder / "metrics")
