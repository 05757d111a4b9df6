"""`chaml recommend`."""

from pathlib import Path
from typing import Any

import click

from chaml.flows.cli.options import home_option, model_option, tell
from chaml.flows.cli.reading import reading_options
from chaml.tasks.models import open_model
from chaml_core.ingest.config import ReadConfig
from chaml_core.serving.output import recommend_to_file


@click.command()
@model_option
@click.option("--history", required=True, multiple=True, metavar="EVENTS", help="The users' events. Repeatable.")
@click.option("--requests", required=True, metavar="FILE", help="request_id, city, user_id and timestamp.")
@click.option("--k", default=10, show_default=True, type=click.IntRange(min=1), help="Places for each request.")
@click.option(
    "--out", required=True, type=click.Path(path_type=Path), metavar="FILE", help=".parquet, .csv, .tsv or .jsonl."
)
@home_option
@reading_options
def recommend(
    model: str, history: tuple[str, ...], requests: str, k: int, out: Path, home: str | None, reading: dict[str, Any]
) -> None:
    """Write the best places for each request. A request sees its user's strictly earlier events, and no others."""
    with open_model(model, home) as saved:
        tell(recommend_to_file(saved, history, requests, k, out, ReadConfig(**reading)))
