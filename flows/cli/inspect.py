"""`chaml inspect`: what is understood of event files, without training."""

import json
from datetime import datetime
from typing import Any

import click
from rich.cells import cell_len

from chaml.flows.cli.reading import reading_options
from chaml_core.data.config import RolesConfig, SampleConfig
from chaml_core.data.plan import Plan, plan_cities
from chaml_core.ingest.config import ReadConfig
from chaml_core.ingest.events import read_events
from chaml_core.ingest.report import FileReport, ReadReport
from chaml_core.runtime.text import printable

_FILES_SHOWN = 5
_UNUSED_SHOWN = 10


def _iso(moment: datetime | None) -> str | None:
    return None if moment is None else moment.isoformat().replace("+00:00", "Z")


def _warnings(report: ReadReport, plan: Plan) -> list[str]:
    return [*report.warnings, *([plan.problem] if plan.problem else [])]


def _as_json(report: ReadReport, plan: Plan) -> dict[str, Any]:
    shown = {"name", "events", "users", "places", "role", "reason"}
    return report.model_dump(mode="json") | {
        "first": _iso(report.first),
        "last": _iso(report.last),
        "cities": [city.model_dump(include=shown) for city in plan.cities],
        "warnings": _warnings(report, plan),
    }


def _describe_file(file: FileReport) -> list[str]:
    facts = [file.format, file.encoding, file.layout and f"{file.layout} layout", f"{file.rows:,} rows of {file.kind}"]
    columns = [f"  {role:<10} {column}" for role, column in file.columns.items()]
    return [f"{file.name}: {', '.join(filter(None, facts))}", *columns, ""]


def _describe_cities(plan: Plan) -> list[str]:
    unused = [city for city in plan.cities if city.role == "unused"]
    cities = [city for city in plan.cities if city.role != "unused"] + unused[:_UNUSED_SHOWN]
    rows = [("City", "Events", "Users", "Places", "Role")]
    for city in cities:
        role = f"{city.role}: {city.reason}" if city.reason else city.role
        rows.append((printable(city.name), f"{city.events:,}", f"{city.users:,}", f"{city.places:,}", role))
    width = max(cell_len(row[0]) for row in rows)
    lines = [
        f"{name}{' ' * (width - cell_len(name))} {events:>10} {users:>9} {places:>9}  {role}"
        for name, events, users, places, role in rows
    ]
    if rest := unused[_UNUSED_SHOWN:]:
        events = sum(city.events for city in rest)
        lines.append(f"Unused cities not shown: {len(rest):,}, with {events:,} events. --json lists them all.")
    return lines


def _as_text(report: ReadReport, plan: Plan) -> list[str]:
    lines = [line for file in report.files[:_FILES_SHOWN] for line in _describe_file(file)]
    if len(report.files) > _FILES_SHOWN:
        lines += [f"Files not shown: {len(report.files) - _FILES_SHOWN:,}. --json lists them all.", ""]
    lines.append(
        f"{report.events:,} events, {report.users:,} users, {report.places:,} places, "
        f"from {_iso(report.first)} to {_iso(report.last)}."
    )
    if report.listed_places:
        lines.append(f"The place table lists {report.listed_places:,} places.")
    lines += [note for note in report.notes() if note not in report.warnings]
    if not any(note.startswith("Times state no zone") for note in report.assumptions):
        lines.append("No zone is assumed: every time states its own, or counts from the epoch.")
    if not report.dropped:
        lines.append("No event was dropped.")
    lines += ["", *_describe_cities(plan)]
    if warnings := _warnings(report, plan):
        lines += ["", *(f"Warning: {warning}" for warning in warnings)]
    return lines


@click.command()
@click.argument("events", nargs=-1, required=True)
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
@reading_options
def inspect(events: tuple[str, ...], as_json: bool, reading: dict[str, Any]) -> None:
    """Show what is understood of EVENTS: files, folders or globs.

    That is which column is what, the zone assumed, the rows dropped, and each city's size and role.
    """
    with read_events(events, ReadConfig(**reading)) as log:
        report, plan = log.report, plan_cities(log.connection, RolesConfig(), SampleConfig())
    if as_json:
        click.echo(json.dumps(_as_json(report, plan)))
    else:
        click.echo("\n".join(map(printable, _as_text(report, plan))))
