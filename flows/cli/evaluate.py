"""`chaml evaluate`."""

from pathlib import Path
from typing import Any

import click

from chaml.flows.cli.options import home_option, model_option, tell
from chaml.flows.cli.reading import reading_options
from chaml.tasks.home.folder import Home
from chaml.tasks.models.opening import open_model
from chaml_core.ingest.config import ReadConfig
from chaml_core.pipeline.later_events import evaluate_model
from chaml_core.pipeline.output import check_output, write_lists
from chaml_core.reports.results_table import results_text
from chaml_core.runtime.text import printable
from chaml_core.storage.urls import Location, is_url, location


def _named_files(_context: click.Context, _option: click.Parameter, given: tuple[str, ...]) -> dict[str, str]:
    files = {}
    for text in given:
        name, equals, path = text.partition("=")
        name, path = (
            (name, path) if equals and not is_url(text) and not Path(text).exists() else (Path(text).stem, text)
        )
        if name in files:
            raise click.BadParameter(f"two are named {name!r}. Write NAME=FILE.")
        files[name] = path
    return files


@click.command()
@click.argument("events", nargs=-1, required=True)
@model_option
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object, with every slice.")
@click.option(
    "--export-requests",
    type=location,
    metavar="FILE",
    help="Write the requests, with no answers, for another recommender.",
)
@click.option(
    "--lists",
    multiple=True,
    callback=_named_files,
    metavar="[NAME=]FILE",
    help="Its answers, to score beside the model's: request_id, poi_id, and rank or score. Repeatable.",
)
@home_option
@reading_options
def evaluate(
    events: tuple[str, ...],
    model: str,
    as_json: bool,
    export_requests: Location | None,
    lists: dict[str, str],
    home: str | None,
    reading: dict[str, Any],
) -> None:
    """Score a saved model and the simple rules on those EVENTS that are later than the model's.

    Give the earlier events too: they are never tested on, but they are the users' histories.
    """
    config = ReadConfig(**reading)
    if export_requests:
        check_output(export_requests, [*events, *lists.values(), *config.place_tables], "--export-requests")
    with open_model(model, home) as saved:
        found = evaluate_model(saved, events, config, lists, bool(export_requests), Home.at(home).forgotten())
    tell(found.notes)
    if export_requests and found.requests:
        tell(write_lists(found.requests, export_requests, "requests"))
    label = printable(saved.settings.get("label", ""))
    click.echo(found.summary.model_dump_json() if as_json else results_text(found.summary, label))
