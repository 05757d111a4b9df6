"""The training flow: events in; figures, a report and a gated model version out."""

import re
from pathlib import Path

from prefect import flow, get_run_logger
from prefect.artifacts import create_link_artifact, create_markdown_artifact, create_table_artifact
from pydantic import BaseModel

from chaml.tasks import publishing, training
from chaml.tasks.home import Home
from chaml.tasks.per_city import city_runner
from chaml.tasks.resuming import take_over
from chaml.tasks.run_log import log_curriculum, log_inputs
from chaml.tasks.tracking import TrackedRun, tracked_run
from chaml.tasks.training import Job
from chaml_core.evaluation.summary import Summary
from chaml_core.pipeline.config import TrainConfig
from chaml_core.pipeline.gate import Decision
from chaml_core.pipeline.learning import Start, in_order
from chaml_core.pipeline.preparing import Intake
from chaml_core.reports.results_table import conclusion, result_rows
from chaml_core.serving.saved_model import check_export
from chaml_core.storage.cache import Entry, code_digest, digest_of
from chaml_core.transfer.config import TRANSFERS
from chaml_core.transfer.curriculum import needs_teachers

UNTESTED = "The model was not tested: no target city has a held-out event with a history."


class Outcome(BaseModel):
    summary: Summary | None
    report: Path
    run_id: str
    model_uri: str
    decision: Decision

    @property
    def gate(self) -> str:
        return f"{self.model_uri} was {'' if self.decision.promote else 'not '}promoted: {self.decision.reason}."


@flow(name="chaml-train", persist_result=False)
def train(
    events: list[str],
    config: TrainConfig = TrainConfig(),  # noqa: B008 - frozen, and the form shows its values
    export: str | None = None,
    home: str | None = None,
) -> Outcome:
    """Meta-train on the base cities, test on the target cities, and register the model.

    Args:
        events: Files, folders or globs of events.
        config: Settings of the run.
        export: A folder to save the model to as well, whatever the gate decides.
        home: Folder of the cache and the embedded MLflow store. Empty: CHAML_HOME.
    """
    folder, target = Home.at(home).create(), Path(export).expanduser() if export else None
    if target:
        check_export(target)
    read = training.read_events(folder, events, config)
    intake = Intake.of(read)
    for note in intake.notes():
        get_run_logger().info("%s", note)

    data_digest = digest_of([digest for name, digest in read.files.items() if name.endswith(".parquet")], intake.plan)
    key = digest_of(data_digest, config.model_dump(exclude={"dask"}), code_digest())
    name = f"{config.recommender}-{config.transfer}-seed{config.seed}" + (f" ({config.label})" if config.label else "")
    with tracked_run(folder, config.gate.model_name, key, name) as run:
        take_over(run)
        if run.url:
            create_link_artifact(run.url, "Open the run in MLflow", key="mlflow-run")
        log_inputs(run, config, intake, data_digest)
        with city_runner(folder, config.dask) as runner:
            outcome = _run(Job(folder, config, run, runner), read, intake, target)
    _show(outcome, run)
    return outcome


def _run(job: Job, read: Entry, intake: Intake, export: Path | None) -> Outcome:
    config, cities = job.config, training.prepare(job, read, intake)
    scores = {}
    if TRANSFERS[config.transfer].curriculum:
        base = [city for city in cities if city.role == "base"]
        if needs_teachers(config):
            scores = training.teach(job, base)
        log_curriculum(job.run, [city.name for city in in_order(base, scores, config)], scores)
    start = Start(training.meta_training(job, cities, scores))
    tests = training.adapt_and_test(job, [city for city in cities if city.role == "target"], start)
    summary, report = publishing.report(job, tests, start, scores, intake.notes())
    model = training.save_model(job, training.refit(job, cities, start), start)
    if export:
        publishing.export(model, export)
    version, decision = publishing.register_and_gate(job, model, cities, start, intake.plan.cut_us)
    uri = f"models:/{config.gate.model_name}/{version}"
    return Outcome(summary=summary, report=report, run_id=job.run.id, model_uri=uri, decision=decision)


def _show(outcome: Outcome, run: TrackedRun) -> None:
    lines = [conclusion(outcome.summary) if outcome.summary else UNTESTED, outcome.gate, f"MLflow run {run.id}."]
    literal = (re.sub(r"([\\`*_\[\]<>#!|&~])", r"\\\1", line) for line in lines)  # a reason may quote a city's name
    create_markdown_artifact("\n\n".join(literal), key="verdict", description=run.run.info.run_name)
    if outcome.summary:
        create_table_artifact(
            result_rows(outcome.summary), key="results", description="Held-out requests in target cities"
        )
