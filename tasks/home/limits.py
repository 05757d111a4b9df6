"""How much a home keeps of its past."""

import json
import time
from dataclasses import asdict, dataclass
from pathlib import Path

from chaml_core.runtime.errors import ChamlError
from chaml_core.storage.files import write_text

RETENTION_FILE = "retention.json"
NO_LIMIT = 100_000  # more days or runs than any home sees; the file has null for it


@dataclass(frozen=True)
class Retention:
    days: int = 30
    trainings: int = 20
    refreshes: int = 12
    on_server: bool = False  # on an MLflow server of the user's own, nothing is deleted until they have set a limit

    @classmethod
    def read(cls, home: Path) -> "Retention":
        try:
            values = json.loads((home / RETENTION_FILE).read_bytes())
            values |= {name: NO_LIMIT for name, value in values.items() if value is None}
            setting = cls(**values)
            if all(isinstance(limit, int) and limit >= 1 for limit in setting.limits):
                return setting
        except (FileNotFoundError, ValueError, TypeError, AttributeError):
            pass
        raise ChamlError(
            f"{home / RETENTION_FILE} is missing or damaged. Set the limits with `chaml prune --keep-...`."
        )

    def write(self, home: Path) -> None:
        values = {name: None if value >= NO_LIMIT else value for name, value in asdict(self).items()}
        write_text(home / RETENTION_FILE, json.dumps(values, indent=1))

    @property
    def limits(self) -> tuple[int, int, int]:
        return self.days, self.trainings, self.refreshes

    @property
    def is_off(self) -> bool:
        return min(self.limits) >= NO_LIMIT

    @property
    def oldest(self) -> float:
        """In seconds since 1970."""
        return max(time.time() - self.days * 86_400, 0)

    def count(self, kind: str) -> int:
        return self.refreshes if kind == "refresh" else self.trainings


KEEP_EVERYTHING = Retention(NO_LIMIT, NO_LIMIT, NO_LIMIT)
