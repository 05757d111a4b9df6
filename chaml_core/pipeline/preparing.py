"""From the user's files to each city's samples and place vectors."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import torch
from pydantic import BaseModel

from chaml_core.data.catalogue import Catalogue, PlaceVectors, build_city, categories_of, place_table, training_rows
from chaml_core.data.city import City
from chaml_core.data.config import Role
from chaml_core.data.plan import Plan, plan_cities
from chaml_core.data.samples import city_histories, listed_places, mark_samples
from chaml_core.ingest.events import read_events
from chaml_core.ingest.report import ReadReport
from chaml_core.ingest.sources import source_files
from chaml_core.models.registry import make_recommender
from chaml_core.pipeline.config import TrainConfig
from chaml_core.runtime.errors import ChamlError
from chaml_core.runtime.hardware import require_device
from chaml_core.storage.cache import Cache, Entry, digest_of
from chaml_core.storage.files import file_digest
from chaml_core.storage.tensor_files import load_tensors, save_tensors
from chaml_core.transfer.config import TRANSFERS
from chaml_core.transfer.place_vectors import pretrain_vectors


def read_parquet(path: Path) -> pa.Table:
    """One file as it is. `read_table` would take a folder named `a=b` for a partition."""
    return pq.ParquetFile(path).read()


class Intake(BaseModel):
    """What was read. `folders` maps each used city to the folder of its events and listed places."""

    report: ReadReport
    plan: Plan
    file_digests: dict[str, str]
    folders: dict[str, str]

    @classmethod
    def of(cls, entry: Entry) -> "Intake":
        return cls.model_validate_json((entry.folder / "intake.json").read_bytes())

    def notes(self) -> list[str]:
        return [*self.report.notes(), *self.plan.notes()]


def read_cities(cache: Cache, events: Sequence[str], config: TrainConfig) -> Entry:
    require_device(config.device)
    reading = config.reading
    paths = source_files([*events, *reading.place_tables])
    digests = {str(path): file_digest(path) for path in paths if str(path) != reading.rejects}

    def build(folder: Path) -> None:
        with read_events(events, reading) as log:
            plan = plan_cities(log.connection, config.roles, config.samples)
            folders = {name: str(number) for number, name in enumerate(plan.named("base", "valid", "target"))}
            for name, histories in city_histories(log.connection):
                if name in folders:
                    (folder / folders[name]).mkdir()
                    pq.write_table(histories, folder / folders[name] / "events.parquet")
                    pq.write_table(listed_places(log.connection, name), folder / folders[name] / "listed.parquet")
            intake = Intake(report=log.report, plan=plan, file_digests=digests, folders=folders)
        if any(file_digest(Path(path)) != digest for path, digest in digests.items()):
            raise ChamlError("An input file changed while it was being read. Run again once it is complete.")
        (folder / "intake.json").write_text(intake.model_dump_json(), encoding="utf-8")

    entry = cache.entry("events", build, digests, reading, config.roles, config.samples)
    if entry.reused and reading.rejects:
        with read_events(events, reading):  # writes the rejects, which are outside the cache
            pass
    _check_roles(Intake.of(entry).plan, config)
    return entry


def _check_roles(plan: Plan, config: TrainConfig) -> None:
    uses_base = TRANSFERS[config.transfer].uses_base
    if plan.problem and (uses_base or not plan.named("target")):
        raise ChamlError(plan.problem)
    if uses_base and plan.cut_us is None and not plan.named("valid"):
        raise ChamlError("samples.split=user holds nothing out of base cities, so it needs a validation city: --valid.")


def role_of(plan: Plan, name: str) -> Role:
    return next(city.role for city in plan.cities if city.name == name)


class SampleFacts(BaseModel):
    """What other stages ask of every city, so that they need not load its events."""

    events: int
    training_events: int
    has_test: bool
    categories: list[str]


def city_samples(cache: Cache, read: Entry, name: str, config: TrainConfig) -> Entry:
    intake = Intake.of(read)
    events, listed = (f"{intake.folders[name]}/{part}.parquet" for part in ("events", "listed"))
    cut_us = intake.plan.cut_us
    is_base = cut_us is None and role_of(intake.plan, name) == "base"  # only the paper's split asks

    def build(folder: Path) -> None:
        samples = mark_samples(read_parquet(read.folder / events), config.samples, cut_us, is_base=is_base)
        pq.write_table(samples.combine_chunks(), folder / "samples.parquet")
        places = read_parquet(read.folder / listed)
        pq.write_table(places, folder / "listed.parquet")
        training = training_rows(samples)
        categories = categories_of(place_table(training, places))
        facts = SampleFacts(
            events=len(samples),
            training_events=len(training),
            has_test=bool(pc.any(samples["is_test"]).as_py()),
            categories=categories,
        )
        (folder / "facts.json").write_text(facts.model_dump_json(), encoding="utf-8")

    return cache.entry("samples", build, read.files[events], read.files[listed], config.samples, cut_us, is_base)


def city_vectors(cache: Cache, samples: Entry, name: str, config: TrainConfig) -> Entry:
    width = make_recommender(config, 0).vector_width

    def build(folder: Path) -> None:
        vectors = PlaceVectors.none()
        if width:
            vectors = pretrain_vectors(name, read_parquet(samples.folder / "samples.parquet"), width, config)
        pq.write_table(pa.table({"poi_id": vectors.ids}), folder / "ids.parquet")
        save_tensors(
            {"values": vectors.values, "slice_end": torch.tensor(vectors.slice_end)}, folder / "vectors.safetensors"
        )

    return cache.entry(
        "vectors",
        build,
        samples.digest,
        name,
        width and (width, config.vectors, config.steps, config.seed, config.device),
    )


@dataclass(frozen=True)
class PreparedCity:
    """A reference to one city's cached tables. Tensors never cross from task to task."""

    name: str
    role: Role
    samples_entry: Entry
    vectors_entry: Entry

    @property
    def digest(self) -> str:
        return digest_of(self.name, self.samples_entry.digest, self.vectors_entry.digest)

    def samples(self) -> pa.Table:
        return read_parquet(self.samples_entry.folder / "samples.parquet")

    @cached_property
    def facts(self) -> SampleFacts:
        return SampleFacts.model_validate_json((self.samples_entry.folder / "facts.json").read_bytes())

    def categories(self) -> list[str]:
        return self.facts.categories

    def build(self, categories: Sequence[str], samples: pa.Table | None = None) -> tuple[City, Catalogue]:
        """The city's training part: by the run's split, or by that of `samples`."""
        folder = self.vectors_entry.folder
        tensors, ids = load_tensors(folder / "vectors.safetensors"), read_parquet(folder / "ids.parquet")["poi_id"]
        vectors = PlaceVectors(ids.combine_chunks(), tensors["values"], int(tensors["slice_end"]))
        return build_city(
            self.name, self.samples() if samples is None else samples, self._listed(), vectors, categories
        )

    def _listed(self) -> pa.Table:
        return read_parquet(self.samples_entry.folder / "listed.parquet")
