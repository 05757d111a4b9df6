"""The study flow: events and a study in; a table with intervals, or a searched config, out."""

from functools import partial
from pathlib import Path
from typing import Annotated, Any

from chaml.tasks.orchestration.flow import flow

from prefect import get_run_logger
from prefect.artifacts import create_markdown_artifact
from prefect.runtime import flow_run
from pydantic import WithJsonSchema

from chaml.flows.records import link_results, log_notes, mlflow_run
from chaml.tasks import studies
from chaml.tasks.home.folder import Home
from chaml.tasks.orchestration.runner import spread_over_dask
from chaml.tasks.studies import StudyJob
from chaml.tasks.tracking.run_log import log_data
from chaml_core.evaluation.study_results import Failure
from chaml_core.reports.study_conclusions import conclusions, outcome
from chaml_core.reports.study_report import study_files
from chaml_core.reports.study_tables import as_text
from chaml_core.reports.tables import markdown_lines, markdown_text
from chaml_core.storage.digests import code_digest, digest_of
from chaml_core.storage.files import files_below
from chaml_core.storage.urls import Url
from chaml_core.studies.design import make_design
from chaml_core.studies.form import CurriculumGrid, CurriculumRow, typed_study
from chaml_core.studies.output import IncompleteStudyError, StudyResult, prepare_folder
from chaml_core.studies.results import study_results
from chaml_core.studies.runs import Run, describe_failure, study_run
from chaml_core.studies.search import Score, run_search
from chaml_core.studies.spec import Search

TYPED_STUDY = "curricula"
# With no type in its schema, the form shows a box for JSON. For an object without fields it shows nothing.
AnySettings = Annotated[dict[str, Any] | None, WithJsonSchema({})]


@flow("chaml-compare")
def compare(
    events: list[str],
    study: str = "ablation",
    settings: AnySettings = None,
    seeds: str | None = None,
    out: str | None = None,
    home: str | None = None,
    grid: CurriculumGrid = CurriculumGrid(),  # noqa: B008 - frozen, and the form shows its values
    rows: list[CurriculumRow] = [],  # noqa: B006 - never changed; with None the form would hide it behind a tab
) -> StudyResult:
    """Run every row of a study with every seed, or search for settings on the validation cities.

    Args:
        events: Files, folders or globs of events.
        study: A YAML file, or a built-in study: ablation (21 runs), curriculum (21), sensitivity (21) or table2 (63).
            Those are with three seeds, and a run takes about as long as a training. To compare curricula of your
            own, fill in Grid or Rows below, and this is not used.
        settings: Settings under every row, as in a config file, such as {"steps": 200, "recommender": "din"}.
        seeds: A count, such as 3, or the seeds, such as 4,5,6. Empty: the study's own, or three.
        out: Folder for the report and the tables. Empty: one under the home folder.
        home: Folder of the cache and the embedded MLflow store. Empty: CHAML_HOME.
        grid: Every combination of the values that you list is a row. An empty list leaves that setting as it is.
        rows: Curricula to compare, one by one. The first is the reference.
    """
    typed = typed_study(rows, grid)
    design = make_design(TYPED_STUDY if typed else study, settings or {}, seeds or None, typed)
    folder, target = Home.at(home).create(), prepare_folder(out)
    for line in [design.announcement, *design.notes]:
        get_run_logger().info("%s", line, extra={"announced": True})
    data = studies.read_data(folder, events, design)
    log_notes(data.dataset.notes())

    key = digest_of(data.dataset.digest, design.name, design.study, [*design.rows.items()], design.seeds, code_digest())
    with mlflow_run(folder, "study", design.common.gate.model_name, key, design.title) as parent:
        about = {"study": design.name, "seeds": design.seeds, "data_digest": data.dataset.digest}
        parent.params(design.shared_settings | about)
        log_data(parent, data.dataset)
        job = StudyJob(folder, design, data, parent)
        local = target if isinstance(target, Path) else folder.path / "reports" / parent.id
        result = _search(job, design.study.search, local) if design.study.search else _compare(job, local)
        if isinstance(target, Url):
            for name in files_below(local):
                (target / name).upload(local / name)
            get_run_logger().info("The results are copied to %s.", target)
        link_results(parent, result.main_file.name, result.main_file)
        if result.failed_runs:
            raise IncompleteStudyError(result)
    return result


def _compare(job: StudyJob, folder: Path) -> StudyResult:
    design, failures = job.design, []
    runs: dict[str, dict[int, Run]] = {row: {} for row in design.rows}
    planned = list(design.runs())
    jobs = [partial(study_run, job.runner, job.data, config) for *_, config in planned]
    with spread_over_dask(job.home, design.common.dask, jobs) as started:
        for number, ((row, seed, config), finish) in enumerate(zip(planned, started, strict=True), 1):
            position = f"{number} of {len(planned)}"
            try:
                runs[row][seed] = studies.run_row(job, row, config, position, finish)
            except Exception as error:
                failures.append(Failure(row=row, seed=seed, error=describe_failure(error)))
                get_run_logger().warning("failed  %s: %s, seed %d: %s", position, row, seed, failures[-1].error)
    results = study_results(design, runs, failures)
    files = study_files(results, job.data.dataset.notes())
    studies.publish(job, files, folder)
    studies.log_rows(job.parent, results)
    _conclude(job, "study", conclusions(results), files["table.md"])
    # A run's name is the one thing that MLflow shows above all else.
    job.parent.client.update_run(job.parent.id, name=f"{design.title} · {flow_run.name}: {outcome(results)}"[:250])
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
    _conclude(job, "search", lines, markdown_lines(lines))
    return StudyResult(
        results=results.model_dump(mode="json"),
        text="\n".join(lines),
        main_file=folder / "best.yaml",
        run_id=job.parent.id,
    )


def _conclude(job: StudyJob, key: str, lines: list[str], page: str) -> None:
    """The first line is the choice or the tie, and it goes wherever a run is first seen."""
    job.parent.describe(markdown_lines(lines))
    create_markdown_artifact(page, key=key, description=markdown_text(lines[0]))
    for line in lines:
        get_run_logger().info("%s", line, extra={"announced": True})
