"""`chaml predict`."""

from typing import Any

import click

from chaml.flows.cli.options import home_option, tell
from chaml.flows.cli.reading import some_reading_options
from chaml.tasks.home.folder import Home
from chaml.tasks.models.sequence_models import open_sequence_model
from chaml_core.ingest.config import ReadConfig
from chaml_core.sequences.config import READING
from chaml_core.sequences.predicting import predict_to_file
from chaml_core.storage.urls import Location, location


@click.command()
@click.argument("file")
@click.option("--model", required=True, metavar="DIR|URI", help="What `chaml sequence` saved: a folder, or runs:/...")
@click.option("--k", default=10, show_default=True, type=click.IntRange(min=1), help="Labels for each user.")
@click.option("--out", required=True, type=location, metavar="FILE", help=".parquet, .csv, .tsv or .jsonl.")
@home_option
@some_reading_options(READING)
def predict(file: str, model: str, k: int, out: Location, home: str | None, reading: dict[str, Any]) -> None:
    """Write the likeliest next labels for each user in FILE, which has the training file's columns.

    Every row is input. The target column is not needed.
    """
    saved, forgotten = open_sequence_model(model, home), Home.at(home).forgotten()
    tell(predict_to_file(saved, file, k, out, ReadConfig(**reading), forgotten))
