"""How much a home keeps of its past. A home without the file keeps everything."""

import json
import time
from dataclasses import asdict, astuple, dataclass
from pathlib import Path

from chaml_core.runtime.errors import ChamlError
from chaml_core.storage.files import write_text

FILE = "retention.json"


@dataclass(frozen=True)
class Retention:
    days: int = 30
    trainings: int = 20
    refreshes: int = 12
    on_server: bool = False  # a server has a past that a new home knows nothing of

    @classmethod
    def read(cls, home: Path) -> "Retention | None":
        try:
            setting = cls(**json.loads((home / FILE).read_bytes()))
            if all(isinstance(value, int) and value >= 1 for value in astuple(setting)[:3]):
                return setting
        except FileNotFoundError:
            return None
        except (ValueError, TypeError):
            pass
        raise ChamlError(f"{home / FILE} is damaged. Delete it, and run `chaml prune --keep-days N`.")

    def write(self, home: Path) -> None:
        write_text(home / FILE, json.dumps(asdict(self), indent=1))

    @staticmethod
    def turn_off(home: Path) -> None:
        (home / FILE).unlink(missing_ok=True)

    @property
    def oldest(self) -> float:
        """In seconds since 1970."""
        return time.time() - self.days * 86_400

    def count(self, kind: str) -> int:
        return self.refreshes if kind == "refresh" else self.trainings
