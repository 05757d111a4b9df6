"""Reads events, for training or to evaluate a saved model."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import duckdb
import pyarrow as pa

from chaml_core.data.forgotten import NOBODY, ForgottenUsers
from chaml_core.data.signal_config import NO_SIGNALS, PLACE_SIGNALS, SignalConfig
from chaml_core.ingest.config import ReadConfig
from chaml_core.ingest.findings import DoubtfulIds, Findings, Totals, add_notes, make_report
from chaml_core.ingest.history import clean_history
from chaml_core.ingest.history_rows import read_rows, stage_events
from chaml_core.ingest.known_places import KnownPlaces
from chaml_core.ingest.rejects import account_for_rejects
from chaml_core.ingest.report import ReadReport
from chaml_core.ingest.roles import EVENTS, PLACES
from chaml_core.ingest.screening import drop_dominant_users, drop_future_rows, latest_time_us, mark_forgotten
from chaml_core.ingest.signals import missing_signals
from chaml_core.ingest.sources import Source
from chaml_core.ingest.staging import Staging
from chaml_core.ingest.times import check_offsets, release_times, settle_times
from chaml_core.runtime.errors import ChamlError

_WORKING_COLUMNS = ("file", "line", "listed", "zoneless", "lost_position", "problem", "value")
_NO_PLACES = pa.schema(
    {"city": pa.string(), "poi_id": pa.string(), "lat": pa.float64(), "lon": pa.float64(), "category": pa.string()}
).empty_table()


@dataclass(frozen=True)
class EventLog:
    """The tables on `connection`, in no particular order:

    events(city, user_id, poi_id, time_us, utc_offset, lat, lon, category, user_lat, user_lon), where `time_us` is
    UTC in epoch microseconds and `utc_offset` the seconds to add for local time at the place;
    listed_places(city, poi_id, lat, lon, category, name, closed), the place table's rows;
    in both, `place_signals` and `event_signals` if such signals were asked for;
    and from `read_events`, dominant_users(city, user_id, events), whose events were dropped.
    """

    connection: duckdb.DuckDBPyConnection
    report: ReadReport


def _refuse_unordered_pairs(staging: Staging) -> None:
    for file in sorted(staging.files, key=lambda file: file.kind is not PLACES):
        pairs = [name.removeprefix("first of ") for name in file.report.ignored if name.startswith("first of ")]
        if pairs and "lat" not in file.report.columns:
            lat, lon = file.kind.option("lat", f"first of {pairs[0]}"), file.kind.option("lon", f"second of {pairs[0]}")
            raise ChamlError(
                f"{file.report.name}: {pairs[0]!r} holds two numbers, and nothing says which is the latitude. "
                f"If it is the first, give {lat} {lon} and otherwise swap the two."
            )


def _require_coordinates(staging: Staging) -> None:
    if any(file.kind is PLACES and "lat" in file.report.columns for file in staging.files):
        return
    _refuse_unordered_pairs(staging)
    tables = [file.report.name for file in staging.files if file.kind is PLACES]
    for file in staging.files:
        if file.kind is EVENTS and file.report.rows and "lat" not in file.report.columns:
            if tables:
                raise ChamlError(
                    f"The place table {tables[0]} has no columns for lat and lon, and nor has {file.report.name}. "
                    f"Name them: {PLACES.option('lat')} {PLACES.option('lon')}"
                )
            raise ChamlError(
                f"{file.report.name} has no columns for lat and lon. Give a place table that has them "
                "(--places FILE), or name them (--column lat=NAME --column lon=NAME)."
            )


def _refuse_negative_weights(staging: Staging) -> None:
    for file, line in staging.run("first_negative_weight") if staging.signals.weight else ():
        weight = staging.signals.weight
        raise ChamlError(f"{staging.files[file].at(line)}: {weight!r} has negative values, and a weight is 0 or more.")


def _give_cities(staging: Staging, known_cities: Collection[str]) -> None:
    ((unlabelled, several_labels),) = staging.run("label_survey")
    if known_cities and not unlabelled:
        labels = staging.connection.sql("SELECT DISTINCT city FROM events").fetchall()
        if all(label in known_cities for (label,) in labels):
            return  # a model's own cities are never regrouped
    if unlabelled or (several_labels and staging.config.group_cities != "never"):
        from chaml_core.ingest.cities import group_cities  # SciPy takes a moment to load

        group_cities(staging, unlabelled)


def _report(staging: Staging) -> ReadReport:
    losses = account_for_rejects(staging)
    ((events, users, places, first, last, listed, categories, zoneless, lost_positions, dates_only),) = staging.run(
        "summary"
    )
    doubtful = [DoubtfulIds(*row) for row in staging.run("doubtful_ids")]
    add_notes(staging, losses, Findings(events, zoneless, lost_positions, dates_only, doubtful))
    return make_report(staging, losses, Totals(events, users, places, first, last, listed, categories))


def _cut_off_files(staging: Staging) -> list[str]:
    # A binary file that is cut off cannot be opened at all.
    lines = [staging.last_lines.get(n) if file.report.encoding else None for n, file in enumerate(staging.files)]
    return [staging.files[file].report.name for (file,) in staging.run("cut_off_files", last_lines=lines)]


def _clean(staging: Staging, known_cities: Collection[str] = (), forgotten: ForgottenUsers = NOBODY) -> ReadReport:
    """Turn the staged rows into the tables of an `EventLog`."""
    settle_times(staging)
    check_offsets(staging)
    staging.run("judge_events")
    release_times(staging)
    mark_forgotten(staging, forgotten)
    staging.run("drop_unusable")
    _give_cities(staging, known_cities)
    future_rows = drop_future_rows(staging)
    staging.run("drop_duplicates")
    heavy_users = drop_dominant_users(staging)
    report = _report(staging)
    report.future_rows, report.heavy_users, report.cut_off_files = future_rows, heavy_users, _cut_off_files(staging)
    staging.run("listed_places", has_place_table=bool(staging.config.place_tables))
    staging.connection.execute("DELETE FROM events WHERE listed; DROP TABLE rejected")
    unused = [column for column, names in staging.signals.lists.items() if not names]
    if PLACE_SIGNALS in unused:
        staging.connection.execute(f"ALTER TABLE listed_places DROP COLUMN {PLACE_SIGNALS}")
    if staging.signals.columns:
        staging.run("add_signals")
    for column in (*_WORKING_COLUMNS, *(unused if staging.signals.columns else [])):
        staging.connection.execute(f"ALTER TABLE events DROP COLUMN {column}")
    return report


@contextmanager
def read_events(
    sources: Sequence[Source],
    config: ReadConfig,
    known_places: pa.Table | None = None,
    forgotten: ForgottenUsers = NOBODY,
    signals: SignalConfig = NO_SIGNALS,
) -> Iterator[EventLog]:
    """Read events from files, folders, globs and DataFrames. A mistake in them raises `ChamlError`.

    Cities keep the names that they have among a saved model's `known_places`, and the place table may name or close
    any of those by its id alone.
    The rows of `forgotten` users, those in the future and those of a user who dwarfs the others are dropped.
    """
    known_places = _NO_PLACES if known_places is None else known_places
    with Staging(config, signals) as staging:
        stage_events(staging, sources, known_places["city"].unique().to_pylist(), is_log=True)
        staging.connection.register("known_places", known_places)
        _require_coordinates(staging)
        staging.warnings += missing_signals([file.report for file in staging.files], signals.columns)
        _refuse_negative_weights(staging)
        report = _clean(staging, forgotten=forgotten)
        if not report.events:
            names = ", ".join(file.name for file in report.files[:5] if file.kind == EVENTS.name)
            raise ChamlError(f"{names or 'The input'}: no events. " + " ".join(report.notes() or ["It has no rows."]))
        yield EventLog(staging.connection, report)


@contextmanager
def read_place_table(
    config: ReadConfig, known_places: pa.Table, signals: SignalConfig = NO_SIGNALS
) -> Iterator[EventLog]:
    """Read the place table alone, for a saved model whose places (city, poi_id, lat, lon) are `known_places`."""
    with Staging(config, signals) as staging:
        stage_events(staging, [], known_places["city"].unique().to_pylist())
        staging.connection.register("known_places", known_places)
        staging.run("borrow_from_model", radius_km=config.radius_km)
        report = _clean(staging, set(known_places["city"].unique().to_pylist()))
        if not report.listed_places:
            raise ChamlError(" ".join(["No row of the place table can be used.", *report.notes()]))
        yield EventLog(staging.connection, report)


@contextmanager
def read_history(
    sources: Sequence[Source], config: ReadConfig, known_places: pa.Table, signals: SignalConfig = NO_SIGNALS
) -> Iterator[EventLog]:
    """Read events for a saved model, whose catalogue (city, poi_id, lat, lon, category) is `known_places`.

    The input may be empty. The catalogue supplies what a row lacks, and the model's cities stand in for grouping.
    A row labelled with a city that the model lacks, and far from those that it has, keeps its label.
    Rows in the future are dropped.
    """
    known = KnownPlaces(known_places)
    with Staging(config, signals) as staging:
        history = clean_history(staging, read_rows(staging, sources, known), known, latest_time_us())
        staging.warnings += missing_signals([file.report for file in staging.files], signals.of_events)
        report = make_report(staging, history.losses, history.totals())
        staging.connection.from_arrow(history.events_table()).create("events")
        staging.connection.from_arrow(history.places_table()).create("listed_places")
        del history  # DuckDB has its own copy, which can spill to disk
        yield EventLog(staging.connection, report)
