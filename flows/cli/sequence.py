"""`chaml sequence`."""

import json
from pathlib import Path
from typing import Any

import click

from chaml.flows.cli.options import absolute, config_file, home_option
from chaml.flows.cli.reading import some_reading_options
from chaml.flows.embedded import run_flow
from chaml.tasks.home.folder import Home
from chaml.tasks.home.path_lists import listed
from chaml_core.runtime.config_layers import parse_assignments, read_config_file
from chaml_core.sequences.config import READING, RECIPES, make_sequence_config
from chaml_core.storage.cache import Cache
from chaml_core.storage.urls import Location, absolute_location, location


def _load_flow() -> object:
    from chaml.flows.sequences import sequence

    return sequence


@click.command()
@click.argument("file", nargs=-1, required=True)
@click.option("--user", metavar="COL", help="Whose sequence a row is in.")
@click.option("--time", metavar="COL", help="When it happened.")
@click.option("--item", metavar="COL", help="What the GRU reads, such as a city.")
@click.option("--target", metavar="COL", help="The label to predict from the earlier rows, such as a country.")
@click.option("--step-feature", "step_features", multiple=True, metavar="COL", help="A feature of a row. Repeatable.")
@click.option("--sequence-feature", "sequence_features", multiple=True, metavar="COL", help="Of a user. Repeatable.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object, from each row's name to its figures.")
@click.option("--export", type=location, metavar="DIR", help="Save the best model to this folder too.")
@click.option("--recipe", metavar="|".join(RECIPES), help="A preset of the config.")
@click.option("--seed", type=int, metavar="N", help="Seed of the training. The split has its own, split.seed.")
@click.option("--config", "yaml", type=config_file, metavar="FILE", help="YAML file of settings.")
@click.option("--set", "assignments", multiple=True, metavar="KEY=VALUE", help="One setting. Repeatable.")
@home_option
@some_reading_options(READING)
def sequence(
    file: tuple[str, ...],
    as_json: bool,
    export: Location | None,
    recipe: str | None,
    seed: int | None,
    yaml: Path | None,
    assignments: tuple[str, ...],
    home: str | None,
    reading: dict[str, Any],
    **columns: Any,
) -> None:
    """Predict each user's next target from the earlier rows of FILE, with three baselines and four GRUs.

    --user, --time, --item and --target are needed, here or in --config. The model that is best on validation users
    is saved, for `chaml predict`.
    """
    from chaml_core.sequences.saved import SequenceManifest
    from chaml_core.sequences.stages import PreparedSequences, read_file

    flags: dict[str, Any] = {
        name: value for name, value in {"recipe": recipe, "seed": seed}.items() if value is not None
    }
    flags |= {"columns": {role: name for role, name in columns.items() if name}, "reading": reading}
    config = make_sequence_config(read_config_file(yaml) if yaml else {}, flags, parse_assignments(assignments))
    # A mistake should not wait for Prefect to start. The flow then finds the rows in the cache.
    folder, sources, target = Home.at(home), absolute(file), export and absolute_location(export)
    source = sources[0] if len(sources) == 1 else listed(sources, folder)
    if target:
        SequenceManifest.check_export(target)
    with folder.running():
        PreparedSequences.of(read_file(Cache(folder.cache), source, config, folder.forgotten()), config)
    result = run_flow(folder, _load_flow, source, config, target and str(target), str(folder.path))
    click.echo(json.dumps(result.results.test) if as_json else result.results.text())
    click.echo(f"MLflow run: {result.run_id}\nReport: {result.report}", err=as_json)
    click.echo(f"Model ({result.results.best}): {target or result.model_uri}", err=as_json)
