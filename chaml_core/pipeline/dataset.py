"""The events of a training run, with the cut in time and each city's role."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from chaml_core.data.config import RolesConfig, SampleConfig
from chaml_core.data.forgotten import NOBODY, ForgottenUsers
from chaml_core.data.plan import Plan, plan_cities
from chaml_core.ingest.signals import missing_signals
from chaml_core.ingest.sources import Source
from chaml_core.pipeline.config import TrainConfig
from chaml_core.pipeline.event_tables import EventTables, read_event_tables
from chaml_core.pipeline.stage import Runner, Stage
from chaml_core.runtime.errors import ChamlError
from chaml_core.runtime.hardware import require_device
from chaml_core.storage.digests import digest_of
from chaml_core.transfer.registry import FROM_PRESET


@dataclass(frozen=True)
class Dataset:
    tables: EventTables
    plan: Plan

    @property
    def digest(self) -> str:
        """Of the rows and the roles, whatever the files' names, formats and order."""
        return digest_of(self.tables, self.plan.model_dump())

    def suited(self, config: TrainConfig) -> TrainConfig:
        """With no base city to learn from, each city trains on its own events."""
        if self.plan.named("base") or not config.parts.pretraining.uses_base_cities:
            return config
        return config.model_copy(update={"transfer": "none", "pretraining": FROM_PRESET, "adaptation": FROM_PRESET})

    def notes(self) -> list[str]:
        return [*self.tables.index.report.notes(), *self.plan.notes()]


@dataclass(frozen=True)
class PlanCities(Stage):
    kind = "plan"
    title = "plan cities"

    tables: EventTables
    roles: RolesConfig
    samples: SampleConfig
    earlier: Plan | None

    def build(self, folder: Path) -> None:
        with self.tables.connected() as connection:
            plan = plan_cities(connection, self.roles, self.samples, self.earlier)
        (folder / "plan.json").write_text(plan.model_dump_json(), encoding="utf-8")


def read_dataset(
    runner: Runner,
    events: Sequence[Source],
    config: TrainConfig,
    forgotten: ForgottenUsers = NOBODY,
    earlier: Plan | None = None,
) -> Dataset:
    """Also refuses, before anything is trained, a device or roles that the config cannot work with.

    `earlier` is the plan of the last run, whose roles and cut are kept as far as they still fit.
    """
    require_device(config.device)
    tables = read_event_tables(runner, events, config.reading, forgotten, config.signals)
    if missing := missing_signals(tables.index.report.files, config.signals.columns):
        raise ChamlError(missing[0])
    planned = PlanCities(tables, config.roles, config.samples, earlier).run(runner.cache)
    plan = Plan.model_validate_json((planned.folder / "plan.json").read_bytes())

    if plan.problem and not plan.named("target"):
        raise ChamlError(plan.problem)
    dataset = Dataset(tables, plan)
    if dataset.suited(config).parts.pretraining.uses_base_cities and plan.cut_us is None and not plan.named("valid"):
        raise ChamlError("samples.split=user holds nothing out of base cities, so it needs a validation city: --valid.")
    return dataset
