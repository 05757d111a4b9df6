"""`chaml rollback`."""

import click

from chaml.flows.cli.options import home_option
from chaml.tasks.home import Home
from chaml.tasks.registry import roll_back
from chaml_core.pipeline.config import make_config


@click.command()
@click.argument("name", default="chaml")
@home_option
def rollback(name: str, home: str | None) -> None:
    """Give the alias champion of the model NAME back to the version that the champion replaced."""
    name = make_config({"gate": {"model_name": name}}).gate.model_name
    dethroned, restored = roll_back(Home.at(home), name)
    click.echo(f"models:/{name}@champion is version {restored} again, in place of {dethroned}.")
