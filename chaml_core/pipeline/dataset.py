"""The events of a training run, with the cut in time and each city's role."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import pyarrow.compute as pc

from chaml_core.data.config import Role, RolesConfig, SampleConfig
from chaml_core.data.forgotten import NOBODY, ForgottenUsers
from chaml_core.data.plan import Plan, plan_cities
from chaml_core.data.profile import MIN_CITY_USERS
from chaml_core.ingest.signals import missing_signals
from chaml_core.ingest.sources import Source
from chaml_core.pipeline.config import TrainConfig
from chaml_core.pipeline.event_tables import EventTables, read_parquet
from chaml_core.pipeline.served_cities import NONE_DROPPED, DroppedCities, can_be_learnt, read_served_cities
from chaml_core.pipeline.stage import Runner, Stage
from chaml_core.pipeline.starting_weights import why_random
from chaml_core.runtime.errors import ChamlError
from chaml_core.runtime.hardware import require_device
from chaml_core.serving.saved_model import SavedModel
from chaml_core.storage.digests import digest_of
from chaml_core.transfer.registry import FROM_PRESET

ROLES: tuple[Role, ...] = ("base", "valid", "target")


@dataclass(frozen=True)
class Dataset:
    tables: EventTables
    plan: Plan
    forgotten_users: int = 0  # how many the home has forgotten in all
    dropped_cities: Sequence[str] = ()
    small_cities: Sequence[str] = ()  # too small for a role, and served with the starting weights

    @property
    def digest(self) -> str:
        """Of the rows and the roles, whatever the files' names, formats and order."""
        return digest_of(self.tables, self.plan.model_dump())

    def effective_config(self, config: TrainConfig) -> TrainConfig:
        """Return `config`, or with no base city to learn from, one under which each city adapts to its own events."""
        if self.plan.named("base") or not config.parts.pretraining.uses_base_cities:
            return config
        transfer = "none" if why_random(config) else "pretrained"
        return config.model_copy(update={"transfer": transfer, "pretraining": FROM_PRESET, "adaptation": FROM_PRESET})

    def digest_of_users(self, cities: Iterable[str], before_us: int) -> str:
        """Return one digest of the set of users who have an event in `cities` before that time."""
        digests = {}
        for city in cities:
            events = read_parquet(self.tables.events(city).path, ["user_id", "time_us"])
            users = events["user_id"].filter(pc.less(events["time_us"], before_us)).unique()
            digests[city] = digest_of(sorted(users.to_pylist()))
        return digest_of(digests)

    def notes(self) -> list[str]:
        dropped = [f"Left out, as they were dropped: {', '.join(self.dropped_cities)}"] if self.dropped_cities else []
        return [*self.tables.index.report.notes(), *dropped, *self.plan.notes(self.small_cities)]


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
    champion: SavedModel | None = None,
    dropped: DroppedCities = NONE_DROPPED,
) -> Dataset:
    """Read the events and plan the cities. Refuses a device or roles that the config cannot work with.

    `earlier` is the plan of the last run, whose roles and cut are kept as far as they still fit. Cities keep the names
    that they have in the `champion`. The `dropped` ones are left out, even if the config gives them a role.
    """
    require_device(config.device)
    if not events and not config.reading.place_tables:
        raise ChamlError("There is nothing to train on. Give events, a place table (--places FILE), or both.")
    tables = read_served_cities(runner, events, config.reading, forgotten, config.signals, champion, dropped)
    if missing := missing_signals(tables.index.report.files, config.signals.columns):
        raise ChamlError(str(missing[0]))
    named = {str(role): [city for city in getattr(config.roles, role) if city not in dropped] for role in ROLES}
    planned = PlanCities(tables, config.roles.model_copy(update=named), config.samples, earlier).run(runner.cache)
    plan = Plan.model_validate_json((planned.folder / "plan.json").read_bytes())

    # Random weights would rank a city that they are not trained on poorly, so they serve only the champion's.
    has_learnt = not why_random(config) or (plan.named("base") and config.parts.pretraining.uses_base_cities)
    wanted = tables.cities if has_learnt else champion.manifest.cities if champion else []
    without_role = sorted(set(wanted) - set(plan.named(*ROLES)))
    small = [city for city in without_role if can_be_learnt(tables, city, config.roles.min_users)]
    if plan.problem and not plan.named("target") and (plan.named(*ROLES) or not (small and has_learnt)):
        needs = f"A city needs a place table (--places FILE), or {MIN_CITY_USERS} users."
        remedy = (
            "" if plan.named(*ROLES) else needs if has_learnt else f"Random weights need more: {why_random(config)}."
        )
        raise ChamlError(f"{plan.problem} {remedy}".rstrip())
    dataset = Dataset(tables, plan, len(forgotten.digests), sorted(dropped), small)
    uses_base_cities = dataset.effective_config(config).parts.pretraining.uses_base_cities
    if uses_base_cities and plan.cut_us is None and not plan.named("valid"):
        raise ChamlError("samples.split=user holds nothing out of base cities, so it needs a validation city: --valid.")
    return dataset
