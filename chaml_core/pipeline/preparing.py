"""The stages that prepare a city: its samples, and its place vectors."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import torch
from pydantic import BaseModel

from chaml_core.data.catalogue import Catalogue, PlaceVectors, build_city, training_rows
from chaml_core.data.city import City
from chaml_core.data.config import Role, SampleConfig
from chaml_core.data.place_table import categories_of, place_table
from chaml_core.data.samples import mark_samples
from chaml_core.pipeline.event_tables import CachedFile, read_parquet
from chaml_core.pipeline.stage import Stage
from chaml_core.storage.cache import Entry
from chaml_core.storage.tensor_files import load_tensors, save_tensors
from chaml_core.transfer.place_vectors import PlaceVectorTraining


class SampleFacts(BaseModel):
    """What other stages ask of every city, so that they need not load its events."""

    events: int
    training_events: int
    has_test: bool
    categories: list[str]


@dataclass(frozen=True)
class PreparedCity:
    """A reference to one city's cached tables. Tensors never cross from task to task."""

    name: str
    role: Role
    samples_entry: Entry
    vectors_entry: Entry | None = None

    @property
    def cache_key(self) -> object:
        return self.name, self.samples_entry, self.vectors_entry

    @cached_property
    def facts(self) -> SampleFacts:
        return SampleFacts.model_validate_json((self.samples_entry.folder / "facts.json").read_bytes())

    def samples(self) -> pa.Table:
        return read_parquet(self.samples_entry.folder / "samples.parquet")

    def samples_cut_at(self, cut_us: int, config: SampleConfig) -> pa.Table:
        before = self.samples()
        samples = mark_samples(before, config, cut_us, is_base=False)
        if self.vectors_entry and config.split == "user":  # the vectors saw what was neither held out nor a sample
            is_unseen = pc.or_(before["held_out"], before["is_support"])
            for name in ("is_support", "is_query"):
                samples = samples.set_column(samples.column_names.index(name), name, pc.and_(samples[name], is_unseen))
        return samples

    def build(self, categories: Sequence[str], samples: pa.Table | None = None) -> tuple[City, Catalogue]:
        """Build the tensors of the city's training part, by the run's split or by that of `samples`."""
        listed = read_parquet(self.samples_entry.folder / "listed.parquet")
        return build_city(
            self.name, self.samples() if samples is None else samples, listed, self._vectors(), categories
        )

    def _vectors(self) -> PlaceVectors:
        if self.vectors_entry is None:
            return PlaceVectors.none()
        folder = self.vectors_entry.folder
        tensors, ids = load_tensors(folder / "vectors.safetensors"), read_parquet(folder / "ids.parquet")["poi_id"]
        return PlaceVectors(ids.combine_chunks(), tensors["values"], int(tensors["slice_end"]))


@dataclass(frozen=True)
class CityStage(Stage):
    city: PreparedCity

    @property
    def title(self) -> str:
        return f"{self.kind}: {self.city.name}"


@dataclass(frozen=True)
class MakeSamples(Stage):
    kind = "samples"

    city: str
    events: CachedFile
    listed_places: CachedFile
    config: SampleConfig
    cut_us: int | None
    is_base: bool
    end_us: int | None = None  # later events are left out

    @property
    def title(self) -> str:
        return f"samples: {self.city}"

    def build(self, folder: Path) -> None:
        events = self.events.read()
        if self.end_us is not None:
            events = events.filter(pc.less(events["time_us"], self.end_us))
        samples = mark_samples(events, self.config, self.cut_us, is_base=self.is_base)
        places, training = self.listed_places.read(), training_rows(samples)
        facts = SampleFacts(
            events=len(samples),
            training_events=len(training),
            has_test=bool(pc.any(samples["is_test"]).as_py()),
            categories=categories_of(place_table(training, places)),
        )
        pq.write_table(samples.combine_chunks(), folder / "samples.parquet")
        pq.write_table(places, folder / "listed.parquet")
        (folder / "facts.json").write_text(facts.model_dump_json(), encoding="utf-8")


@dataclass(frozen=True)
class TrainPlaceVectors(Stage):
    kind = "vectors"

    city: PreparedCity
    training: PlaceVectorTraining
    width: int
    split: str

    @property
    def title(self) -> str:
        return f"place vectors: {self.city.name}"

    def build(self, folder: Path) -> None:
        vectors = self.training.train(self.city.name, self.city.samples(), self.width, self.split)
        pq.write_table(pa.table({"poi_id": vectors.ids}), folder / "ids.parquet")
        tensors = {"values": vectors.values, "slice_end": torch.tensor(vectors.slice_end)}
        save_tensors(tensors, folder / "vectors.safetensors")
