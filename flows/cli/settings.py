"""The flags of the commands that train."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from chaml.flows.cli.options import absolute, config_file
from chaml.flows.cli.reading import Command, reading_options
from chaml_core.pipeline.config import AUTO, RANDOM, RECIPES, SHIPPED, make_config
from chaml_core.runtime.config_layers import merged, parse_assignments, read_config_file


def _model_or_word(_context: click.Context, _option: click.Parameter, given: str | None) -> str | None:
    is_path = given and given not in (AUTO, SHIPPED, RANDOM) and not given.startswith("models:/")
    return absolute([given])[0] if given and is_path else given


file_option = click.option("--config", "file", type=config_file, metavar="FILE", help="YAML file of settings.")
set_option = click.option("--set", "assignments", multiple=True, metavar="KEY=VALUE", help="One setting. Repeatable.")
_CONFIG_FLAGS: list[Callable[[Command], Command]] = [
    click.option("--base", multiple=True, metavar="CITY", help="A city to learn from. Repeatable."),
    click.option("--valid", multiple=True, metavar="CITY", help="A city that chooses the checkpoint. Repeatable."),
    click.option("--target", multiple=True, metavar="CITY", help="A city to test on. Repeatable."),
    click.option("--recipe", metavar="|".join(RECIPES), help="A preset of the config."),
    click.option("--recommender", metavar="NAME", help="relational (the default), din, hgn, context-gru, ..."),
    click.option("--transfer", metavar="NAME", help="chaml (the default), haml, caml, maml, finetune, none, ..."),
    click.option(
        "--start-from",
        metavar="DIR|URI|random",
        callback=_model_or_word,
        help="A model whose starting weights training starts from.  [default: the weights that chaml ships]",
    ),
    click.option("--steps", type=int, metavar="N", help="Training budget. Teachers and pretraining scale with it."),
    click.option("--seed", type=int, metavar="N", help="Seed of the training."),
    click.option(
        "--place-feature",
        "place_features",
        multiple=True,
        metavar="COLUMN",
        help="Of places: a rating, say. Repeatable.",
    ),
    click.option(
        "--context-feature",
        "context_features",
        multiple=True,
        metavar="COLUMN",
        help="Of events and requests: the weather, say. Repeatable.",
    ),
    click.option("--weight", metavar="COLUMN", help="How much each event counts."),
    file_option,
    set_option,
]


def settings_options(command: Command) -> Command:
    """Add the flags of a `TrainConfig`. The command gets `settings`: those that were given. Flags win over the file."""

    @functools.wraps(command)
    def with_settings(file: Path | None, assignments: tuple[str, ...], reading: dict[str, Any], **options: Any) -> Any:
        roles = {role: list(cities) for role in ("base", "valid", "target") if (cities := options.pop(role))}
        plain = {
            name: options.pop(name) for name in ("recipe", "recommender", "transfer", "start_from", "steps", "seed")
        }
        signals = {name: list(given) for name in ("place_features", "context_features") if (given := options.pop(name))}
        signals |= {} if (weight := options.pop("weight")) is None else {"weight": weight}
        flags = {name: value for name, value in plain.items() if value is not None} | {
            "roles": roles,
            "reading": reading,
            "signals": signals,
        }
        settings = merged(read_config_file(file) if file else {}, flags, parse_assignments(assignments))
        return command(settings=settings, **options)

    decorated = reading_options(with_settings)
    for flag in reversed(_CONFIG_FLAGS):
        decorated = flag(decorated)
    return decorated


def config_options(command: Command) -> Command:
    """Add the same flags, and give the command the whole `config`."""

    @functools.wraps(command)
    def with_config(settings: dict[str, Any], **options: Any) -> Any:
        return command(config=make_config(settings), **options)

    return settings_options(with_config)
