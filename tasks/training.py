"""The tasks of the training flow. They run one after another, so each has all the cores."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from chaml.tasks.home import Home
from chaml.tasks.run_log import log_progress
from chaml.tasks.stage import cached_stage
from chaml.tasks.tracking import TrackedRun
from chaml_core.cache import Cache, Entry
from chaml_core.config import TrainConfig
from chaml_core.evaluation.summary import figures_of, flat_metrics
from chaml_core.stages import finishing, learning, preparing
from chaml_core.stages.learning import Start
from chaml_core.stages.preparing import PreparedCity


@dataclass(frozen=True)
class Job:
    home: Home
    config: TrainConfig
    run: TrackedRun

    @property
    def cache(self) -> Cache:
        return Cache(self.home.cache)


@cached_stage(name="read-events", task_run_name="read events")
def read_events(home: Home, events: Sequence[str], config: TrainConfig) -> Entry:
    return preparing.read_cities(Cache(home.cache), events, config)


@cached_stage(name="samples", task_run_name="samples: {name}")
def samples(job: Job, read: Entry, name: str) -> Entry:
    return preparing.city_samples(job.cache, read, name, job.config)


@cached_stage(name="place-vectors", task_run_name="place vectors: {name}")
def place_vectors(job: Job, sampled: Entry, name: str) -> Entry:
    return preparing.city_vectors(job.cache, sampled, name, job.config)


@cached_stage(name="teacher", task_run_name="teacher: {city.name}")
def teacher(job: Job, city: PreparedCity) -> Entry:
    entry = learning.teacher(job.cache, city, job.config)
    curve, child = learning.teacher_curve(entry), job.run.child(city.name)
    child.curves({f"teacher/{job.config.teachers.metric}": curve, "teacher/difficulty": {0: -max(curve.values())}})
    return entry


@cached_stage(name="meta-training", task_run_name="meta-training")
def meta_training(job: Job, cities: Sequence[PreparedCity], scores: Mapping[str, float]) -> Entry:
    log = partial(log_progress, job.run, total_steps=job.config.steps)
    entry = learning.starting_weights(job.cache, cities, scores, job.config, log)
    record = Start(entry).record
    if record.steps:
        log(record)
        job.run.metrics({"meta/best_step": record.best_step})
    return entry


@cached_stage(name="test", task_run_name="test: {city.name}")
def adapt_and_test(job: Job, city: PreparedCity, start: Start) -> Entry:
    entry = finishing.city_test(job.cache, city, start, job.config)
    if entry.files:
        job.run.child(city.name).metrics(flat_metrics(figures_of(finishing.ranks_in(entry).requests)))
    return entry


@cached_stage(name="refit", task_run_name="refit: {city.name}")
def refit(job: Job, city: PreparedCity, start: Start) -> Entry:
    return finishing.city_refit(job.cache, city, start, job.config)


@cached_stage(name="save-model", task_run_name="save model")
def save_model(job: Job, refits: Sequence[Entry], start: Start) -> Entry:
    return finishing.saved_model(job.cache, refits, start, job.config)
