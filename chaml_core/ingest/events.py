"""Reads a log of events and its place table."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

import duckdb
import pyarrow as pa

from chaml_core.data.forgotten import NOBODY, ForgottenUsers
from chaml_core.data.signal_config import NO_SIGNALS, PLACE_SIGNALS, SignalConfig
from chaml_core.ingest.cleaning import clocks, contradictions, ids, place_table, screening, spellings, times
from chaml_core.ingest.cleaning.findings import make_report
from chaml_core.ingest.config import ReadConfig
from chaml_core.ingest.report import ReadReport
from chaml_core.ingest.roles import EVENTS, RoleFinder
from chaml_core.ingest.signals import missing_signals
from chaml_core.ingest.sources import Source, source_files
from chaml_core.ingest.staging import Staging, open_staging
from chaml_core.runtime.errors import ChamlError

_WORKING_COLUMNS = ("file", "line", "listed", "match", "zoneless", "lost_position", "problem", "value")
_NO_PLACES = pa.schema(
    {"city": pa.string(), "poi_id": pa.string(), "lat": pa.float64(), "lon": pa.float64(), "category": pa.string()}
).empty_table()


@dataclass(frozen=True)
class EventLog:
    """The tables on `connection`, in no particular order:

    events(city, user_id, poi_id, time_us, utc_offset, lat, lon, category, user_lat, user_lon), where `time_us` is
    UTC in epoch microseconds and `utc_offset` the seconds to add for local time at the place;
    listed_places(city, poi_id, lat, lon, category, name, closed, merged_into), the place table's rows;
    in both, `place_signals` and `event_signals` if such signals were asked for;
    and unless it is a history, dominant_users(city, user_id, events), whose events were dropped.
    """

    connection: duckdb.DuckDBPyConnection
    report: ReadReport
    heavy_user_ids: dict[str, str] = field(default_factory=dict)  # by `first_row`; for a terminal, never a record


@contextmanager
def read_events(
    sources: Sequence[Source],
    config: ReadConfig,
    known_places: pa.Table | None = None,
    forgotten: ForgottenUsers = NOBODY,
    signals: SignalConfig = NO_SIGNALS,
    is_adapting: bool = False,
) -> Iterator[EventLog]:
    """Read events from files, folders, globs and DataFrames. A mistake in them raises `ChamlError`.

    Cities keep the names that they have among a saved model's `known_places`, and the place table may name or close
    any of those by its id alone. If the model `is_adapting`, its ids' spellings and its merges hold too.
    """
    with open_staging(config, signals) as staging:
        stage_events(staging, sources, _NO_PLACES if known_places is None else known_places, forgotten)
        spellings.join_reordered_categories(staging)
        staging.run("contradictions.spreads")
        ids.join_place_spellings(staging, is_adapting)
        contradictions.check_places(staging)
        staging.connection.execute("DROP TABLE spreads")
        place_table.lend_to_events(staging)
        if is_adapting:
            place_table.carry_known_merges(staging)
        place_table.require_coordinates(staging)
        screening.refuse_negative_weights(staging)
        staging.problems += missing_signals([file.report for file in staging.files], signals.columns)
        log = _clean_log(staging)
        has_rows = any(file.rows for file in log.report.files if file.kind == EVENTS.name)
        if not log.report.events and (has_rows or not log.report.listed_places):
            names = ", ".join(file.name for file in log.report.files[:5] if file.kind == EVENTS.name)
            notes = log.report.notes() or ["It has no rows."]
            raise ChamlError(" ".join([f"{names or 'The input'}: no events.", *notes]))
        yield log


@contextmanager
def read_place_table(
    config: ReadConfig, known_places: pa.Table, signals: SignalConfig = NO_SIGNALS
) -> Iterator[EventLog]:
    """Read the place table alone, for a saved model whose places are `known_places`."""
    with open_staging(config, signals) as staging:
        stage_events(staging, [], known_places, NOBODY)
        place_table.settle_merges(staging)
        staging.run("place_table.borrow_from_model", radius_km=config.radius_km)
        log = _clean_log(staging)
        if not log.report.listed_places:
            raise ChamlError(" ".join(["No row of the place table can be used.", *log.report.notes()]))
        yield log


def stage_events(
    staging: Staging,
    sources: Sequence[Source],
    known_places: pa.Table,
    forgotten: ForgottenUsers,
    is_history: bool = False,
) -> None:
    """Fill `staged` with the events and the place table, in one spelling. Logs and histories both start here."""
    staging.connection.register("known_places", known_places)
    finder = RoleFinder(EVENTS, staging.config.columns)
    for _ in staging.load(sources, finder, leave_out=source_files(staging.config.place_tables)):
        pass
    place_table.stage(staging)
    screening.drop_forgotten(staging, forgotten)
    screening.drop_weightless(staging)
    ids.screen_ids(staging, has_model=is_history)
    ids.check_spellings(staging)
    contradictions.check_for_swaps(staging, by_towns=not is_history)
    spellings.respell_cities(staging, known_places["city"].unique().to_pylist())


def drop_unusable_rows(staging: Staging) -> None:
    """Turn `staged` into `events`, with times in UTC. Rows that lack something go to `rejected`."""
    with times.timed_rows(staging) as has_offsets:
        if has_offsets:
            clocks.check_offsets(staging)
        staging.run("events.judge")
    staging.run("events.drop_unusable")


def finish_tables(staging: Staging) -> None:
    """Give the tables the columns that `EventLog` describes."""
    connection, signals = staging.connection, staging.signals
    staging.run("place_table.listed_places", has_place_table=bool(staging.config.place_tables))
    connection.execute("DELETE FROM events WHERE listed; DROP TABLE rejected")
    unused = [column for column, names in signals.lists.items() if not names]
    if PLACE_SIGNALS in unused:
        connection.execute(f"ALTER TABLE listed_places DROP COLUMN {PLACE_SIGNALS}")
    if signals.columns:
        staging.run("events.add_signals")
    for column in (*_WORKING_COLUMNS, *(unused if signals.columns else [])):
        connection.execute(f"ALTER TABLE events DROP COLUMN {column}")


def _clean_log(staging: Staging) -> EventLog:
    drop_unusable_rows(staging)
    _give_cities(staging)
    future_rows = screening.drop_future_rows(staging)
    screening.drop_stray_times(staging)
    if has_repeats := screening.find_repeats(staging):
        screening.drop_repeats(staging, screening.COPIES)
    heavy_users, heavy_ids = screening.drop_dominant_users(staging)
    if has_repeats:  # only now, since merging would hide a bot's pace
        screening.drop_repeats(staging)
    report = make_report(staging)
    report.future_rows, report.heavy_users = future_rows, heavy_users
    finish_tables(staging)
    return EventLog(staging.connection, report, heavy_ids)


def _give_cities(staging: Staging) -> None:
    ((unlabelled, several_labels, all_known),) = staging.run("cities.survey")
    mode = staging.config.group_cities
    if unlabelled or (several_labels and (mode == "always" or (mode == "auto" and not all_known))):
        from chaml_core.ingest.cleaning.cities import group_cities  # SciPy takes a moment to load

        group_cities(staging, unlabelled)
