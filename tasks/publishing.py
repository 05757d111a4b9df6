"""The tasks that end a training run: the report, the export, and the model's way through the gate."""

from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path

from mlflow.entities.model_registry import ModelVersion

from chaml.tasks import registry
from chaml.tasks.home import Home
from chaml.tasks.promotion import Champion, register_and_judge
from chaml.tasks.state import MonitoringState
from chaml.tasks.task import uncached_task
from chaml.tasks.tracking import TrackedRun
from chaml.tasks.verdict import Verdict
from chaml_core.pipeline.data_checks import Finding
from chaml_core.pipeline.finishing import example_in
from chaml_core.pipeline.gate import Decision, judge
from chaml_core.pipeline.monitoring import ScoreWatch
from chaml_core.pipeline.run_names import changed_settings
from chaml_core.pipeline.training import Pipeline
from chaml_core.reports.results_table import conclusion
from chaml_core.reports.training_report import AboutRun, render_report
from chaml_core.serving.saved_model import INITIAL_WEIGHTS, SavedModel
from chaml_core.storage.cache import Entry
from chaml_core.storage.files import write_text
from chaml_core.storage.urls import Location

REPORT = "report.html"


@uncached_task(name="report", task_run_name="report")
def report(home: Home, run: TrackedRun, pipeline: Pipeline, verdict: Verdict) -> Path:
    notes = [*(finding.labelled for finding in verdict.findings), *pipeline.dataset.notes()]
    example = next(map(example_in, pipeline.tests.values()), None)
    history, scores = pipeline.initial_weights.history, pipeline.teacher_scores
    began = datetime.fromtimestamp(run.run.info.start_time / 1000, UTC)
    about = AboutRun(run.run.info.run_name, began, verdict.judgement)
    settings, stability = pipeline.config.as_json(), pipeline.order_stability
    page = render_report(about, settings, pipeline.summary, history, scores, stability, example, notes)
    path = home.path / "reports" / f"{run.id}.html"
    write_text(path, page)
    run.text(REPORT, page)
    return path


@uncached_task(name="export", task_run_name="export")
def export(model: Entry, target: Location) -> None:
    SavedModel(model.folder).export(target)


@uncached_task(name="gate", task_run_name="register and gate")
def register_and_gate(home: Home, run: TrackedRun, pipeline: Pipeline, findings: Sequence[Finding]) -> Verdict:
    name = pipeline.config.gate.model_name

    def judge_weights(champion: Champion, version: ModelVersion) -> Decision:
        weights = version.tags[registry.WEIGHTS_TAG]
        is_other = champion.model and champion.model.manifest.files[INITIAL_WEIGHTS] != weights
        if is_other and registry.weights_were_rolled_back(run.client, name, weights):
            remedy = "Train with other settings, or wait for enough new events to move the cut."
            return Decision(promote=False, reason="a version with the same weights was rolled back", remedy=remedy)
        return judge(pipeline, champion.model)

    on_targets = pipeline.summary.flat()["test/full/ndcg_at_10"] if pipeline.summary else None
    changes = ", ".join(changed_settings(pipeline.config)) or "none"
    about, folder = [conclusion(pipeline.summary), f"Changed settings: {changes}."], pipeline.saved_model.folder
    verdict = register_and_judge(home, run, folder, name, findings, judge_weights, on_targets, about)
    if verdict.decision and verdict.decision.promote and verdict.decision.cities:
        # What is usual starts from the gate's figures, so that the first refresh can see a fall too.
        MonitoringState(watch=ScoreWatch.starting_from(verdict.decision.cities)).write(home, name)
    return verdict
