"""The flags of every command that reads users' files."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import click

from chaml_core.ingest.config import ReadConfig
from chaml_core.storage.urls import absolute_location

Command = Callable[..., Any]


def _absolute(_context: click.Context, _option: click.Parameter, path: str | None) -> str | None:
    return None if path is None else str(absolute_location(path))


def _column_map(_context: click.Context, _option: click.Parameter, pairs: tuple[str, ...]) -> dict[str, str] | None:
    columns = {}
    for pair in pairs:
        role, equals, name = pair.partition("=")
        if not equals:
            raise click.BadParameter(f"write ROLE=NAME, such as user_id=Member, not {pair!r}.")
        columns[role.strip()] = name
    return columns or None


def _listed(_context: click.Context, _option: click.Parameter, values: tuple[str, ...]) -> list[str] | None:
    return list(values) or None


def _finite(_context: click.Context, _option: click.Parameter, number: float | None) -> float | None:
    if number is not None and math.isnan(number):  # NaN passes every range check
        raise click.BadParameter("give a number.")
    return number


# Flag and click's arguments, by ReadConfig field. The help is the field's description unless given here.
_FLAGS: dict[str, tuple[str, dict[str, Any]]] = {
    "places": ("--places", {"metavar": "FILE", "callback": _absolute}),
    "city": ("--city", {"metavar": "NAME"}),
    "columns": (
        "--column",
        {
            "metavar": "ROLE=NAME",
            "multiple": True,
            "callback": _column_map,
            "help": "The column, by name or position from 1, that fills a role, such as user_id=Member. "
            "Start the role with 'places.' or 'requests.' for that file alone. Repeatable.",
        },
    ),
    "time_format": ("--time-format", {"metavar": "FORMAT"}),
    "date_order": ("--date-order", {"type": click.Choice(["day", "month"])}),
    "timezone": ("--timezone", {"metavar": "ZONE"}),
    "encoding": ("--encoding", {"metavar": "NAME"}),
    "table": ("--table", {"metavar": "NAME"}),
    "group_cities": ("--group-cities", {"type": click.Choice(["auto", "always", "never"])}),
    "radius_km": ("--radius-km", {"type": click.FloatRange(1, 1000), "metavar": "KM", "callback": _finite}),
    "max_bad_share": ("--max-bad-share", {"type": click.FloatRange(0, 1), "metavar": "SHARE", "callback": _finite}),
    "keep_words": ("--keep-word", {"metavar": "WORD", "multiple": True, "callback": _listed}),
    "trust": ("--trust", {"type": click.Choice(["ids", "points", "times"]), "multiple": True, "callback": _listed}),
    "rejects": ("--rejects", {"metavar": "FILE", "callback": _absolute}),
}


def _help(name: str) -> str:
    field = ReadConfig.model_fields[name]
    return f"{field.description}" + (f"  [default: {field.default}]" if field.default else "")


def reading_options(command: Command, names: Sequence[str] = tuple(_FLAGS)) -> Command:
    """Add the reading flags. The command gets `reading`: the `ReadConfig` fields that the user gave, and no others."""

    @functools.wraps(command)
    def with_reading(*args: Any, **options: Any) -> Any:
        flags = {name: options.pop(name) for name in names}
        return command(*args, reading={name: value for name, value in flags.items() if value is not None}, **options)

    for name in reversed(names):
        flag, arguments = _FLAGS[name]
        with_reading = click.option(flag, name, **{"help": _help(name), **arguments})(with_reading)
    return with_reading


def some_reading_options(names: Sequence[str]) -> Callable[[Command], Command]:
    return functools.partial(reading_options, names=names)
