"""Sums up a reading of events in a report."""

from datetime import UTC, datetime, timedelta

from chaml_core.data.clock import REPEAT_SECONDS
from chaml_core.ingest.cleaning.clocks import settle_clocks
from chaml_core.ingest.cleaning.rejects import account_for_rejects, count_by_reason, cut_off_files
from chaml_core.ingest.report import ReadReport
from chaml_core.ingest.roles import EVENTS, PLACES
from chaml_core.ingest.staging import Staging


def _moment(time_us: int | None) -> datetime | None:
    return None if time_us is None else datetime.fromtimestamp(0, UTC) + timedelta(microseconds=time_us)


def make_report(staging: Staging) -> ReadReport:
    """Stops if too many rows were dropped."""
    config, files, losses = staging.config, [file.report for file in staging.files], account_for_rejects(staging)
    (found,) = staging.table("events.summary").to_pylist()
    if found["events"]:
        settle_clocks(staging, found["zoneless_files"])
    for file in files if config.encoding is None else ():
        if file.encoding == "Windows-1252":
            staging.note("guessed_encoding", example=file.encoding)
    if config.city and any("city" in file.columns for file in files):
        staging.note("city_column_ignored", example=config.city)
    if found["lost_positions"]:
        staging.note("lost_positions", count=found["lost_positions"])
    if found["dates_only"] and found["events"] > 1:
        staging.note("dates_only")
    for role in ("user_id", "poi_id"):
        if found[f"float_{role}s"]:
            staging.note("float_ids", role=role)
    if repeats := sum(loss.rows for loss in losses if loss.reason == "repeated_visit"):
        staging.note("repeats_merged", count=repeats, seconds=REPEAT_SECONDS)
    for loss in losses:
        if loss.reason == "unknown_place" and 2 * loss.rows > files[loss.file].rows:
            staging.note("mostly_unknown_places", files[loss.file].name, loss.rows, loss.value)
    return ReadReport(
        **{name: found[name] for name in ("events", "users", "places", "categories", "listed_places")},
        first=_moment(found["first_us"]),
        last=_moment(found["last_us"]),
        dropped=count_by_reason(staging, losses, EVENTS),
        dropped_places=count_by_reason(staging, losses, PLACES),
        files=files,
        left_out=staging.left_out,
        cut_off_files=cut_off_files(staging) if losses else [],
        problems=staging.problems,
    )
