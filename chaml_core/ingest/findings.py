"""Words what was found in the events that were kept, for training and for histories alike."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from chaml_core.ingest.rejects import Loss, count_by_reason
from chaml_core.ingest.report import ReadReport, list_notes
from chaml_core.ingest.roles import EVENTS, PLACES
from chaml_core.ingest.staging import Staging
from chaml_core.ingest.times import describe_clocks

_ROUNDED = re.compile(r"\d[.,]\d+E\+\d\d", re.ASCII)
_FLOATED = re.compile(r"\d+\.0", re.ASCII)
_PLACEHOLDERS = frozenset(["NULL", "null", "\\N", "#N/A", "NA", "N/A", "NaN", "nan", "None", "<NA>"])


class DoubtfulIds(NamedTuple):
    """An id that a spreadsheet rounded, one that stands for no value, and one of a column written as floats."""

    role: str
    rounded: str | None
    placeholder: str | None
    floated: str | None

    @classmethod
    def among(cls, role: str, ids: Sequence[str]) -> "DoubtfulIds":
        """What sql/ingest/doubtful_ids.sql finds in a log that is too large for memory."""
        rounded = min(filter(_ROUNDED.fullmatch, ids), default=None) if "E+" in "".join(ids) else None
        floated = min(ids, default=None) if all(map(_FLOATED.fullmatch, ids)) else None
        return cls(role, rounded, min(_PLACEHOLDERS.intersection(ids), default=None), floated)


class Findings(NamedTuple):
    events: int
    zoneless_files: list[int]
    lost_positions: int
    dates_only: bool
    doubtful_ids: list[DoubtfulIds]


class Totals(NamedTuple):
    events: int
    users: int
    places: int
    first_us: int | None
    last_us: int | None
    listed_places: int
    categories: int


def _warn_about_ids(staging: Staging, losses: list[Loss], doubtful_ids: list[DoubtfulIds]) -> None:
    """Ids are never rewritten, so the marks of a careless export are only pointed out."""
    warn = staging.warnings.append
    for role, rounded, placeholder, floated in doubtful_ids:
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


def add_notes(staging: Staging, losses: list[Loss], found: Findings) -> None:
    config = staging.config
    if found.events:
        describe_clocks(staging, found.zoneless_files)
    if config.encoding is None and any(file.report.encoding == "Windows-1252" for file in staging.files):
        staging.assumptions.append("Text that is not UTF-8 is read as Windows-1252. If names look wrong: --encoding.")
    if config.city and any("city" in file.report.columns for file in staging.files):
        staging.assumptions.append(f"The city column is ignored: --city puts every row in {config.city!r}.")
    if found.lost_positions:
        staging.warnings.append(f"Events kept without their unusable user_lat and user_lon: {found.lost_positions:,}.")
    if found.dates_only and found.events > 1:
        staging.warnings.append("Every time is midnight. Without the time of day, one day's visits have no order.")
    _warn_about_ids(staging, losses, found.doubtful_ids)


def all_notes(staging: Staging, losses: list[Loss]) -> list[str]:
    """The notes of `make_report`, for a caller that needs no totals."""
    dropped, dropped_places = (count_by_reason(staging, losses, kind) for kind in (EVENTS, PLACES))
    return list_notes(staging.assumptions, dropped, dropped_places, list(dict.fromkeys(staging.warnings)))


def _moment(time_us: int | None) -> datetime | None:
    return None if time_us is None else datetime.fromtimestamp(0, UTC) + timedelta(microseconds=time_us)


def make_report(staging: Staging, losses: list[Loss], totals: Totals) -> ReadReport:
    return ReadReport(
        events=totals.events,
        users=totals.users,
        places=totals.places,
        categories=totals.categories,
        first=_moment(totals.first_us),
        last=_moment(totals.last_us),
        dropped=count_by_reason(staging, losses, EVENTS),
        listed_places=totals.listed_places,
        dropped_places=count_by_reason(staging, losses, PLACES),
        files=[file.report for file in staging.files],
        left_out=staging.left_out,
        assumptions=staging.assumptions,
        warnings=list(dict.fromkeys(staging.warnings)),
    )
