"""`chaml pretrain`."""

import click

from chaml.flows.cli.options import tell
from chaml.flows.cli.settings import set_option
from chaml_core.pipeline.config import make_config
from chaml_core.pipeline.simulated_pretraining import CITIES, SETTINGS
from chaml_core.pipeline.simulated_pretraining import pretrain as pretrain_on_simulated_cities
from chaml_core.runtime.config_layers import parse_assignments
from chaml_core.storage.urls import Location, location
from chaml_core.transfer.checkpointer import TrainingHistory


def _show(history: TrainingHistory) -> None:
    latest = history.validations[-1]
    tell([f"Step {latest.step:,}: NDCG@10 {latest.ndcg:.3f} and log-likelihood {latest.likelihood:.3f} in new cities."])


@click.command()
@click.option("--export", required=True, type=location, metavar="DIR", help="Folder for the weights.")
@click.option("--cities", default=CITIES, show_default=True, type=click.IntRange(2, 2000), help="Cities to simulate.")
@set_option
def pretrain(export: Location, cities: int, assignments: tuple[str, ...]) -> None:
    """Train starting weights on simulated cities, for `chaml train --start-from DIR`.

    With no other option, this makes the weights that chaml ships.
    """
    pretrain_on_simulated_cities(make_config(SETTINGS, parse_assignments(assignments)), cities, export, _show)
    click.echo(f"Weights: {export}")
