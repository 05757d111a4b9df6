"""The tasks of a study. A run is one task and one nested MLflow run."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from chaml.tasks.home.folder import Home
from chaml.tasks.orchestration.task import cached_task, uncached_task
from chaml.tasks.tracking.run_log import log_config, log_curriculum, log_training, validation_curves
from chaml.tasks.tracking.runs import TrackedRun, metric_name, tracked_run
from chaml_core.evaluation.ranks import MODEL, PROTOCOLS
from chaml_core.evaluation.study_results import HEADLINE, TARGET, VALID, Results
from chaml_core.evaluation.summary import figures_of, flat_metrics
from chaml_core.evaluation.traffic import KNOWN, Traffic, flat_traffic
from chaml_core.pipeline.config import TrainConfig
from chaml_core.pipeline.stage import Runner
from chaml_core.ranking.metrics import mean_metrics
from chaml_core.storage.cache import Cache, Entry
from chaml_core.storage.digests import digest_of
from chaml_core.storage.files import write_text
from chaml_core.studies.design import Design
from chaml_core.studies.runs import Run, StudyData, describe_failure, read_study_data
from chaml_core.studies.search import Score, ShouldStop, score_trial

KEPT = "valid/kept"  # the kept checkpoint on all validation requests; `valid/full` is the curve, on a sample


class StudyJob:
    """Not a dataclass, because Prefect would search every row's config for futures at every task."""

    def __init__(self, home: Home, design: Design, data: StudyData, parent: TrackedRun) -> None:
        self.home, self.design, self.data, self.parent = home, design, data, parent
        self.runner = Runner(Cache(home.cache))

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
            log_config(run, config.as_json(), study=self.design.name, row=row, data_digest=self.data.dataset.digest)
            try:
                yield run
            except Exception as error:
                run.tag("error", describe_failure(error)[:5000])
                raise


@uncached_task(name="study-cities", task_run_name="read events and make samples")
def read_data(home: Home, events: Sequence[str], design: Design) -> StudyData:
    return read_study_data(Runner(Cache(home.cache)), events, design, home.forgotten())


@cached_task(name="study-run", task_run_name="{position}: {row}, seed {config.seed}")
def run_row(job: StudyJob, row: str, config: TrainConfig, position: str, finish: Callable[[], Run]) -> Run:
    with job.child(f"{row}, seed {config.seed}", row, config) as child:
        run = finish()
        if child:
            _log_run(child, run, config)
    return run


def _log_run(child: TrackedRun, run: Run, config: TrainConfig) -> None:
    valid = run.part(VALID)
    metrics = flat_metrics(figures_of(run.part(TARGET)))
    traffic = {kind: Traffic.of(ranks, {}) for kind, ranks in run.traffic[TARGET].items() if kind != KNOWN}
    metrics |= flat_traffic("test", traffic)
    for protocol in PROTOCOLS if len(valid) else []:
        means = mean_metrics(valid[f"{MODEL}/{protocol}"].to_numpy())
        metrics |= {f"{KEPT}/{protocol}/{name}": value for name, value in means.items()}
    seconds = run.seconds | {"total": sum(run.seconds.values())}
    metrics |= {f"seconds/{name}": value for name, value in seconds.items()}
    if run.history.steps:
        log_training(child, run.history, config.steps)
    if config.parts.curriculum:
        log_curriculum(child, run.history.cities, run.teacher_scores, run.order_stability)
    child.metrics(metrics)
    child.tag("candidate_digest", run.candidate_digest)


def log_rows(parent: TrackedRun, results: Results) -> None:
    """Log each row's mean over seeds."""
    for row in results.rows:
        means = {part: figures[HEADLINE].mean for part, figures in row.figures.items()}
        parent.metrics({f"rows/{metric_name(row.name)}/{part}_ndcg_at_10": mean for part, mean in means.items()})
    parent.metrics({f"detectable/{part}": one.detectable for part, one in results.sensitivity.items()})


@cached_task(name="study-trial", task_run_name="trial {number}")
def run_trial(job: StudyJob, number: int, config: TrainConfig, should_stop: ShouldStop) -> Entry:
    with job.child(f"trial {number}", f"trial {number}", config) as child:
        entry = score_trial(job.runner, job.data, job.design, number, config, should_stop)
        if child:
            score = Score.of(entry)
            child.curves(validation_curves(score.validations))
            child.tag("trial", "pruned" if score.value is None else "complete")
            if score.value is not None:
                child.metrics({f"{KEPT}/full/ndcg_at_10": score.value})
    return entry


@uncached_task(name="study-files", task_run_name="report")
def publish(job: StudyJob, files: Mapping[str, str], folder: Path) -> None:
    for name, text in files.items():
        write_text(folder / name, text)
        job.parent.text(name, text)
