"""The tasks of the sequence flow, and what it records in MLflow."""

import tempfile
from pathlib import Path

from chaml.tasks.home.folder import Home
from chaml.tasks.orchestration.task import cached_task, uncached_task
from chaml.tasks.tracking.runs import TrackedRun
from chaml_core.sequences import stages
from chaml_core.sequences.config import SequenceConfig
from chaml_core.sequences.report import render_report
from chaml_core.sequences.stages import Fits, PreparedSequences
from chaml_core.storage.cache import Cache, Entry
from chaml_core.storage.files import write_text
from chaml_core.storage.urls import Location


@cached_task(name="read-sequences", task_run_name="read sequences")
def read_file(home: Home, file: str, config: SequenceConfig) -> Entry:
    return stages.read_file(Cache(home.cache), file, config, home.forgotten())


@cached_task(name="fit-sequences", task_run_name="fit: {name}")
def fit_and_score(home: Home, prepared: PreparedSequences, name: str) -> Entry:
    return stages.fit_and_score(Cache(home.cache), prepared, name)


@uncached_task(name="report-sequences", task_run_name="report")
def report(home: Home, run: TrackedRun, fits: Fits) -> Path:
    run.metrics(fits.results.flat())
    run.curves({f"valid/{name}/loss": curve for name, curve in fits.losses.items()})
    run.text("results.json", fits.results.model_dump_json(indent=1))
    page, path = render_report(fits), home.path / "reports" / f"{run.id}.html"
    run.text("report.html", page)
    write_text(path, page)
    return path


@uncached_task(name="save-sequence-model", task_run_name="save model")
def save_best(run: TrackedRun, fits: Fits, export: Location | None) -> str:
    """Returns the model's URI."""
    model = fits.model(fits.results.best)
    with tempfile.TemporaryDirectory(prefix="chaml-") as folder:
        model.write(Path(folder))
        run.folder("model", Path(folder))
    run.tag("best", model.name)
    if export:
        model.export(export)
    return f"runs:/{run.id}/model"
