"""How the supervisor hands a model to the workers: as a numbered copy that nothing else will replace."""

import shutil
from dataclasses import dataclass
from pathlib import Path

from chaml_core.serving.saved_model import SavedModel
from chaml_core.storage.manifest import read_verified


@dataclass(frozen=True, order=True)
class Snapshot:
    number: int
    version: str
    folder: Path


class Snapshots:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def newest(self) -> Snapshot:
        return max(self._all())

    def add(self, version: str, model: SavedModel) -> None:
        earlier, draft = self._all(), self._folder / "draft"
        shutil.rmtree(draft, ignore_errors=True)
        for name, digest in model.manifest.files.items():
            (draft / name).parent.mkdir(parents=True, exist_ok=True)
            (draft / name).write_bytes(read_verified(model.folder / name, digest))
        model.manifest.write(draft)
        draft.rename(self._folder / f"{max(earlier).number + 1 if earlier else 1}-{version}")
        for snapshot in earlier:
            shutil.rmtree(snapshot.folder, ignore_errors=True)

    def _all(self) -> list[Snapshot]:
        names = {path: path.name.partition("-") for path in self._folder.glob("*-*")}
        return [Snapshot(int(number), version, path) for path, (number, _, version) in names.items()]
