"""The stages of the training flow, and what each records in MLflow."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from prefect import Task

from chaml.tasks import city_tasks
from chaml.tasks.home import Home
from chaml.tasks.per_city import CityRunner
from chaml.tasks.run_log import log_progress
from chaml.tasks.stage import cached_stage
from chaml.tasks.tracking import TrackedRun
from chaml_core.evaluation.summary import figures_of, flat_metrics
from chaml_core.pipeline import finishing, learning, preparing
from chaml_core.pipeline.config import TrainConfig
from chaml_core.pipeline.learning import Start
from chaml_core.pipeline.preparing import Intake, PreparedCity
from chaml_core.storage.cache import Cache, Entry


@dataclass(frozen=True)
class Job:
    home: Home
    config: TrainConfig
    run: TrackedRun
    cities: CityRunner
    _children: dict[str, TrackedRun] = field(default_factory=dict)

    @property
    def cache(self) -> Cache:
        return Cache(self.home.cache)

    def child(self, city: str) -> TrackedRun:
        if city not in self._children:
            self._children[city] = self.run.child(city)
        return self._children[city]

    def each(self, task: Task[..., Entry], cities: Mapping[str, Mapping[str, Any]], **shared: Any) -> dict[str, Entry]:
        return self.cities.each(task, cities, cache=self.cache, config=self.config, **shared)


def _by_name(cities: Sequence[PreparedCity]) -> dict[str, dict[str, PreparedCity]]:
    """The largest first, so that the workers end together."""
    return {city.name: {"city": city} for city in sorted(cities, key=lambda city: -city.facts.events)}


@cached_stage(name="read-events", task_run_name="read events")
def read_events(home: Home, events: Sequence[str], config: TrainConfig) -> Entry:
    return preparing.read_cities(Cache(home.cache), events, config)


def prepare(job: Job, read: Entry, intake: Intake) -> list[PreparedCity]:
    """Each used city's samples and place vectors, in the order of their names."""
    plans = {plan.name: plan for plan in intake.plan.cities if plan.role != "unused"}
    samples = job.each(city_tasks.samples, {name: {"name": name} for name in plans}, read=read)
    vectors = job.each(city_tasks.place_vectors, {name: {"name": name, "samples": samples[name]} for name in plans})
    for name in sorted(plans):
        job.child(name).params(plans[name].model_dump(include={"role", "events", "users", "places", "samples"}))
    return [PreparedCity(name, plans[name].role, samples[name], vectors[name]) for name in sorted(plans)]


def teach(job: Job, base: Sequence[PreparedCity]) -> dict[str, float]:
    """Each city's best teacher score."""
    taught, scores = job.each(city_tasks.teacher, _by_name(base)), {}
    for city in base:
        curve = learning.teacher_curve(taught[city.name])
        scores[city.name] = max(curve.values())
        figures = {f"teacher/{job.config.teachers.metric}": curve, "teacher/difficulty": {0: -scores[city.name]}}
        job.child(city.name).curves(figures)
    return scores


@cached_stage(name="meta-training", task_run_name="meta-training")
def meta_training(job: Job, cities: Sequence[PreparedCity], scores: Mapping[str, float]) -> Entry:
    log = partial(log_progress, job.run, total_steps=job.config.steps)
    entry = learning.starting_weights(job.cache, cities, scores, job.config, log)
    record = Start(entry).record
    if record.steps:
        log(record)
        job.run.metrics({"meta/best_step": record.best_step})
    return entry


def adapt_and_test(job: Job, targets: Sequence[PreparedCity], start: Start) -> list[Entry]:
    tested = job.each(city_tasks.adapt_and_test, _by_name(targets), start=start)
    for name, entry in tested.items():
        if entry.files:
            job.child(name).metrics(flat_metrics(figures_of(finishing.ranks_in(entry).requests)))
    return [tested[city.name] for city in targets]


def refit(job: Job, cities: Sequence[PreparedCity], start: Start) -> list[Entry]:
    refitted = job.each(city_tasks.refit, _by_name(cities), start=start)
    return [refitted[city.name] for city in cities]


@cached_stage(name="save-model", task_run_name="save model")
def save_model(job: Job, refits: Sequence[Entry], start: Start) -> Entry:
    return finishing.saved_model(job.cache, refits, start, job.config)
