"""The training flow: events in; figures, a report and a gated model version out."""

from functools import partial
from pathlib import Path

from chaml.tasks.quiet_flow import flow

from prefect import get_run_logger
from prefect.artifacts import create_table_artifact
from prefect.runtime import flow_run
from pydantic import BaseModel

from chaml.flows.links import link_results, link_run
from chaml.flows.verdicts import checked, conclude
from chaml.tasks import publishing
from chaml.tasks.home import Home
from chaml.tasks.promotion import current_champion
from chaml.tasks.resuming import take_over
from chaml.tasks.run_log import log_cities, log_config, log_curriculum, log_data, log_results, log_training
from chaml.tasks.run_names import if_given
from chaml.tasks.runner import PrefectRunner, parallel_runner
from chaml.tasks.state import TrainingState
from chaml.tasks.tracking import KIND_TAG, TrackedRun, tracked_run
from chaml.tasks.verdict import Verdict
from chaml_core.evaluation.summary import Summary
from chaml_core.pipeline.config import TrainConfig
from chaml_core.pipeline.data_checks import Finding
from chaml_core.pipeline.dataset import read_dataset
from chaml_core.pipeline.gate import Decision
from chaml_core.pipeline.run_names import run_name
from chaml_core.pipeline.training import Pipeline
from chaml_core.reports.results_table import conclusion, result_rows
from chaml_core.serving.saved_model import ModelManifest
from chaml_core.storage.digests import code_digest, digest_of
from chaml_core.storage.urls import Location, location


class TrainingResult(BaseModel):
    summary: Summary | None
    report: Path
    run_id: str
    model_uri: str
    decision: Decision
    verdict: Verdict

    @property
    def gate(self) -> str:
        return self.verdict.lines()[0]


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
    folder, target = Home.at(home).create(), location(export) if export else None
    if target:
        ModelManifest.check_export(target)
    model_name = config.gate.model_name
    earlier = TrainingState.read(folder, model_name).plan
    dataset = read_dataset(PrefectRunner(folder), events, config, folder.forgotten(), earlier)
    config = dataset.suited(config)
    for note in dataset.notes():
        get_run_logger().info("%s", note)
    with current_champion(folder, model_name) as champion:
        if champion.problem:
            get_run_logger().warning("%s This run is judged as if there were no champion.", champion.problem)
        findings = checked(dataset.tables, champion, config.gate)
        served = champion.model.manifest.cities if champion.model else {}
    small = sorted(served.keys() & {*dataset.tables.cities} - {*dataset.plan.named("base", "valid", "target")})

    name = if_given(flow_run.name) or run_name(config)
    with tracked_run(folder, model_name, digest_of(dataset.digest, config, small, code_digest()), name) as run:
        take_over(run)
        run.tag(KIND_TAG, "train")
        link_run(run)
        log_config(run, config.as_json(), data_digest=dataset.digest)
        log_data(run, dataset)
        with parallel_runner(folder, config.dask) as runner:
            on_validation = partial(log_training, run, total_steps=config.steps)
            pipeline = Pipeline(runner, dataset, config, on_validation, also_serve=small)
            result = _publish(folder, run, pipeline, target, findings)
    if not result.verdict.serious:
        TrainingState(plan=dataset.plan).write(folder, model_name)
    if result.summary:
        rows = result_rows(result.summary)
        create_table_artifact(rows, key="results", description="Held-out requests in target cities")
    link_results(run, publishing.REPORT, result.report)
    conclude(folder, result.verdict, name, conclusion(result.summary))
    return result


def _publish(
    home: Home, run: TrackedRun, pipeline: Pipeline, export: Location | None, findings: list[Finding]
) -> TrainingResult:
    """Record each of the pipeline's results as it comes."""
    if (history := pipeline.initial_weights.history).steps:
        log_training(run, history, pipeline.config.steps)
    if pipeline.summary:
        log_results(run, pipeline.summary)
    if pipeline.parts.curriculum:
        log_curriculum(run, pipeline.base_order, pipeline.teacher_scores, pipeline.order_stability)
    if pipeline.order_stability:
        get_run_logger().info("%s", pipeline.order_stability)
    log_cities(run, pipeline)
    model = pipeline.saved_model
    if export:
        publishing.export(model, export)
    verdict = publishing.register_and_gate(home, run, pipeline, findings)
    return TrainingResult(
        summary=pipeline.summary,
        report=publishing.report(home, run, pipeline, verdict),
        run_id=run.id,
        model_uri=verdict.uri,
        decision=verdict.decision,
        verdict=verdict,
    )
