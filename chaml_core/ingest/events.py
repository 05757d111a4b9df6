"""Reads events, for training or as the history that a saved model is given."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

import duckdb
import pyarrow as pa

from chaml_core.ingest.config import ReadConfig
from chaml_core.ingest.rejects import Loss, account_for_rejects, count_by_reason
from chaml_core.ingest.report import ReadReport
from chaml_core.ingest.roles import EVENTS, PLACES
from chaml_core.ingest.sources import Source, source_files
from chaml_core.ingest.spellings import unify_spellings
from chaml_core.ingest.staging import Staging
from chaml_core.ingest.swaps import check_for_swaps
from chaml_core.ingest.times import check_timezone, describe_clocks, release_times, settle_times
from chaml_core.runtime.errors import ChamlError
from chaml_core.storage.database import connect

_WORKING_COLUMNS = ("file", "line", "listed", "zoneless", "lost_position", "problem", "value")


@dataclass(frozen=True)
class EventLog:
    """The tables on `connection`, in no particular order:

    events(city, user_id, poi_id, time_us, utc_offset, lat, lon, category, user_lat, user_lon), where `time_us` is
    UTC in epoch microseconds and `utc_offset` the seconds to add for local time at the place;
    listed_places(city, poi_id, lat, lon, category), the place table's rows.
    """

    connection: duckdb.DuckDBPyConnection
    report: ReadReport


def _stage(staging: Staging, sources: Sequence[Source], known_places: pa.Table | None) -> None:
    config = staging.config
    check_timezone(config.timezone)
    rejects = [Path(config.rejects)] if config.rejects else []
    places = config.place_tables
    staging.add(sources, EVENTS, leave_out=[*source_files(places), *rejects])
    staging.add(places, PLACES, leave_out=rejects)
    check_for_swaps(staging)
    unify_spellings(staging, known_places)
    if places:
        if not any(file.kind is PLACES and file.report.rows for file in staging.files):
            raise ChamlError(f"The place table {config.places or 'DataFrame'} has no rows.")
        # A table with no coordinates only lends its categories and cities.
        located = [number for number, file in enumerate(staging.files) if "lat" in file.report.columns]
        staging.run("borrow_from_places", located_files=located)


def _require_coordinates(staging: Staging) -> None:
    if any(file.kind is PLACES and "lat" in file.report.columns for file in staging.files):
        return
    for file in staging.files:
        if file.kind is EVENTS and file.report.rows and "lat" not in file.report.columns:
            raise ChamlError(
                f"{file.report.name} has no columns for lat and lon. Give a place table that has them "
                "(--places FILE), or name them (--column lat=NAME --column lon=NAME)."
            )


def _match_model(staging: Staging, known_places: pa.Table) -> None:
    config = staging.config
    policy = {
        "radius_km": config.radius_km,
        "trust_labels": config.city is not None or config.group_cities == "never",
        "ignore_labels": config.city is None and config.group_cities == "always",
    }
    staging.connection.register("known_places", known_places)
    staging.run("borrow_from_model", **policy)
    if staging.run("outside_model")[0][0]:
        staging.run("nearest_model_city", **policy)
    staging.connection.unregister("known_places")


def _give_cities(staging: Staging) -> None:
    ((unlabelled, several_labels),) = staging.run("label_survey")
    if unlabelled or (several_labels and staging.config.group_cities != "never"):
        from chaml_core.ingest.cities import group_cities  # SciPy takes a moment to load

        group_cities(staging, unlabelled)


def _moment(time_us: int | None) -> datetime | None:
    return None if time_us is None else datetime.fromtimestamp(0, UTC) + timedelta(microseconds=time_us)


def _warn_about_ids(staging: Staging, losses: list[Loss]) -> None:
    """Ids are never rewritten, so the marks of a careless export are only pointed out."""
    warn = staging.warnings.append
    for role, rounded, placeholder, floated in staging.run("doubtful_ids"):
        if rounded:
            warn(f"Ids such as {rounded!r} look rounded by a spreadsheet, which merges distinct ids.")
        if placeholder:
            warn(f"The {role} {placeholder!r} is read as an id. If it stands for no value, leave the cell empty.")
        if floated:
            warn(
                f"Every {role} ends in '.0'. Ids are text: {floated!r} does not match {floated[:-2]!r} in other files."
            )
    for loss in losses:
        report = staging.files[loss.file].report
        if loss.reason == "unknown_place" and 2 * loss.rows > report.rows:
            warn(
                f"{report.name}: most rows have a place that the model lacks, such as {loss.value!r}. "
                "Ids are text: 7 is not 007 or 7.0."
            )


def _report(staging: Staging, losses: list[Loss]) -> ReadReport:
    config = staging.config
    ((events, users, places, first, last, listed, zoneless, lost_positions, dates_only),) = staging.run("summary")
    if events:
        describe_clocks(staging, zoneless)
    if config.encoding is None and any(file.report.encoding == "Windows-1252" for file in staging.files):
        staging.assumptions.append("Text that is not UTF-8 is read as Windows-1252. If names look wrong: --encoding.")
    if config.city and any("city" in file.report.columns for file in staging.files):
        staging.assumptions.append(f"The city column is ignored: --city puts every row in {config.city!r}.")
    if lost_positions:
        staging.warnings.append(f"Events kept without their unusable user_lat and user_lon: {lost_positions:,}.")
    if dates_only and events > 1:
        staging.warnings.append("Every time is midnight. Without the time of day, one day's visits have no order.")
    _warn_about_ids(staging, losses)
    return ReadReport(
        events=events,
        users=users,
        places=places,
        first=_moment(first),
        last=_moment(last),
        dropped=count_by_reason(staging, losses, EVENTS),
        listed_places=listed,
        dropped_places=count_by_reason(staging, losses, PLACES),
        files=[file.report for file in staging.files],
        assumptions=staging.assumptions,
        warnings=list(dict.fromkeys(staging.warnings)),
    )


@contextmanager
def _read(sources: Sequence[Source], config: ReadConfig, known_places: pa.Table | None) -> Iterator[EventLog]:
    with connect() as connection:
        staging = Staging(connection, config)
        _stage(staging, sources, known_places)
        if known_places is None:
            _require_coordinates(staging)
        else:
            _match_model(staging, known_places)
        settle_times(staging)
        staging.run("judge_events")
        release_times(staging)
        staging.run("reject_problems")
        staging.run("delete_problems")
        if known_places is None:
            _give_cities(staging)
        staging.run("reject_duplicates")
        staging.run("delete_duplicates")
        report = _report(staging, account_for_rejects(staging))
        if known_places is None and not report.events:
            names = ", ".join(file.name for file in report.files[:5] if file.kind == EVENTS.name)
            raise ChamlError(f"{names or 'The input'}: no events. " + " ".join(report.notes() or ["It has no rows."]))
        staging.run("listed_places")
        connection.execute("DELETE FROM events WHERE listed; DROP TABLE rejected")
        for column in _WORKING_COLUMNS:
            connection.execute(f"ALTER TABLE events DROP COLUMN {column}")
        yield EventLog(connection, report)


def read_events(sources: Sequence[Source], config: ReadConfig) -> AbstractContextManager[EventLog]:
    """Read events from files, folders, globs and DataFrames. A mistake in them raises `ChamlError`."""
    return _read(sources, config, None)


def read_history(
    sources: Sequence[Source], config: ReadConfig, known_places: pa.Table
) -> AbstractContextManager[EventLog]:
    """Read events for a saved model, whose catalogue (city, poi_id, lat, lon, category) is `known_places`.

    The input may be empty. The catalogue supplies what a row lacks, and the model's cities stand in for grouping.
    A row labelled with a city that the model lacks, and far from those that it has, keeps its label.
    """
    return _read(sources, config, known_places)
