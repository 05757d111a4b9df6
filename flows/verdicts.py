"""How the flows that may change the champion tell of their findings, and how they end."""

from collections.abc import Sequence

from prefect import get_run_logger
from prefect.artifacts import create_markdown_artifact, create_table_artifact

from chaml.tasks.home import Home
from chaml.tasks.retention import apply_retention
from chaml.tasks.verdict import Verdict
from chaml_core.pipeline.data_checks import Finding
from chaml_core.reports.tables import markdown_lines
from chaml_core.runtime.errors import ChamlError
from chaml_core.runtime.text import printable

SERIOUS_IN_THE_ERROR = 3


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
