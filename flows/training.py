"""The training flow: events in; figures, a report and a gated model version out."""

from contextlib import nullcontext
from functools import partial
from pathlib import Path

from chaml.tasks.orchestration.flow import flow

from prefect.artifacts import create_table_artifact
from pydantic import BaseModel

from chaml.flows.records import announce, conclude, link_results, log_notes, mlflow_run
from chaml.tasks import training
from chaml.tasks.home.folder import Home
from chaml.tasks.home.state import TrainingState
from chaml.tasks.models import registry
from chaml.tasks.models.opening import open_model
from chaml.tasks.models.promotion import check_events, current_champion
from chaml.tasks.models.registering import require_model_storage
from chaml.tasks.models.verdict import Verdict
from chaml.tasks.orchestration.runner import PrefectRunner, parallel_runner
from chaml.tasks.tracking.run_log import log_config, log_data, log_training
from chaml.tasks.tracking.runs import open_client
from chaml_core.evaluation.summary import Summary
from chaml_core.pipeline.config import TrainConfig
from chaml_core.pipeline.dataset import read_dataset
from chaml_core.pipeline.run_names import run_name
from chaml_core.pipeline.served_cities import missing_place_tables
from chaml_core.pipeline.starting_weights import pretrained_for
from chaml_core.pipeline.training import Pipeline
from chaml_core.reports.results_table import conclusion, result_rows
from chaml_core.serving.model_format import ModelManifest
from chaml_core.storage.digests import code_digest, digest_of
from chaml_core.storage.urls import location


class TrainingResult(BaseModel):
    summary: Summary | None
    verdict: Verdict
    run_id: str
    report: Path
    exported: bool


@flow("chaml-train")
def train(
    events: list[str],
    config: TrainConfig = TrainConfig(),  # noqa: B008 - frozen, and the form shows its values
    export: str | None = None,
    home: str | None = None,
) -> TrainingResult:
    """Meta-train on the base cities, test on the target cities, and register the model.

    Args:
        events: Files, folders or globs of events. May be empty if `config.reading.places` gives a place table.
        config: Settings of the run.
        export: A folder to save the model to as well. A held model is not saved, and a refused one replaces none.
        home: Folder of the cache and the embedded MLflow store. Empty: CHAML_HOME.
    """
    folder, model_name = Home.at(home).create(), config.gate.model_name
    if export:
        ModelManifest.check_export(location(export))
    require_model_storage(folder)
    earlier_plan = TrainingState.read(folder, model_name).plan
    dropped = registry.dropped_cities(open_client(folder), model_name)
    is_registered = config.start_from.startswith("models:/")
    with (
        current_champion(folder, model_name) as champion,
        open_model(config.start_from, folder.path) if is_registered else nullcontext() as start,
    ):
        champion_model = champion.model if champion else None
        dataset = read_dataset(
            PrefectRunner(folder), events, config, folder.forgotten(), earlier_plan, champion_model, dropped
        )
        log_notes(dataset.notes())
        config = dataset.effective_config(config)
        findings = check_events(folder, dataset.tables, champion, config.gate, dropped)
        if champion and not config.gate.may_drop_cities:
            findings = missing_place_tables(champion.model, dataset.tables, dropped) + findings
        announce(findings)

        key = digest_of(dataset, config, pretrained_for(config, start), code_digest())
        with (
            mlflow_run(folder, "train", model_name, key, run_name(config)) as run,
            parallel_runner(folder, config.dask) as runner,
        ):
            log_config(run, config.as_json(), data_digest=dataset.digest)
            log_data(run, dataset)
            on_validation = partial(log_training, run, total_steps=config.steps)
            pipeline = Pipeline(runner, dataset, config, on_validation, champion=champion_model, start=start)
            log_notes(pipeline.start_notes())

            training.make_samples(run, pipeline)
            training.pretrain_place_vectors(run, pipeline)
            training.train_teachers(run, pipeline)
            training.meta_train(run, pipeline)
            summary = training.evaluate(run, pipeline)
            model = training.refit_and_save(pipeline)
            verdict = training.gate(folder, run, pipeline, model, findings)

            exported = training.export(model, location(export), verdict) if export else False
            report = training.report(folder, run, pipeline, verdict)
    if not verdict.serious:
        TrainingState(plan=dataset.plan).write(folder, model_name)
    if summary:
        create_table_artifact(result_rows(summary), key="results", description="Held-out requests in target cities")
    link_results(run, training.REPORT, report)
    conclude(folder, verdict, run_name(config), conclusion(summary))
    return TrainingResult(summary=summary, verdict=verdict, run_id=run.id, report=report, exported=exported)
