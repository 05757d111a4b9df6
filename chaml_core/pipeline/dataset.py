"""The first stage: the user's files become each city's events, and each city gets a role."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from uuid import uuid4

import pyarrow.parquet as pq
from pydantic import BaseModel

from chaml_core.data.config import RolesConfig, SampleConfig
from chaml_core.data.plan import Plan, plan_cities
from chaml_core.data.samples import city_histories, listed_places
from chaml_core.ingest.config import ReadConfig
from chaml_core.ingest.events import read_events
from chaml_core.ingest.forgotten import NOBODY, ForgottenUsers
from chaml_core.ingest.report import ReadReport
from chaml_core.ingest.sources import Source, source_files
from chaml_core.pipeline.config import TrainConfig
from chaml_core.pipeline.stage import Runner, Stage
from chaml_core.runtime.errors import ChamlError
from chaml_core.runtime.hardware import require_device
from chaml_core.storage.cache import Cache, Entry
from chaml_core.storage.digests import digest_of
from chaml_core.storage.files import file_digest


class DatasetManifest(BaseModel):
    """What was read. `folders` maps each used city to the folder of its events and listed places."""

    report: ReadReport
    plan: Plan
    file_digests: dict[str, str]
    folders: dict[str, str]

    def notes(self) -> list[str]:
        return [*self.report.notes(), *self.plan.notes()]


@dataclass(frozen=True)
class CachedFile:
    path: Path
    cache_key: str  # its digest


@dataclass(frozen=True)
class Dataset:
    entry: Entry

    @cached_property
    def manifest(self) -> DatasetManifest:
        return DatasetManifest.model_validate_json((self.entry.folder / "dataset.json").read_bytes())

    @property
    def digest(self) -> str:
        """Of the rows and the roles, whatever the files' names, formats and order."""
        tables = [digest for name, digest in self.entry.files.items() if name.endswith(".parquet")]
        return digest_of(tables, self.manifest.plan.model_dump())

    def file(self, city: str, table: str) -> CachedFile:
        name = f"{self.manifest.folders[city]}/{table}.parquet"
        return CachedFile(self.entry.folder / name, self.entry.files[name])


@dataclass(frozen=True)
class ReadEvents(Stage):
    kind = "events"
    title = "read events"

    events: Sequence[Source] = field(compare=False)
    file_digests: dict[str, str]
    frames: str | None  # a DataFrame has no digest, so one is read afresh each time
    reading: ReadConfig
    roles: RolesConfig
    samples: SampleConfig

    def build(self, folder: Path) -> None:
        with read_events(self.events, self.reading) as log:
            plan = plan_cities(log.connection, self.roles, self.samples)
            folders = {name: str(number) for number, name in enumerate(plan.named("base", "valid", "target"))}
            for name, histories in city_histories(log.connection):
                if name in folders:
                    (folder / folders[name]).mkdir()
                    pq.write_table(histories, folder / folders[name] / "events.parquet")
                    pq.write_table(listed_places(log.connection, name), folder / folders[name] / "listed.parquet")
            manifest = DatasetManifest(report=log.report, plan=plan, file_digests=self.file_digests, folders=folders)
        if any(file_digest(Path(path)) != digest for path, digest in self.file_digests.items()):
            raise ChamlError("An input file changed while it was being read. Run again once it is complete.")
        (folder / "dataset.json").write_text(manifest.model_dump_json(), encoding="utf-8")

    def run(self, cache: Cache) -> Entry:
        entry = super().run(cache)
        if entry.reused and self.reading.rejects:
            with read_events(self.events, self.reading):  # writes the rejects, which are outside the cache
                pass
        return entry


def read_dataset(runner: Runner, events: Sequence[Source], config: TrainConfig, forgotten: ForgottenUsers = NOBODY) -> Dataset:
    """Also refuses, before anything is trained, a device or roles that the config cannot work with."""
    require_device(config.device)
    reading, sources = config.reading, [*events, *config.reading.place_tables]
    digests = {str(path): file_digest(path) for path in source_files(sources) if str(path) != reading.rejects}
    frames = None if all(isinstance(source, str | Path) for source in sources) else uuid4().hex
    dataset = Dataset(runner.run(ReadEvents(events, digests, frames, reading, config.roles, config.samples)))

    plan, uses_base_cities = dataset.manifest.plan, config.parts.pretraining.uses_base_cities
    if plan.problem and (uses_base_cities or not plan.named("target")):
        raise ChamlError(plan.problem)
    if uses_base_cities and plan.cut_us is None and not plan.named("valid"):
        raise ChamlError("samples.split=user holds nothing out of base cities, so it needs a validation city: --valid.")
    return dataset
