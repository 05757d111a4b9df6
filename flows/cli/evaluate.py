"""`chaml evaluate`."""

from typing import Any

import click

from chaml.flows.cli.options import home_option, model_option, tell
from chaml.flows.cli.reading import reading_options
from chaml.tasks.models import open_model
from chaml_core.ingest.config import ReadConfig
from chaml_core.pipeline.later_events import evaluate_model
from chaml_core.reports.results_table import results_text
from chaml_core.runtime.text import printable


@click.command()
@click.argument("events", nargs=-1, required=True)
@model_option
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object, with every slice.")
@home_option
@reading_options
def evaluate(events: tuple[str, ...], model: str, as_json: bool, home: str | None, reading: dict[str, Any]) -> None:
    """Score a saved model and the simple rules on those EVENTS that are later than the model's.

    Give the earlier events too: they are never tested on, but they are the users' histories.
    """
    with open_model(model, home) as saved:
        summary, notes = evaluate_model(saved, events, ReadConfig(**reading))
    tell(notes)
    click.echo(
        summary.model_dump_json() if as_json else results_text(summary, printable(saved.settings.get("label", "")))
    )
