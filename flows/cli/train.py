"""`chaml train`."""

import click

from chaml.flows.cli.options import absolute, home_option
from chaml.flows.cli.settings import config_options
from chaml.flows.embedded import run_flow
from chaml.tasks.home.folder import Home
from chaml_core.ingest.sources import source_files
from chaml_core.pipeline.config import TrainConfig
from chaml_core.runtime.text import printable
from chaml_core.serving.model_format import ModelManifest
from chaml_core.storage.urls import Location, absolute_location, location


def _load_flow() -> object:
    from chaml.flows.training import train

    return train


def train_and_print(events: list[str], config: TrainConfig, export: Location | None, home: Home) -> None:
    result = run_flow(home, _load_flow, events, config, str(export) if export else None, str(home.path))
    from chaml_core.reports.results_table import results_text

    click.echo(results_text(result.summary, printable(config.label)))
    click.echo("\n".join(map(printable, result.verdict.lines())))
    click.echo(f"MLflow run: {result.run_id}\nReport: {result.report}")
    if result.exported:
        click.echo(f"Model: {export}")


@click.command()
@click.argument("events", nargs=-1)
@click.option(
    "--export",
    type=location,
    metavar="DIR",
    help="Save the model here too, unless it is held. One that is not promoted replaces no earlier model.",
)
@home_option
@config_options
def train(events: tuple[str, ...], export: Location | None, home: str | None, config: TrainConfig) -> None:
    """Train on EVENTS (files, folders or globs), test on the target cities, and register the model.

    With --places, no events are needed. Cities that are given no role get one by size. After an interruption, the
    same command resumes.
    """
    folder, sources, export = Home.at(home), absolute(events), absolute_location(export) if export else None
    if not sources and not config.reading.place_tables:
        raise click.UsageError("Give EVENTS, a place table (--places FILE), or both.")
    source_files([*sources, *config.reading.place_tables])  # a wrong path should not wait for Prefect to start
    if export:
        ModelManifest.check_export(export)
    train_and_print(sources, config, export, folder)
