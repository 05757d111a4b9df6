"""`chaml refresh`."""

from pathlib import Path
from typing import Any

import click

from chaml.flows.cli.options import absolute, home_option
from chaml.flows.cli.reading import reading_options
from chaml.flows.cli.settings import file_option, set_option
from chaml.flows.embedded import run_flow
from chaml.tasks.home.folder import Home
from chaml_core.ingest.sources import source_files
from chaml_core.pipeline.config import make_config
from chaml_core.runtime.config_layers import merged, parse_assignments, read_config_file
from chaml_core.runtime.errors import ChamlError
from chaml_core.runtime.text import printable


def _load_flow() -> object:
    from chaml.flows.refreshing import refresh

    return refresh


@click.command()
@click.argument("events", nargs=-1, required=True)
@click.option("--drop-city", "drop", multiple=True, metavar="NAME", help="Stop serving a city, for good. Repeatable.")
@click.option("--restore-city", "restore", multiple=True, metavar="NAME", help="Undo --drop-city. Repeatable.")
@home_option
@file_option
@set_option
@reading_options
def refresh(
    events: tuple[str, ...],
    drop: tuple[str, ...],
    restore: tuple[str, ...],
    home: str | None,
    file: Path | None,
    assignments: tuple[str, ...],
    reading: dict[str, Any],
) -> None:
    """Bring the champion's counts and catalogues up to date from EVENTS, and keep its starting weights.

    EVENTS is the whole log, as for `chaml train`, and new cities are added. The result becomes champion unless a check
    of the data finds something serious. Of the settings, only `reading` and `gate` are read.
    """
    settings = merged(read_config_file(file) if file else {}, {"reading": reading}, parse_assignments(assignments))
    config, folder, sources = make_config(settings), Home.at(home), absolute(events)
    source_files(sources)
    if not folder.exists:
        raise ChamlError(f"There is no home folder {folder.path}. Check --home, or run `chaml train` first.")
    verdict = run_flow(folder, _load_flow, sources, config, str(folder.path), list(drop), list(restore))
    click.echo("\n".join(map(printable, verdict.lines())))
