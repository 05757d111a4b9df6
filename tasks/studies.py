"""The tasks of a study. A run is one task and one nested MLflow run."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from chaml.tasks.home import Home
from chaml.tasks.run_log import log_config, log_curriculum, log_progress, validation_curves
from chaml.tasks.stage import cached_stage, stage
from chaml.tasks.tracking import TrackedRun, tracked_run
from chaml_core.evaluation.ranks import MODEL, PROTOCOLS
from chaml_core.evaluation.summary import figures_of, flat_metrics
from chaml_core.pipeline.config import TrainConfig
from chaml_core.ranking.metrics import mean_metrics
from chaml_core.storage.cache import Cache, Entry, digest_of
from chaml_core.storage.files import atomic_file
from chaml_core.studies.cities import TARGET, VALID, StudyCities, study_cities
from chaml_core.studies.design import Design
from chaml_core.studies.runs import Run, describe_failure, study_run
from chaml_core.studies.search import Score, ShouldStop, score_trial
from chaml_core.transfer.config import TRANSFERS

KEPT = "valid/kept"  # the kept checkpoint on all validation requests; `valid/full` is the curve, on a sample


class StudyJob:
    """Not a dataclass, because Prefect would search every row's config for futures at every task."""

    def __init__(self, home: Home, design: Design, cities: StudyCities, parent: TrackedRun) -> None:
        self.home, self.design, self.cities, self.parent = home, design, cities, parent
        self.cache = Cache(home.cache)

    @contextmanager
    def child(self, name: str, row: str, config: TrainConfig) -> Iterator[TrackedRun | None]:
        """The nested run, or None if an earlier attempt at the study logged all of it."""
        key = digest_of(self.parent.id, row, config)
        with tracked_run(self.home, config.gate.model_name, key, name, self.parent) as run:
            if run.run.info.status == "FINISHED":
                yield None
                return
            if "error" in run.run.data.tags:
                run.client.delete_tag(run.id, "error")
            log_config(run, config, study=self.design.name, row=row, data_digest=self.cities.data_digest)
            try:
                yield run
            except Exception as error:
                run.tag("error", describe_failure(error)[:5000])
                raise


@stage(name="study-cities", task_run_name="read events and make samples")
def read_cities(home: Home, events: Sequence[str], design: Design) -> StudyCities:
    return study_cities(Cache(home.cache), events, design)


@cached_stage(name="study-run", task_run_name="{position}: {row}, seed {config.seed}")
def run_row(job: StudyJob, row: str, config: TrainConfig, position: str) -> Entry:
    with job.child(f"{row}, seed {config.seed}", row, config) as child:
        entry = study_run(job.cache, job.cities, config)
        if child:
            _log_run(child, Run.of(entry), config)
    return entry


def _log_run(child: TrackedRun, run: Run, config: TrainConfig) -> None:
    facts, valid = run.facts, run.part(VALID)
    metrics = flat_metrics(figures_of(run.part(TARGET)))
    for protocol in PROTOCOLS if len(valid) else []:
        means = mean_metrics(valid[f"{MODEL}/{protocol}"].to_numpy())
        metrics |= {f"{KEPT}/{protocol}/{name}": value for name, value in means.items()}
    seconds = facts.seconds | {"total": facts.total_seconds}
    metrics |= {f"seconds/{name}": value for name, value in seconds.items() if value is not None}
    if facts.record.steps:
        log_progress(child, facts.record, config.steps)
        metrics["meta/best_step"] = facts.record.best_step
    if TRANSFERS[config.transfer].curriculum:
        log_curriculum(child, facts.record.cities, facts.teacher_scores)
    child.metrics(metrics)
    child.tag("candidate_digest", facts.candidate_digest)


@cached_stage(name="study-trial", task_run_name="trial {number}")
def run_trial(job: StudyJob, number: int, config: TrainConfig, should_stop: ShouldStop) -> Entry:
    with job.child(f"trial {number}", f"trial {number}", config) as child:
        entry = score_trial(job.cache, job.cities, job.design, number, config, should_stop)
        if child:
            score = Score.of(entry)
            child.curves(validation_curves(score.validations))
            child.tag("trial", "pruned" if score.value is None else "complete")
            if score.value is not None:
                child.metrics({f"{KEPT}/full/ndcg_at_10": score.value})
    return entry


@stage(name="study-files", task_run_name="report")
def publish(job: StudyJob, files: Mapping[str, str], folder: Path) -> None:
    for name, text in files.items():
        with atomic_file(folder / name) as draft:
            draft.write_text(text, encoding="utf-8")
        job.parent.text(name, text)
