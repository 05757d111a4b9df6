"""Flags and output that several commands share."""

import functools
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import click

from chaml.flows.cli.reading import Command, reading_options
from chaml_core.config import RECIPES, make_config, parse_assignments, read_config_file
from chaml_core.text import printable

home_option = click.option(
    "--home", metavar="DIR", help="Folder of the cache and the embedded stores.  [default: $CHAML_HOME or .chaml]"
)
model_option = click.option(
    "--model", required=True, metavar="DIR|URI", help="A saved model's folder, or models:/NAME@champion."
)

_CONFIG_FLAGS: list[Callable[[Command], Command]] = [
    click.option("--base", multiple=True, metavar="CITY", help="A city to learn from. Repeatable."),
    click.option("--valid", multiple=True, metavar="CITY", help="A city that chooses the checkpoint. Repeatable."),
    click.option("--target", multiple=True, metavar="CITY", help="A city to test on. Repeatable."),
    click.option("--recipe", metavar="|".join(RECIPES), help="A preset of the config."),
    click.option("--recommender", metavar="NAME", help="relational (the default) or din."),
    click.option("--transfer", metavar="NAME", help="chaml (the default), haml, caml, maml, pooled, none, ..."),
    click.option("--steps", type=int, metavar="N", help="Training budget. Teachers and pretraining scale with it."),
    click.option("--seed", type=int, metavar="N", help="Seed of the training."),
    click.option("--config", "file", type=click.Path(dir_okay=False, path_type=Path), help="YAML file of settings."),
    click.option("--set", "assignments", multiple=True, metavar="KEY=VALUE", help="One setting. Repeatable."),
]


def config_options(command: Command) -> Command:
    """Add the flags that make a `TrainConfig`, which the command gets as `config`. Flags win over the file."""

    @functools.wraps(command)
    def with_config(file: Path | None, assignments: tuple[str, ...], reading: dict[str, Any], **options: Any) -> Any:
        roles = {role: list(cities) for role in ("base", "valid", "target") if (cities := options.pop(role))}
        plain = {name: options.pop(name) for name in ("recipe", "recommender", "transfer", "steps", "seed")}
        flags = {name: value for name, value in plain.items() if value is not None} | {
            "roles": roles,
            "reading": reading,
        }
        config = make_config(read_config_file(file) if file else {}, flags, parse_assignments(assignments))
        return command(config=config, **options)

    decorated = reading_options(with_config)
    for flag in reversed(_CONFIG_FLAGS):
        decorated = flag(decorated)
    return decorated


def absolute(paths: Iterable[str]) -> list[str]:
    """So that a run copied in the Prefect UI finds the files from any folder."""
    return [str(Path(path).absolute()) if path and not path.startswith("~") else path for path in paths]


def tell(notes: Iterable[str]) -> None:
    for note in notes:
        click.echo(printable(note), err=True)
