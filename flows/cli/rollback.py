"""`chaml rollback`."""

import click

from chaml.flows.cli.options import home_option
from chaml.tasks.home.folder import Home
from chaml.tasks.models.champions import have_same_weights, roll_back
from chaml_core.pipeline.config import make_config


@click.command()
@click.argument("name", default="chaml")
@click.option("--weights", is_flag=True, help="Go back past the refreshes, to a champion with other starting weights.")
@home_option
def rollback(name: str, weights: bool, home: str | None) -> None:
    """Give the alias champion of the model NAME back to the previous champion. Repeat to go further."""
    name = make_config({"gate": {"model_name": name}}).gate.model_name
    left, restored = roll_back(Home.at(home), name, weights)
    in_place = f", in place of {left.version}" if left else ""
    click.echo(f"models:/{name}@champion is version {restored.version} again{in_place}.")
    if left and have_same_weights(left, restored):
        click.echo("Both have the same starting weights. `chaml rollback --weights` goes back to others.", err=True)
