"""`chaml prune`."""

from dataclasses import replace

import click
from click.core import ParameterSource

from chaml.flows.cli.options import home_option
from chaml.tasks.home import Home
from chaml.tasks.retention_setting import Retention
from chaml_core.runtime.text import counted
from chaml_core.storage.cache import Cache

COUNT = click.IntRange(1, 1_000_000)


def _days_or_off(context: click.Context, option: click.Parameter, value: str | None) -> int | str | None:
    if value is None or value == "off":
        return value
    try:
        return COUNT(value, option, context)
    except click.BadParameter:
        raise click.BadParameter("give a number of days from 1 up, or off.") from None


@click.command()
@click.option(
    "--days", default=7, show_default=True, type=click.IntRange(min=0), help="Keep what was used this lately."
)
@click.option("--keep-days", metavar="N|off", callback=_days_or_off, help="Set retention: the greatest age, or off.")
@click.option("--keep-trainings", metavar="N", type=COUNT, help="Set retention: the most training runs and versions.")
@click.option("--keep-refreshes", metavar="N", type=COUNT, help="Set retention: the most refresh runs and versions.")
@home_option
def prune(
    days: int, keep_days: int | str | None, keep_trainings: int | None, keep_refreshes: int | None, home: str | None
) -> None:
    """Delete cached results that have not been used lately. Runs, reports and registered models stay.

    With a --keep option it deletes nothing, but sets the home's retention, which every later training and refresh
    applies to the cache, runs, versions and reports.
    """
    folder, given = Home.at(home), {"days": keep_days, "trainings": keep_trainings, "refreshes": keep_refreshes}
    limits = {name: value for name, value in given.items() if isinstance(value, int)}
    if not any(given.values()):
        count, size = Cache(folder.cache).prune(days)
        click.echo(f"Deleted {count:,} cached results, {size / 1e6:,.1f} MB.")
    elif click.get_current_context().get_parameter_source("days") is ParameterSource.COMMANDLINE:
        raise click.UsageError("--days prunes now, and the --keep options set retention. Give one or the other.")
    elif keep_days == "off":
        if limits:
            raise click.UsageError("--keep-days off turns off every limit.")
        Retention.turn_off(folder.create().path)
        click.echo(f"Retention is off in {folder.path}: everything is kept.")
    else:
        setting = replace(Retention.read(folder.create().path) or Retention(), **limits, on_server=True)
        setting.write(folder.path)
        click.echo(
            f"From the next training or refresh, {folder.path} keeps the last {counted(setting.trainings, 'training')} "
            f"and {setting.refreshes:,} of the refreshes, for at most {counted(setting.days, 'day')}. "
            "The champion and its rollbacks always stay."
        )
