"""The saved sequence model: a folder of JSON and safetensors that loads alone. docs/sequences.md describes it."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel
from safetensors.torch import load, save

from chaml_core.ingest.config import ReadConfig
from chaml_core.models.base import Weights
from chaml_core.runtime.errors import ChamlError
from chaml_core.sequences.config import SequenceConfig
from chaml_core.sequences.predictors import Predictor, make_predictor
from chaml_core.sequences.rows import Vocabulary
from chaml_core.storage.files import atomic_folder

FORMAT_VERSION = 1
MANIFEST, WEIGHTS = "sequence-model.json", "weights.safetensors"
_REMEDY = "Export or copy the model again."


class _Manifest(BaseModel):
    format: Literal["chaml-sequence"] = "chaml-sequence"
    format_version: int = FORMAT_VERSION
    name: str
    config: SequenceConfig
    vocabulary: Vocabulary
    weights_sha256: str


@dataclass(frozen=True)
class SequenceModel:
    name: str  # its row in the table
    config: SequenceConfig
    vocabulary: Vocabulary
    weights: Weights

    def predictor(self) -> Predictor:
        return make_predictor(self.name, self.vocabulary, self.config.network, self.weights)

    def write(self, folder: Path) -> None:
        """Fill the empty `folder`. How the training file was read says nothing of later files, and is left out."""
        content = save(self.weights)
        manifest = _Manifest(
            name=self.name,
            config=self.config.model_copy(update={"reading": ReadConfig()}),
            vocabulary=self.vocabulary,
            weights_sha256=hashlib.sha256(content).hexdigest(),
        )
        (folder / WEIGHTS).write_bytes(content)
        (folder / MANIFEST).write_text(manifest.model_dump_json(indent=1), encoding="utf-8")

    def export(self, target: Path) -> None:
        check_export(target)
        with atomic_folder(target) as draft:
            self.write(draft)

    @classmethod
    def read(cls, folder: Path) -> Self:
        manifest = _read_manifest(folder)
        content = (folder / WEIGHTS).read_bytes() if (folder / WEIGHTS).is_file() else b""
        if hashlib.sha256(content).hexdigest() != manifest.weights_sha256:
            raise ChamlError(f"{folder / WEIGHTS} is missing, damaged or from another model. {_REMEDY}")
        return cls(manifest.name, manifest.config, manifest.vocabulary, load(content))


def check_export(target: Path) -> None:
    """An export replaces its folder whole, so the folder may hold only an earlier sequence model."""
    if target.is_file():
        raise ChamlError(f"{target} is a file. A model is exported to a folder.")
    own = {".DS_Store", *((MANIFEST, WEIGHTS) if (target / MANIFEST).exists() else ())}
    for path in sorted(target.glob("*")):
        if path.name not in own:
            raise ChamlError(f"An export to {target} would delete {path.name!r}. Give a new or empty folder.")


def _read_manifest(folder: Path) -> _Manifest:
    if not (folder / MANIFEST).is_file():
        cause = f"it has no {MANIFEST}" if folder.exists() else "no such folder"
        raise ChamlError(f"{folder} is not a model of `chaml sequence`: {cause}.")
    try:
        values = json.loads((folder / MANIFEST).read_bytes())
        if (version := values["format_version"]) <= FORMAT_VERSION:
            return _Manifest.model_validate(values)
    except (ValueError, KeyError, TypeError):
        raise ChamlError(f"{folder / MANIFEST} is damaged. {_REMEDY}") from None
    raise ChamlError(
        f"{folder} has format version {version}, and this chaml reads up to {FORMAT_VERSION}. Upgrade chaml."
    )
