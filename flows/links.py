"""Links from a Prefect run to its MLflow run and its report."""

from pathlib import Path

from prefect import get_run_logger
from prefect.artifacts import create_link_artifact

from chaml.tasks.tracking import TrackedRun


def link_run(run: TrackedRun, what: str = "run") -> None:
    if run.url:
        create_link_artifact(run.url, f"Open the {what} in MLflow", key="mlflow-run")


def link_results(run: TrackedRun, artifact: str, report: Path) -> None:
    """With no MLflow UI to link to, the log has the run's id and the report's path."""
    if report_url := run.artifact_url(artifact):
        create_link_artifact(report_url, "Open the report", key="report")
    for line in (f"MLflow run: {run.url or run.id}", f"Report: {report_url or report}"):
        get_run_logger().info("%s", line, extra={"announced": True})
