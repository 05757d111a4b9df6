"""The saved sequence model: a folder of JSON and safetensors that loads alone. docs/sequences.md describes it."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Literal, Self

from safetensors.torch import load, save

from chaml_core.ingest.config import ReadConfig
from chaml_core.models.base import Weights
from chaml_core.sequences.config import SequenceConfig
from chaml_core.sequences.predictors import Predictor, make_predictor
from chaml_core.sequences.rows import Vocabulary
from chaml_core.storage.manifest import Manifest, read_verified
from chaml_core.storage.urls import Location

FORMAT_VERSION = 1
WEIGHTS = "weights.safetensors"


class SequenceManifest(Manifest):
    FILE: ClassVar[str] = "sequence-model.json"
    CONTENTS: ClassVar[set[str]] = {WEIGHTS}
    DESCRIPTION: ClassVar[str] = "a model of `chaml sequence`"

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
        manifest = SequenceManifest(
            name=self.name,
            config=self.config.model_copy(update={"reading": ReadConfig()}),
            vocabulary=self.vocabulary,
            weights_sha256=hashlib.sha256(content).hexdigest(),
        )
        (folder / WEIGHTS).write_bytes(content)
        manifest.write(folder)

    def export(self, target: Location) -> None:
        with SequenceManifest.replacing(target) as draft:
            self.write(draft)

    @classmethod
    def read(cls, folder: Location) -> Self:
        with SequenceManifest.fetched(folder) as local:
            manifest = SequenceManifest.read(local)
            content = read_verified(local / WEIGHTS, manifest.weights_sha256)
        return cls(manifest.name, manifest.config, manifest.vocabulary, load(content))
