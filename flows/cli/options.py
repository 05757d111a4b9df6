"""Flags and output that several commands share."""

from collections.abc import Iterable
from pathlib import Path

import click

from chaml_core.runtime.text import printable
from chaml_core.storage.urls import absolute_location, local_path

home_option = click.option(
    "--home", metavar="DIR", help="Folder of the cache and the embedded stores.  [default: $CHAML_HOME or .chaml]"
)
model_option = click.option(
    "--model", required=True, metavar="DIR|URI", help="A saved model's folder or its URL, or models:/NAME@champion."
)


def absolute(paths: Iterable[str]) -> list[str]:
    """So that a run copied in the Prefect UI finds the files from any folder."""
    return [str(absolute_location(path)) if path and not path.startswith("~") else path for path in paths]


def config_file(given: str) -> Path:
    return local_path(given, "A config file")


def tell(notes: Iterable[str]) -> None:
    for note in notes:
        click.echo(printable(note), err=True)
