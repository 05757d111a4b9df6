"""What a flow leaves for people to read: its MLflow run, the links to it, the findings and the verdict."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from prefect import get_run_logger
from prefect.artifacts import create_link_artifact, create_markdown_artifact, create_table_artifact
from prefect.runtime import flow_run

from chaml.tasks.home.folder import Home
from chaml.tasks.models.verdict import Verdict
from chaml.tasks.orchestration.flow_runs import take_over
from chaml.tasks.retention.trimming import apply_retention
from chaml.tasks.tracking.runs import KIND_TAG, TrackedRun, tracked_run
from chaml_core.pipeline.data_checks import Finding
from chaml_core.reports.tables import markdown_lines
from chaml_core.runtime.errors import ChamlError
from chaml_core.runtime.text import printable

SERIOUS_IN_THE_ERROR = 3


@contextmanager
def mlflow_run(home: Home, kind: str, experiment: str, key: str, title: str) -> Iterator[TrackedRun]:
    """Start or continue the MLflow run of `key`. Its name ends with the Prefect run's, which a user may have given."""
    with tracked_run(home, experiment, key, f"{title} · {flow_run.name}") as run:
        take_over(run)
        run.tag(KIND_TAG, kind)
        if run.url:
            create_link_artifact(run.url, "Open the run in MLflow", key="mlflow-run")
        yield run


def link_results(run: TrackedRun, artifact: str, report: Path) -> None:
    """With no MLflow UI to link to, the log has the run's id and the report's path."""
    if report_url := run.artifact_url(artifact):
        create_link_artifact(report_url, "Open the report", key="report")
    for line in (f"MLflow run: {run.url or run.id}", f"Report: {report_url or report}"):
        get_run_logger().info("%s", line, extra={"announced": True})


def log_notes(notes: Sequence[str]) -> None:
    for note in notes:
        get_run_logger().info("%s", note)


def announce(findings: Sequence[Finding]) -> None:
    for finding in findings:
        get_run_logger().warning("%s", finding.labelled)


def conclude(home: Home, verdict: Verdict, title: str, *figures: str) -> None:
    """A serious finding fails the run, so that an automation can alert on it. An ordinary refusal does not."""
    lines = [*figures, *verdict.lines(), *verdict.finding_lines()]
    create_markdown_artifact(markdown_lines(lines), key="verdict", description=title)
    if verdict.findings:
        create_table_artifact([finding.model_dump() for finding in verdict.findings], key="findings")
    get_run_logger().info("%s", " ".join([*figures, *verdict.lines()]), extra={"announced": True})
    if deleted := apply_retention(home, verdict.name):
        get_run_logger().info("%s", deleted)
    if verdict.serious:
        causes = [finding.text for finding in verdict.serious[:SERIOUS_IN_THE_ERROR]]
        happened, next_step = verdict.lines()
        raise ChamlError("\n".join(map(printable, [happened, *causes, next_step])))
