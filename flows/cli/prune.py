"""`chaml prune`."""

import click

from chaml.flows.cli.options import home_option
from chaml.tasks.home import Home
from chaml_core.storage.cache import Cache


@click.command()
@click.option(
    "--days", default=7, show_default=True, type=click.IntRange(min=0), help="Keep what was used this lately."
)
@home_option
def prune(days: int, home: str | None) -> None:
    """Delete cached results that have not been used lately. Runs, reports and registered models stay."""
    count, size = Cache(Home.at(home).cache).prune(days)
    click.echo(f"Deleted {count:,} cached results, {size / 1e6:,.1f} MB.")
