"""The tasks of the training flow. They run one after another, so each has all the cores."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import cast

from prefect import task
from prefect.cache_policies import NO_CACHE
from prefect.states import Completed

from chaml.tasks.home import Home
from chaml.tasks.run_log import log_progress
from chaml.tasks.tracking import TrackedRun
from chaml_core.cache import Cache, Entry
from chaml_core.config import TrainConfig
from chaml_core.evaluation.summary import figures_of, flat_metrics
from chaml_core.stages import finishing, learning, preparing
from chaml_core.stages.learning import Start
from chaml_core.stages.preparing import PreparedCity

# Prefect's own cache knows a file by its name and cannot see a damaged output, so `chaml_core.cache` does the caching.
stage = partial(task, cache_policy=NO_CACHE, persist_result=False)


@dataclass(frozen=True)
class Job:
    home: Home
    config: TrainConfig
    run: TrackedRun

    @property
    def cache(self) -> Cache:
        return Cache(self.home.cache)


def _shown(entry: Entry) -> Entry:
    """Prefect takes a returned state as the task's own, and hands its data to the caller."""
    return cast(Entry, Completed(name="Cached", data=entry)) if entry.reused else entry


@stage(name="read-events", task_run_name="read events")
def read_events(home: Home, events: Sequence[str], config: TrainConfig) -> Entry:
    return _shown(preparing.read_cities(Cache(home.cache), events, config))


@stage(name="samples", task_run_name="samples: {name}")
def samples(job: Job, read: Entry, name: str) -> Entry:
    return _shown(preparing.city_samples(job.cache, read, name, job.config))


@stage(name="place-vectors", task_run_name="place vectors: {name}")
def place_vectors(job: Job, sampled: Entry, name: str) -> Entry:
    return _shown(preparing.city_vectors(job.cache, sampled, name, job.config))


@stage(name="teacher", task_run_name="teacher: {city.name}")
def teacher(job: Job, city: PreparedCity) -> Entry:
    entry = learning.teacher(job.cache, city, job.config)
    curve, child = learning.teacher_curve(entry), job.run.child(city.name)
    child.curves({f"teacher/{job.config.teachers.metric}": curve, "teacher/difficulty": {0: -max(curve.values())}})
    return _shown(entry)


@stage(name="meta-training", task_run_name="meta-training")
def meta_training(job: Job, cities: Sequence[PreparedCity], scores: Mapping[str, float]) -> Entry:
    log = partial(log_progress, job.run, total_steps=job.config.steps)
    entry = learning.starting_weights(job.cache, cities, scores, job.config, log)
    record = Start(entry).record
    if record.steps:
        log(record)
        job.run.metrics({"meta/best_step": record.best_step})
    return _shown(entry)


@stage(name="test", task_run_name="test: {city.name}")
def adapt_and_test(job: Job, city: PreparedCity, start: Start) -> Entry:
    entry = finishing.city_test(job.cache, city, start, job.config)
    if entry.files:
        job.run.child(city.name).metrics(flat_metrics(figures_of(finishing.ranks_in(entry).requests)))
    return _shown(entry)


@stage(name="refit", task_run_name="refit: {city.name}")
def refit(job: Job, city: PreparedCity, start: Start) -> Entry:
    return _shown(finishing.city_refit(job.cache, city, start, job.config))


@stage(name="save-model", task_run_name="save model")
def save_model(job: Job, refits: Sequence[Entry], start: Start) -> Entry:
    return _shown(finishing.saved_model(job.cache, refits, start, job.config))
