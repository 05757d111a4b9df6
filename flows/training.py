"""The training flow: events in; figures, a report and a gated model version out."""

from functools import partial
from pathlib import Path

from chaml.tasks.quiet_flow import flow

from prefect import get_run_logger
from prefect.artifacts import create_link_artifact, create_markdown_artifact, create_table_artifact
from pydantic import BaseModel

from chaml.tasks import publishing
from chaml.tasks.home import Home
from chaml.tasks.resuming import take_over
from chaml.tasks.run_log import log_cities, log_config, log_curriculum, log_data, log_progress
from chaml.tasks.runner import PrefectRunner, parallel_runner
from chaml.tasks.tracking import TrackedRun, tracked_run
from chaml_core.evaluation.summary import Summary
from chaml_core.pipeline.config import TrainConfig
from chaml_core.pipeline.dataset import read_dataset
from chaml_core.pipeline.gate import Decision
from chaml_core.pipeline.training import Pipeline
from chaml_core.reports.results_table import conclusion, result_rows
from chaml_core.reports.tables import markdown_text
from chaml_core.serving.saved_model import ModelManifest
from chaml_core.storage.digests import code_digest, digest_of

UNTESTED = "The model was not tested: no target city has a held-out event with a history."


class TrainingResult(BaseModel):
    summary: Summary | None
    report: Path
    run_id: str
    model_uri: str
    decision: Decision

    @property
    def gate(self) -> str:
        return f"{self.model_uri} was {'' if self.decision.promote else 'not '}promoted: {self.decision.reason}."


@flow("chaml-train")
def train(
    events: list[str],
    config: TrainConfig = TrainConfig(),  # noqa: B008 - frozen, and the form shows its values
    export: str | None = None,
    home: str | None = None,
) -> TrainingResult:
    """Meta-train on the base cities, test on the target cities, and register the model.

    Args:
        events: Files, folders or globs of events.
        config: Settings of the run.
        export: A folder to save the model to as well, whatever the gate decides.
        home: Folder of the cache and the embedded MLflow store. Empty: CHAML_HOME.
    """
    folder, target = Home.at(home).create(), Path(export).expanduser() if export else None
    if target:
        ModelManifest.check_export(target)
    dataset = read_dataset(PrefectRunner(folder), events, config)
    for note in dataset.manifest.notes():
        get_run_logger().info("%s", note)

    name = f"{config.recommender}-{config.transfer}-seed{config.seed}" + (f" ({config.label})" if config.label else "")
    with tracked_run(folder, config.gate.model_name, digest_of(dataset.digest, config, code_digest()), name) as run:
        take_over(run)
        if run.url:
            create_link_artifact(run.url, "Open the run in MLflow", key="mlflow-run")
        log_config(run, config.as_json(), data_digest=dataset.digest)
        log_data(run, dataset.manifest)
        with parallel_runner(folder, config.dask) as runner:
            pipeline = Pipeline(runner, dataset, config, partial(log_progress, run, total_steps=config.steps))
            result = _publish(folder, run, pipeline, target)
    _show(result, run)
    return result


def _publish(home: Home, run: TrackedRun, pipeline: Pipeline, export: Path | None) -> TrainingResult:
    """Record each of the pipeline's results as it comes."""
    if pipeline.parts.curriculum:
        log_curriculum(run, pipeline.base_order, pipeline.teacher_scores)
    if (history := pipeline.initial_weights.history).steps:
        log_progress(run, history, pipeline.config.steps)
    log_cities(run, pipeline)
    report, model = publishing.report(home, run, pipeline), pipeline.saved_model
    if export:
        publishing.export(model, export)
    version, decision = publishing.register_and_gate(home, run, pipeline)
    uri = f"models:/{pipeline.config.gate.model_name}/{version}"
    return TrainingResult(summary=pipeline.summary, report=report, run_id=run.id, model_uri=uri, decision=decision)


def _show(result: TrainingResult, run: TrackedRun) -> None:
    lines = [conclusion(result.summary) if result.summary else UNTESTED, result.gate, f"MLflow run {run.id}."]
    create_markdown_artifact("\n\n".join(map(markdown_text, lines)), key="verdict", description=run.run.info.run_name)
    if result.summary:
        create_table_artifact(
            result_rows(result.summary), key="results", description="Held-out requests in target cities"
        )
