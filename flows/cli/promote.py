"""`chaml promote`."""

import click

from chaml.flows.cli.options import home_option
from chaml.tasks.home.folder import Home
from chaml.tasks.models.champions import promote_by_hand
from chaml_core.pipeline.config import make_config

LONGEST_REASON = 2000


@click.command()
@click.argument("version", type=click.IntRange(1, 2**31 - 1))
@click.argument("model_name", metavar="[NAME]", required=False)
@click.option("--name", metavar="NAME", help="The registered model.  [default: chaml]")
@click.option("--reason", metavar="TEXT", help="Why. It is kept with the version, with who promoted it and when.")
@home_option
def promote(version: int, model_name: str | None, name: str | None, reason: str | None, home: str | None) -> None:
    """Make VERSION of the model NAME champion, whatever the gate decided. `chaml rollback` undoes it."""
    if name and model_name and name != model_name:
        raise click.UsageError("Give one NAME.")
    if reason and len(reason) > LONGEST_REASON:
        raise click.UsageError(f"Give a --reason of at most {LONGEST_REASON:,} characters.")
    name = make_config({"gate": {"model_name": name or model_name or "chaml"}}).gate.model_name
    former = promote_by_hand(Home.at(home), name, version, reason)
    if former and int(former.version) == version:
        click.echo(f"models:/{name}@champion is version {version} already.")
    else:
        click.echo(
            f"models:/{name}@champion is version {version}{f', in place of {former.version}' if former else ''}."
        )
