"""`chaml prune`."""

import time
from contextlib import suppress
from dataclasses import replace

import click

from chaml.flows.cli.options import home_option
from chaml.tasks.home.folder import Home
from chaml.tasks.home.limits import KEEP_EVERYTHING, NO_LIMIT, Retention
from chaml_core.runtime.errors import ChamlError
from chaml_core.runtime.text import counted
from chaml_core.storage.cache import Cache

COUNT = click.IntRange(min=1)


def _days_or_off(context: click.Context, option: click.Parameter, value: str | None) -> int | str | None:
    return value if value in (None, "off") else COUNT(value, option, context)


def _change_limits(home: Home, days: int | str | None, trainings: int | None, refreshes: int | None) -> None:
    """Limits that are not named stay as they are."""
    setting = KEEP_EVERYTHING
    if days != "off":
        with suppress(ChamlError):  # this is how a damaged file is replaced
            setting = Retention.read(home.path)
    given = {"days": days, "trainings": trainings, "refreshes": refreshes}
    limits = {name: value for name, value in given.items() if isinstance(value, int)}
    replace(setting, **limits, on_server=True).write(home.path)


@click.command()
@click.option(
    "--days", default=7, show_default=True, type=click.IntRange(min=0), help="Keep cached results used this lately."
)
@click.option("--keep-days", metavar="N|off", callback=_days_or_off, help="The greatest age. off lifts every limit.")
@click.option("--keep-trainings", metavar="N", type=COUNT, help="The most training runs and versions.")
@click.option("--keep-refreshes", metavar="N", type=COUNT, help="The most refresh runs and versions.")
@home_option
def prune(
    days: int, keep_days: int | str | None, keep_trainings: int | None, keep_refreshes: int | None, home: str | None
) -> None:
    """Delete the runs, versions and reports that are past the home's limits, and cached results not used lately.

    The --keep options change those limits, which every training and refresh applies too. The champion, its rollbacks
    and the versions that are being served always stay.
    """
    folder = Home.at(home)
    if keep_days or keep_trainings or keep_refreshes:
        _change_limits(folder.create(), keep_days, keep_trainings, keep_refreshes)
    if not folder.exists:
        click.echo(f"There is no home at {folder.path}, and so nothing to delete.")
        return
    setting = Retention.read(folder.path)
    age, trainings, refreshes = ("no limit" if limit >= NO_LIMIT else f"{limit:,}" for limit in setting.limits)
    click.echo(f"Limits of {folder.path}. Days: {age}. Trainings: {trainings}. Refreshes: {refreshes}.")
    count, size = Cache(folder.cache).discard(min(time.time() - days * 86_400, folder.busy_since()))
    click.echo(f"Deleted {counted(count, 'cached result')}, {size / 1e6:,.1f} MB.")

    from chaml.tasks.retention.trimming import (
        apply_retention_to_all,  # MLflow takes seconds to import, and --help does without
    )

    for line in apply_retention_to_all(folder):
        click.echo(line)
