"""Reads events for a saved model. Its catalogue supplies what a row lacks, and its cities stand in for grouping."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import pyarrow as pa

from chaml_core.data.forgotten import NOBODY, ForgottenUsers
from chaml_core.data.signal_config import EVENT_SIGNALS, NO_SIGNALS, SignalConfig
from chaml_core.ingest.cleaning import ids, place_table, screening
from chaml_core.ingest.cleaning.findings import make_report
from chaml_core.ingest.config import ReadConfig
from chaml_core.ingest.events import EventLog, drop_unusable_rows, finish_tables, stage_events
from chaml_core.ingest.limits import MAX_SHARED_IDS
from chaml_core.ingest.report import ReadReport
from chaml_core.ingest.signals import missing_signals
from chaml_core.ingest.sources import Source
from chaml_core.ingest.staging import Staging, open_staging
from chaml_core.serving.matching import CityNames, KnownPlaces, match_places


@contextmanager
def read_history(
    sources: Sequence[Source],
    config: ReadConfig,
    known: KnownPlaces,
    signals: SignalConfig = NO_SIGNALS,
    forgotten: ForgottenUsers = NOBODY,
) -> Iterator[EventLog]:
    """Read events to test a model on. They may be none. A city that the model lacks keeps its name."""
    with open_staging(config, signals) as staging:
        stage_events(staging, sources, known.table, forgotten, is_history=True)
        # As in training, cities that share place ids are no districts, and must not be scored as one.
        _match(staging, known, trusts_names=staging.run("history.shared_ids")[0][0] >= MAX_SHARED_IDS)
        screening.drop_future_rows(staging)
        screening.drop_stray_times(staging)
        if screening.find_repeats(staging):
            screening.drop_repeats(staging)
        staging.problems += missing_signals([file.report for file in staging.files], signals.of_events)
        report = make_report(staging)
        finish_tables(staging)
        yield EventLog(staging.connection, report)


def read_visits(
    sources: Sequence[Source],
    config: ReadConfig,
    known: KnownPlaces,
    signals: SignalConfig,
    forgotten: ForgottenUsers,
    users: Sequence[str],
) -> tuple[pa.Table, ReadReport]:
    """Return the visits of the `users` who ask for recommendations, as `serving.history.clean_history` takes them."""
    with open_staging(config, signals) as staging:
        stage_events(staging, sources, known.table, forgotten, is_history=True)
        staging.connection.register("asking", pa.table({"user_id": pa.array(users, pa.string())}))
        if len(users) > 1:
            ids.check_askers(staging)
        _match(staging, known)
        if screening.find_repeats(staging):
            screening.drop_repeats(staging)
        # Here a place table only lends to the history, though the caller may expect more of it.
        for news in ("newly_listed", "newly_closed") if config.place_tables else ():
            ((count, example),) = staging.run(f"history.{news}")
            if count:
                staging.note(news, count=count, example=example)
        report = make_report(staging)
        visits = staging.table("history.visits")
    return visits if signals.of_events else visits.drop_columns(EVENT_SIGNALS), report


def _match(staging: Staging, known: KnownPlaces, trusts_names: bool = False) -> None:
    config = staging.config
    place_table.lend_to_events(staging)
    names: CityNames = "trusted" if trusts_names else "auto"
    if config.city is not None or config.group_cities == "never":
        names = "trusted"
    elif config.group_cities == "always":
        names = "ignored"
    matches = match_places(known, staging.table("history.places"), config.radius_km, names, "ids" not in config.trust)
    staging.connection.register("matches", matches)
    staging.run("history.apply_matches")
    drop_unusable_rows(staging)
