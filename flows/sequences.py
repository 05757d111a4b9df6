"""The sequence flow: a file of sequences in; the paper's table, a report and the best model out."""

from pathlib import Path

from chaml.tasks.orchestration.flow import flow

from prefect import get_run_logger
from prefect.artifacts import create_link_artifact, create_table_artifact
from pydantic import BaseModel

from chaml.tasks import sequences
from chaml.tasks.home.folder import Home
from chaml.tasks.orchestration.flow_runs import take_over
from chaml.tasks.tracking.run_log import log_config, log_files
from chaml.tasks.tracking.runs import tracked_run
from chaml_core.sequences.config import SequenceConfig
from chaml_core.sequences.predictors import NAMES
from chaml_core.sequences.results import Results
from chaml_core.sequences.saved import SequenceManifest
from chaml_core.sequences.stages import Fits, PreparedSequences
from chaml_core.storage.digests import code_digest, digest_of
from chaml_core.storage.urls import location


class SequenceResult(BaseModel):
    results: Results
    report: Path
    run_id: str
    model_uri: str


@flow("chaml-sequence")
def sequence(file: str, config: SequenceConfig, export: str | None = None, home: str | None = None) -> SequenceResult:
    """Fit three baselines and four context-aware GRUs, test them, and save the best on validation users.

    Args:
        file: A file, folder or glob of sequences.
        config: The file's columns, and the settings of the run.
        export: A folder to save the model to as well.
        home: Folder of the cache and the embedded MLflow store. Empty: CHAML_HOME.
    """
    target = location(export) if export else None
    if target:
        SequenceManifest.check_export(target)
    folder = Home.at(home).create()
    prepared = PreparedSequences.of(sequences.read_file(folder, file, config), config)
    for note in prepared.notes:
        get_run_logger().info("%s", note)

    key = digest_of(prepared.digest, config, code_digest())
    with tracked_run(folder, config.experiment, key, f"sequence-seed{config.seed}") as run:
        take_over(run)
        if run.url:
            create_link_artifact(run.url, "Open the run in MLflow", key="mlflow-run")
        log_config(run, config.model_dump(mode="json"), data_digest=prepared.digest)
        log_files(run, prepared.inputs.file_digests)
        fits = Fits(prepared, {name: sequences.fit_and_score(folder, prepared, name) for name in NAMES})
        model_uri, report = sequences.save_best(run, fits, target), sequences.report(folder, run, fits)
    create_table_artifact(fits.results.rows(), key="sequence-results", description="Each test user's last target")
    return SequenceResult(results=fits.results, report=report, run_id=run.id, model_uri=model_uri)
