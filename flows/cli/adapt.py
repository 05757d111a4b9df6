"""`chaml adapt`."""

from typing import Any

import click

from chaml.flows.cli.options import home_option, tell
from chaml.flows.cli.reading import reading_options
from chaml.tasks.home.folder import Home
from chaml.tasks.models.opening import open_model
from chaml_core.ingest.config import ReadConfig
from chaml_core.pipeline.adapting import adapt_model, shipped_model
from chaml_core.storage.urls import Location, location


@click.command()
@click.argument("events", nargs=-1)
@click.option("--model", metavar="DIR|URI", help="The model to add to.  [default: the weights that chaml ships]")
@click.option("--export", required=True, type=location, metavar="DIR", help="Folder for the new model.")
@click.option(
    "--force", is_flag=True, help="Replace cities even if the data checks find that their data changed sharply."
)
@home_option
@reading_options
def adapt(
    events: tuple[str, ...], model: str | None, export: Location, force: bool, home: str | None, reading: dict[str, Any]
) -> None:
    """Give a saved model the cities in EVENTS, or the places in --places, or both.

    With a place table alone, new places become candidates, closed ones are no longer offered, and the counts stay. A
    city that the model lacks is added, with any number of events or none.
    """
    with open_model(model, home) if model else shipped_model() as saved:
        tell(adapt_model(saved, events, export, ReadConfig(**reading), Home.at(home).forgotten(), force=force))
    click.echo(f"Model: {export}")
