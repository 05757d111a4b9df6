"""`chaml inspect`: what is understood of event files, without training."""

import json
from contextlib import ExitStack
from datetime import datetime
from typing import TYPE_CHECKING, Any

import click
from rich.cells import cell_len

from chaml.flows.cli.options import home_option, tell
from chaml.flows.cli.reading import reading_options
from chaml.tasks.home.folder import Home
from chaml_core.data.config import RolesConfig, SampleConfig
from chaml_core.data.plan import Plan, plan_cities
from chaml_core.data.profile import place_points, profile_events
from chaml_core.ingest.config import ReadConfig
from chaml_core.ingest.events import read_events
from chaml_core.ingest.problems import CLOCKS
from chaml_core.ingest.report import FileReport, ReadReport
from chaml_core.pipeline.data_checks import Finding, check_data
from chaml_core.runtime.errors import ChamlError
from chaml_core.runtime.text import printable

if TYPE_CHECKING:
    from chaml_core.serving.saved_model import SavedModel

_MODEL_NAME = "chaml"
_CHAMPION = f"models:/{_MODEL_NAME}@champion"
_FILES_SHOWN = 5
_FINDINGS_SHOWN = 20
_UNUSED_SHOWN = 10
_COLUMNS_SHOWN = 30


def _iso(moment: datetime | None) -> str | None:
    return None if moment is None else moment.isoformat().replace("+00:00", "Z")


def _warnings(report: ReadReport, plan: Plan) -> list[str]:
    return [*report.warnings, *([plan.problem] if plan.problem else [])]


def _as_json(report: ReadReport, plan: Plan, findings: list[Finding], model: str | None) -> dict[str, Any]:
    shown = {"name", "events", "users", "places", "role", "reason"}
    return report.model_dump(mode="json", exclude={"future_rows", "heavy_users", "cut_off_files", "problems"}) | {
        "first": _iso(report.first),
        "last": _iso(report.last),
        "cities": [city.model_dump(include=shown) for city in plan.cities],
        "assumptions": report.assumptions,
        "warnings": _warnings(report, plan),
        "findings": [finding.model_dump() for finding in findings],
        "checked_against": model,
    }


def _describe_file(file: FileReport) -> list[str]:
    facts = [file.format, file.encoding, file.layout and f"{file.layout} layout", f"{file.rows:,} rows of {file.kind}"]
    columns = [f"  {role:<10} {column}" for role, column in file.columns.items()]
    if file.ignored:
        more = f", and {len(file.ignored) - _COLUMNS_SHOWN:,} more" if file.ignored[_COLUMNS_SHOWN:] else ""
        columns.append(f"  ignored    {', '.join(file.ignored[:_COLUMNS_SHOWN])}{more}")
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
        f"{report.categories:,} {'category' if report.categories == 1 else 'categories'}, "
        f"from {_iso(report.first)} to {_iso(report.last)}."
    )
    if any(file.ignored for file in report.files):
        lines.append("Training reads an ignored column if --place-feature, --context-feature or --weight names it.")
    if report.listed_places:
        lines.append(f"The place table lists {report.listed_places:,} places.")
    lines += [*report.assumptions, *report.losses]
    if not any(problem.code in CLOCKS for problem in report.problems):
        lines.append("No zone is assumed: every time states its own, or counts from the epoch.")
    if not report.dropped:
        lines.append("No event was dropped.")
    lines += ["", *_describe_cities(plan)]
    if warnings := _warnings(report, plan):
        lines += ["", *(f"Warning: {warning}" for warning in warnings)]
    return lines


def _describe_findings(findings: list[Finding], model: str | None) -> list[str]:
    heading = f"Data checks, against {model}" if model else "Data checks, with no champion to compare with"
    lines = ["", f"{heading}:" if findings else f"{heading}: nothing found."]
    lines += [found.labelled for found in findings[:_FINDINGS_SHOWN]]
    if rest := findings[_FINDINGS_SHOWN:]:
        lines.append(f"Findings not shown: {len(rest):,}. --json lists them all.")
    return lines


def _open_model(location: str, home: str | None, opened: ExitStack) -> "SavedModel":
    from chaml.tasks.models.opening import open_model  # PyTorch takes seconds to import

    return opened.enter_context(open_model(location, home))


def _has_registry(home: Home) -> bool:
    """Told without MLflow, which takes seconds to import and would create the home."""
    return home.database.is_file() if home.uses_own_store else home.path.is_dir()


def _open_champion(home: Home, opened: ExitStack) -> "SavedModel | None":
    """One that cannot be opened is no reason to leave the files uninspected."""
    if not _has_registry(home):
        return None
    from chaml.tasks.models.promotion import current_champion

    try:
        champion = opened.enter_context(current_champion(home, _MODEL_NAME))
    except ChamlError as error:
        tell([f"The events are not compared with a champion. {error}"])
        return None
    return champion.model if champion else None


@click.command()
@click.argument("events", nargs=-1, required=True)
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
@click.option(
    "--model", metavar="DIR|URI", help=f"Check the events against this model's.  [default: {_CHAMPION}, if any]"
)
@home_option
@reading_options
def inspect(
    events: tuple[str, ...], as_json: bool, model: str | None, home: str | None, reading: dict[str, Any]
) -> None:
    """Show what is understood of EVENTS: files, folders or globs.

    That is which column is what, the zone assumed, the rows dropped, each city's size and role, and what the
    data checks find.
    """
    folder = Home.at(home)
    if model and model.startswith("models:/") and not _has_registry(folder):
        raise ChamlError(f"{folder.path} has no registered models. Check --home, or give a model's folder.")
    forgotten = folder.forgotten()
    with ExitStack() as opened:
        champion = _open_model(model, home, opened) if model else _open_champion(folder, opened)
        known = champion.known_places if champion else None
        log = opened.enter_context(read_events(events, ReadConfig(**reading), known, forgotten))
        report, plan = log.report, plan_cities(log.connection, RolesConfig(), SampleConfig())
        profile, points = profile_events(log.connection), place_points(log.connection)
        findings = check_data(report, profile, points, champion, forgotten_users=len(forgotten.digests))
    compared = (model or _CHAMPION) if champion else None
    if as_json:
        click.echo(json.dumps(_as_json(report, plan, findings, compared)))
        return
    # The one place where an id is shown, since `chaml forget` needs it.
    users = [f"The user of {row} is {user_id!r}." for row, user_id in log.heavy_user_ids.items()][:_FINDINGS_SHOWN]
    click.echo("\n".join(map(printable, [*_as_text(report, plan), *_describe_findings(findings, compared), *users])))
