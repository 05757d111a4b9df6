"""The steps of the training flow. Each runs its stages of the pipeline, and records their results in MLflow."""

from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path

from mlflow.entities.model_registry import ModelVersion
from prefect import get_run_logger

from chaml.tasks.home.folder import Home
from chaml.tasks.home.state import MonitoringState
from chaml.tasks.models import registry
from chaml.tasks.models.promotion import Champion, register_and_judge
from chaml.tasks.models.verdict import Verdict
from chaml.tasks.orchestration.task import uncached_task
from chaml.tasks.tracking.run_log import log_curriculum, log_training
from chaml.tasks.tracking.runs import TrackedRun
from chaml_core.evaluation.ranks import MODEL, CityRanks
from chaml_core.evaluation.summary import Summary, figures_of, flat_metrics
from chaml_core.pipeline.data_checks import Finding
from chaml_core.pipeline.finishing import example_in
from chaml_core.pipeline.gate import Decision, Score, judge
from chaml_core.pipeline.learning import teacher_result
from chaml_core.pipeline.monitoring import ScoreWatch
from chaml_core.pipeline.run_names import changed_settings
from chaml_core.pipeline.training import Pipeline
from chaml_core.reports.results_table import conclusion
from chaml_core.reports.training_report import AboutRun, render_report
from chaml_core.runtime.text import counted
from chaml_core.serving.model_format import INITIAL_WEIGHTS, ModelManifest
from chaml_core.serving.saved_model import SavedModel
from chaml_core.storage.files import write_text
from chaml_core.storage.urls import Location

REPORT = "report.html"


def make_samples(run: TrackedRun, pipeline: Pipeline) -> None:
    """Split each city's events into samples. Each city gets a nested run."""
    for name in pipeline.sampled_cities:
        sizes = pipeline.plans[name].model_dump(include={"role", "events", "users", "places", "samples"})
        run.child(name).params(sizes)


def pretrain_place_vectors(run: TrackedRun, pipeline: Pipeline) -> None:
    """Learn a vector for each place, if the recommender reads any."""
    for name, vectors in pipeline.place_vectors.items():
        run.child(name).metrics({"seconds/place_vectors": vectors.seconds})


def train_teachers(run: TrackedRun, pipeline: Pipeline) -> None:
    """Score each base city's difficulty, if the curriculum's order needs it."""
    teachers, metric = pipeline.teachers, pipeline.parts.teacher.teachers.metric if pipeline.parts.teacher else None
    for name, entry in teachers.items():
        teacher = teacher_result(entry)
        run.child(name).curves({f"teacher/{metric}": teacher.curve, "teacher/difficulty": {0: -teacher.score}})
    if teachers:
        get_run_logger().info("%s", pipeline.order_stability)
    if pipeline.parts.curriculum:
        log_curriculum(run, pipeline.base_order, pipeline.teacher_scores, pipeline.order_stability)


def meta_train(run: TrackedRun, pipeline: Pipeline) -> None:
    """Learn the starting weights from the base cities."""
    history = pipeline.initial_weights.history
    if history.steps:
        log_training(run, history, pipeline.config.steps)


def evaluate(run: TrackedRun, pipeline: Pipeline) -> Summary | None:
    """Adapt to each target city, and rank its held-out requests. Returns None if none has any."""
    for name, test in pipeline.tests.items():
        run.child(name).metrics(flat_metrics(figures_of(CityRanks.read(test.folder).requests)))
    summary = pipeline.summary
    if summary:
        run.metrics(summary.flat())
        run.tag("candidate_digest", summary.candidate_digest)
        run.metrics({"test/calibration_error": pipeline.reliability.error} if pipeline.reliability else {})
        run.text("results.json", summary.model_dump_json(indent=1))
    return summary


def refit_and_save(pipeline: Pipeline) -> Path:
    """Adapt to every city on all of its events. Returns the saved model's folder."""
    return pipeline.saved_model.folder


@uncached_task(name="gate", task_run_name="register and gate")
def gate(home: Home, run: TrackedRun, pipeline: Pipeline, model: Path, findings: Sequence[Finding]) -> Verdict:
    """Register the model, and promote it if the data are sound and its starting weights pass the gate."""
    name, summary = pipeline.config.gate.model_name, pipeline.summary

    def judge_weights(champion: Champion | None, version: ModelVersion) -> Decision:
        weights = version.tags[registry.WEIGHTS_TAG]
        is_other = champion and champion.model.manifest.files[INITIAL_WEIGHTS] != weights
        if is_other and registry.weights_were_rolled_back(run.client, name, weights):
            remedy = "Train with other settings, or wait for enough new events to move the cut."
            return Decision(promote=False, reason="a version with the same weights was rolled back", remedy=remedy)
        return judge(pipeline, champion.model if champion else None, registry.dropped_cities(run.client, name))

    on_targets = None
    if summary:
        requests = summary.overall.requests
        scored_on = f"{counted(requests, 'held-out request')} by known users in the target cities"
        on_targets = Score(ndcg=summary.overall.ndcg(MODEL), requests=requests, scored_on=scored_on)
    changes = ", ".join(f"{key}={value}" for key, value in changed_settings(pipeline.config).items())
    about = [conclusion(summary), f"Changed settings: {changes or 'none'}."]
    verdict = register_and_judge(home, run, model, name, findings, judge_weights, on_targets, about)
    if verdict.decision and verdict.decision.promote and verdict.decision.cities:
        # What is usual starts from the gate's figures, so that the first refresh can see a fall too.
        MonitoringState(watch=ScoreWatch.starting_from(verdict.decision.cities)).write(home, name)
    return verdict


@uncached_task(name="export", task_run_name="export")
def export(model: Path, target: Location, verdict: Verdict) -> bool:
    """Return whether the model was written. A server may follow the folder, so a refused model replaces none."""
    would_replace = verdict.champion is not None and (target / ModelManifest.FILE).is_file()
    if verdict.serious or (would_replace and not verdict.is_accepted):
        cause = "it is held" if verdict.serious else "it was not promoted, and would replace the model there"
        get_run_logger().warning("%s was not exported to %s: %s.", verdict.uri, target, cause)
        return False
    SavedModel(model).export(target)
    return True


@uncached_task(name="report", task_run_name="report")
def report(home: Home, run: TrackedRun, pipeline: Pipeline, verdict: Verdict) -> Path:
    notes = [*(finding.labelled for finding in verdict.findings), *pipeline.dataset.notes(), *pipeline.start_notes()]
    example = next(map(example_in, pipeline.tests.values()), None)
    history, scores = pipeline.initial_weights.history, pipeline.teacher_scores
    began = datetime.fromtimestamp(run.run.info.start_time / 1000, UTC)
    about = AboutRun(run.run.info.run_name, began, verdict.judgement)
    settings, stability = pipeline.config.as_json(), pipeline.order_stability
    page = render_report(
        about, settings, pipeline.summary, history, scores, stability, example, pipeline.reliability, notes
    )
    path = home.path / "reports" / f"{run.id}.html"
    write_text(path, page)
    run.text(REPORT, page)
    return path
