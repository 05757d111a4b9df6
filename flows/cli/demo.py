"""`chaml demo`."""

from pathlib import Path

import click

from chaml.flows.cli.options import home_option, tell
from chaml.flows.cli.train import train_and_print
from chaml.tasks.home.folder import Home
from chaml_core.data.simulator import demo_cities, simulate
from chaml_core.pipeline.config import make_config
from chaml_core.runtime.errors import ChamlError
from chaml_core.storage.files import atomic_file
from chaml_core.storage.urls import local_path

STEPS = 150


@click.command()
@click.option(
    "--out",
    type=lambda given: local_path(given, "The demo's folder"),
    metavar="DIR",
    default="chaml-demo",
    show_default=True,
    help="Folder for the events, requests and model.",
)
@home_option
def demo(out: Path, home: str | None) -> None:
    """Train on nine simulated cities and show some recommendations. Nothing is downloaded."""
    out, events = out.absolute(), simulate(demo_cities())
    smallest = events[events["city"] == events["city"].iloc[-1]]
    requests = smallest.groupby("user_id").tail(1).head(2)[["city", "user_id", "user_lat", "user_lon"]]
    requests = requests.assign(
        request_id=["breakfast", "evening"], timestamp=["2024-05-01T08:00-09:00", "2024-05-01T22:00-09:00"]
    )
    files = {out / "events.csv": events.to_csv(index=False), out / "requests.csv": requests.to_csv(index=False)}
    for path, text in files.items():
        if path.exists() and path.read_bytes() != text.encode():
            raise ChamlError(f"{path} is not the demo's own, and would be lost. Give another --out.")
    for path, text in files.items():
        with atomic_file(path) as draft:
            draft.write_bytes(text.encode())
    tell([f"Simulated {len(events):,} map searches: {out / 'events.csv'}"])
    config = make_config(
        {"steps": STEPS, "label": "simulated data", "gate": {"model_name": "chaml-demo"}, "meta": {"validations": 4}}
    )
    train_and_print([str(out / "events.csv")], config, out / "model", Home.at(home))

    from chaml_core.api import load_model

    lists = load_model(out / "model").recommend(smallest, requests, k=3)
    places = smallest[["poi_id", "category"]].drop_duplicates()
    click.echo("\nRecommendations (simulated data):")
    click.echo(lists.merge(places, how="left").drop(columns="source").round(2).to_string(index=False))
