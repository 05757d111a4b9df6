"""The study flow: events and a study in; a table with intervals, or a searched config, out."""

from pathlib import Path
from typing import Any

from chaml.tasks.quiet_flow import flow

from prefect import get_run_logger
from prefect.artifacts import create_link_artifact, create_markdown_artifact

from chaml.tasks import studies
from chaml.tasks.home import Home
from chaml.tasks.resuming import take_over
from chaml.tasks.run_log import log_data
from chaml.tasks.studies import StudyJob
from chaml.tasks.tracking import tracked_run
from chaml_core.evaluation.study_results import Failure
from chaml_core.reports.study_report import study_files
from chaml_core.reports.study_tables import as_text
from chaml_core.reports.tables import markdown_text
from chaml_core.storage.digests import code_digest, digest_of
from chaml_core.studies.design import make_design
from chaml_core.studies.output import IncompleteStudyError, StudyResult, prepare_folder
from chaml_core.studies.results import study_results
from chaml_core.studies.runs import Run, describe_failure
from chaml_core.studies.search import Score, run_search
from chaml_core.studies.spec import Search


@flow("chaml-compare")
def compare(
    events: list[str],
    study: str,
    settings: dict[str, Any] | None = None,
    seeds: str | None = None,
    out: str | None = None,
    home: str | None = None,
) -> StudyResult:
    """Run every row of a study with every seed, or search for settings on the validation cities.

    Args:
        events: Files, folders or globs of events.
        study: table2, ablation, curriculum, sensitivity, or a YAML file.
        settings: Settings under every row, as in a config file, such as {"steps": 200, "recommender": "din"}.
        seeds: A count, such as 3, or the seeds, such as 4,5,6. Empty: the study's own.
        out: Folder for the report and the tables. Empty: one under the home folder.
        home: Folder of the cache and the embedded MLflow store. Empty: CHAML_HOME.
    """
    design, folder, target = make_design(study, settings or {}, seeds), Home.at(home).create(), prepare_folder(out)
    for line in [design.announcement, *design.notes]:
        get_run_logger().info("%s", line, extra={"announced": True})
    data = studies.read_data(folder, events, design)
    for note in data.dataset.notes():
        get_run_logger().info("%s", note)

    rows = list(design.rows.items())
    key = digest_of(data.dataset.digest, design.name, design.study, rows, design.seeds, code_digest())
    name = f"study {design.name}" + (f" ({design.common.label})" if design.common.label else "")
    with tracked_run(folder, design.common.gate.model_name, key, name) as parent:
        take_over(parent)
        if parent.url:
            create_link_artifact(parent.url, "Open the study in MLflow", key="mlflow-run")
        about = {"study": design.name, "seeds": design.seeds, "data_digest": data.dataset.digest}
        parent.params(design.shared_settings | about)
        log_data(parent, data.dataset)
        job, target = StudyJob(folder, design, data, parent), target or folder.path / "reports" / parent.id
        result = _search(job, design.study.search, target) if design.study.search else _compare(job, target)
        if result.failed_runs:
            raise IncompleteStudyError(result)
    return result


def _compare(job: StudyJob, folder: Path) -> StudyResult:
    design, failures = job.design, []
    runs: dict[str, dict[int, Run]] = {row: {} for row in design.rows}
    planned = list(design.runs())
    for number, (row, config) in enumerate(planned, 1):
        position = f"{number} of {len(planned)}"
        try:
            runs[row][config.seed] = studies.run_row(job, row, config, position)
        except Exception as error:
            failures.append(Failure(row=row, seed=config.seed, error=describe_failure(error)))
            get_run_logger().warning("failed  %s: %s, seed %d: %s", position, row, config.seed, failures[-1].error)
    results = study_results(design, runs, failures)
    files = study_files(results, job.data.dataset.notes())
    studies.publish(job, files, folder)
    create_markdown_artifact(files["table.md"], key="study", description=markdown_text(design.name))
    return StudyResult(
        results=results.model_dump(mode="json"),
        text=as_text(results),
        main_file=folder / "report.html",
        run_id=job.parent.id,
        failed_runs=len(failures),
    )


def _search(job: StudyJob, search: Search, folder: Path) -> StudyResult:
    """A failed trial is an answer about its settings, so it does not fail the search."""
    results = run_search(job.design, search, lambda *trial: Score.of(studies.run_trial(job, *trial)))
    studies.publish(job, results.files(), folder)
    lines = results.conclusions()
    create_markdown_artifact("\n\n".join(map(markdown_text, lines)), key="search")
    return StudyResult(
        results=results.model_dump(mode="json"),
        text="\n".join(lines),
        main_file=folder / "best.yaml",
        run_id=job.parent.id,
    )
