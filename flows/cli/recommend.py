"""`chaml recommend`."""

from typing import Any

import click

from chaml.flows.cli.options import home_option, model_option, tell
from chaml.flows.cli.reading import reading_options
from chaml.tasks.home.folder import Home
from chaml.tasks.models.opening import open_model
from chaml_core.ingest.config import ReadConfig
from chaml_core.ingest.controls import controls_of
from chaml_core.pipeline.recommending import recommend_to_file
from chaml_core.ranking.controls import LIST_CONTROLS, Controls
from chaml_core.storage.urls import Location, location

_LIST = "Repeatable, or a JSON array."


def _controls(flags: dict[str, Any]) -> Controls:
    for name in LIST_CONTROLS:
        lists = [getattr(controls_of({name: text}), name) or () for text in flags[name]]
        flags[name] = [item for items in lists for item in items] if lists else None
    return controls_of(flags)


@click.command()
@model_option
@click.option("--history", required=True, multiple=True, metavar="EVENTS", help="The users' events. Repeatable.")
@click.option("--requests", required=True, metavar="FILE", help="request_id, city, user_id and timestamp.")
@click.option("--k", default=10, show_default=True, type=click.IntRange(min=1), help="Places for each request.")
@click.option("--out", required=True, type=location, metavar="FILE", help=".parquet, .csv, .tsv or .jsonl.")
@click.option("--candidates", multiple=True, metavar="ID", help=f"Rank only these places. {_LIST}")
@click.option("--exclude", multiple=True, metavar="ID", help=f"Never offer these places. {_LIST}")
@click.option("--only-categories", multiple=True, metavar="NAME", help=f"Offer only these categories. {_LIST}")
@click.option(
    "--within-km", metavar="KM", help="Offer only places this near to the user's position, or else last place."
)
@click.option("--new-only", is_flag=True, help="Offer no place that is in the user's history.")
@click.option("--details", is_flag=True, help="Add name, category, lat, lon, distance_km, reason and probability.")
@home_option
@reading_options
def recommend(
    model: str,
    history: tuple[str, ...],
    requests: str,
    k: int,
    out: Location,
    details: bool,
    home: str | None,
    reading: dict[str, Any],
    **flags: Any,
) -> None:
    """Write the best places for each request. A request sees its user's strictly earlier events, and no others.

    Controls hold for all requests. A request may have its own too, in columns of the same names.
    """
    config, controls, forgotten = ReadConfig(**reading), _controls(flags), Home.at(home).forgotten()
    with open_model(model, home) as saved:
        tell(recommend_to_file(saved, history, requests, k, out, config, controls, details, forgotten))
