"""`chaml train`."""

import click

from chaml.flows.cli.options import absolute, home_option
from chaml.flows.cli.settings import config_options
from chaml.flows.embedded import run_training
from chaml.tasks.home import Home
from chaml.tasks.state import TrainingState
from chaml_core.ingest.sources import source_files
from chaml_core.pipeline.config import TrainConfig
from chaml_core.pipeline.dataset import read_dataset
from chaml_core.pipeline.stage import Runner
from chaml_core.runtime.text import printable
from chaml_core.serving.saved_model import ModelManifest
from chaml_core.storage.cache import Cache
from chaml_core.storage.urls import Location, absolute_location, location


def train_and_print(events: list[str], config: TrainConfig, export: Location | None, home: Home) -> None:
    result = run_training(events, config, export, home)
    from chaml_core.reports.results_table import results_text

    click.echo(results_text(result.summary, printable(config.label)))
    click.echo("\n".join(map(printable, result.verdict.lines())))
    click.echo(f"MLflow run: {result.run_id}\nReport: {result.report}")
    if export:
        click.echo(f"Model: {export}")


@click.command()
@click.argument("events", nargs=-1, required=True)
@click.option("--export", type=location, metavar="DIR", help="Save the model to this folder too.")
@home_option
@config_options
def train(events: tuple[str, ...], export: Location | None, home: str | None, config: TrainConfig) -> None:
    """Train on EVENTS (files, folders or globs), test on the target cities, and register the model.

    Cities that are given no role get one by size. After an interruption, the same command resumes.
    """
    # A mistake should not wait for Prefect to start. The flow then finds the events in the cache.
    folder, sources, export = Home.at(home), absolute(events), absolute_location(export) if export else None
    source_files(sources)
    if export:
        ModelManifest.check_export(export)
    earlier = TrainingState.read(folder, config.gate.model_name).plan
    read_dataset(Runner(Cache(folder.create().cache)), sources, config, folder.forgotten(), earlier)
    train_and_print(sources, config, export, folder)
