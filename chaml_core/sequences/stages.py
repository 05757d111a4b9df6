"""The cached stages of `chaml sequence`: read the file, then fit and score each of the seven predictors."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import pyarrow.parquet as pq
import torch
from pydantic import BaseModel

from chaml_core.data.forgotten import NOBODY, ForgottenUsers
from chaml_core.ingest.formats.opening import fresh_key
from chaml_core.ingest.sources import shown_digests, source_digests
from chaml_core.runtime.errors import ChamlError
from chaml_core.sequences.config import SequenceConfig
from chaml_core.sequences.dataset import SequenceDataset
from chaml_core.sequences.fitting import fit
from chaml_core.sequences.predictors import make_predictor
from chaml_core.sequences.results import Results, label_ranks
from chaml_core.sequences.rows import read_rows
from chaml_core.sequences.saved import SequenceModel
from chaml_core.storage.cache import Cache, Entry
from chaml_core.storage.tensor_files import group, load_tensors, save_tensors, ungroup

ROWS, INPUTS, TENSORS = "rows.parquet", "inputs.json", "tensors.safetensors"


class InputManifest(BaseModel):
    file_digests: dict[str, str]
    notes: list[str]


def read_file(cache: Cache, file: str, config: SequenceConfig, forgotten: ForgottenUsers = NOBODY) -> Entry:
    reading = config.reading

    def build(folder: Path) -> None:
        log = read_rows(file, config.columns, reading, forgotten, with_target=True)
        if source_digests([file], reading.rejects)[0] != before:
            raise ChamlError(f"{file} changed while it was being read. Run again once it is complete.")
        pq.write_table(log.table.combine_chunks(), folder / ROWS)
        inputs = InputManifest(file_digests=shown_digests(before, config.columns.user), notes=log.notes)
        (folder / INPUTS).write_text(inputs.model_dump_json(), encoding="utf-8")

    before, left_out = source_digests([file], reading.rejects)
    entry = cache.entry("sequences", build, before, left_out, fresh_key([file]), reading, config.columns, forgotten)
    if entry.reused and reading.rejects:
        read_rows(file, config.columns, reading, forgotten, with_target=True)  # the rejects are outside the cache
    return entry


@dataclass(frozen=True)
class PreparedSequences:
    config: SequenceConfig
    data: SequenceDataset
    inputs: InputManifest
    digest: str  # of the rows, whatever the file's name, format and order

    @classmethod
    def of(cls, read: Entry, config: SequenceConfig) -> Self:
        data = SequenceDataset.of(pq.ParquetFile(read.folder / ROWS).read(), config)
        return cls(
            config, data, InputManifest.model_validate_json((read.folder / INPUTS).read_bytes()), read.files[ROWS]
        )

    @property
    def notes(self) -> list[str]:
        return [*self.inputs.notes, *self.data.notes]


def fit_and_score(cache: Cache, prepared: PreparedSequences, name: str) -> Entry:
    config, data = prepared.config, prepared.data

    def build(folder: Path) -> None:
        fitted = fit(name, data, config)
        predictor = make_predictor(name, data.vocabulary, config.network, fitted.weights)
        scores = {
            part: torch.from_numpy(label_ranks(predictor, data.rows, targets, config.targets.history))
            for part, targets in (("valid", data.valid), ("test", data.test))
        }
        scores["losses"] = torch.tensor(fitted.losses)
        save_tensors(group({"weights": fitted.weights, "scores": scores}), folder / TENSORS)

    settings = config.model_dump(exclude={"reading", "experiment"})
    return cache.entry("sequence-fit", build, prepared.digest, name, settings)


class Fits:
    """The weights and scores that `fit_and_score` wrote for each predictor."""

    def __init__(self, prepared: PreparedSequences, entries: Mapping[str, Entry]) -> None:
        self.prepared = prepared
        self._parts = {name: ungroup(load_tensors(entry.folder / TENSORS)) for name, entry in entries.items()}
        valid, self.test_ranks, losses = (
            {name: parts["scores"][key].numpy() for name, parts in self._parts.items()}
            for key in ("valid", "test", "losses")
        )
        self.results = Results.of(valid, self.test_ranks)
        self.losses = {name: dict(enumerate(curve.tolist(), 1)) for name, curve in losses.items() if len(curve)}

    def model(self, name: str) -> SequenceModel:
        return SequenceModel(name, self.prepared.config, self.prepared.data.vocabulary, self._parts[name]["weights"])
