"""Accounts for dropped rows: counts them, writes them out, and stops when they are too many."""

from pathlib import Path
from typing import NamedTuple

from chaml_core.ingest.roles import PLACES, Kind
from chaml_core.ingest.staging import Staging
from chaml_core.runtime.errors import ChamlError
from chaml_core.storage.files import atomic_file
from chaml_core.storage.urls import location

# What a row of each reason has, and what to do about it.
EXPLANATIONS = {
    "ragged_row": ("cells that do not match the columns", "Keep empty cells, and quote values with a delimiter."),
    "no_request_id": ("no request id", ""),
    "no_user_id": ("no user id", "If the wrong column was taken, give --column user_id=NAME."),
    "no_poi_id": ("no place id", "If the wrong column was taken, give --column poi_id=NAME."),
    "no_time": ("no time", "If the wrong column was taken, give --column timestamp=NAME."),
    "unreadable_time": ("an unreadable time", "Give its format, such as --time-format '%d/%m/%Y %H:%M'."),
    "impossible_time": ("a time outside 1971 to 2099", "If it was misread, give --time-format."),
    "unreadable_zone": ("a time with no known zone", "Give the zone of the times, such as --timezone Asia/Tokyo."),
    "no_coordinates": ("no coordinates", "A place table can supply them: --places FILE."),
    "unreadable_coordinates": ("unreadable coordinates", "Write them as decimal degrees, such as -73.9922."),
    "impossible_coordinates": ("impossible coordinates", "Latitude runs from -90 to 90, longitude from -180 to 180."),
    "zero_coordinates": ("the coordinates (0, 0)", "A place table can supply real ones: --places FILE."),
    "unlisted_place": ("no coordinates, and a place that the place table lacks", "Ids are text: 7 is not 007 or 7.0."),
    "ambiguous_place": ("a place id that several cities use", "Add a city column, or give --city NAME."),
    "conflicting_place": ("the id of a place that is listed elsewhere", "Add a city column if ids repeat by city."),
}
# Any other reason (duplicate, unknown_place, outside_model, those of screening.py) is no sign of a misread file.

# A shorter file counts as this long, so that one bad row in three does not stop the reading.
_SHORTEST_FILE = 10


class Loss(NamedTuple):
    """The rows that one file lost for one reason, and the first of them."""

    file: int
    reason: str
    rows: int
    line: int
    value: str | None


class RowError(ChamlError):
    """A mistake in a table, with the line and the reason apart, so that input that is no table can word it anew."""

    def __init__(self, message: str, line: int = 0, reason: str = "", value: str | None = None) -> None:
        super().__init__(message)
        self.line, self.reason, self.value = line, reason, value


def describe(reason: str, value: str | None) -> str:
    cause, remedy = EXPLANATIONS[reason]
    return f"{cause}{f' ({value[:120]!r})' if value else ''}. {remedy}".strip()


def write_rejects(staging: Staging, given: str) -> None:
    target = location(given)
    names = [file.report.name for file in staging.files]
    # No cell may start with a user's text, which a spreadsheet would run if it were a formula.
    paths = [name if name[:1].isalnum() else str(Path(name).absolute()) for name in names]
    try:
        with atomic_file(target) as draft:
            staging.select("rejects", files=paths).write_csv(str(draft.absolute()), header=True)
    except OSError as error:
        raise ChamlError(f"--rejects {target} cannot be written: {error.strerror}.") from error


def _refuse_future_files(staging: Staging, losses: list[Loss]) -> None:
    """A whole file in the future was misread. A few such rows in a file of their own are only dropped."""
    for loss in (loss for loss in losses if loss.reason == "future_time"):
        report = staging.files[loss.file].report
        is_alone = report.rows == sum(file.report.rows for file in staging.files if file.kind is not PLACES)
        if loss.rows == report.rows and (is_alone or loss.rows >= _SHORTEST_FILE):
            example = f", such as {loss.value}" if loss.value else ""
            raise ChamlError(
                f"{report.name}: every row has a time in the future{example}. "
                "If the times were misread, give --time-format. Otherwise check this machine's clock."
            )


def check_share(staging: Staging, losses: list[Loss]) -> None:
    _refuse_future_files(staging, losses)
    share = staging.config.max_bad_share
    # The place table comes first: its faults are the cause of the events that then have no coordinates.
    for number, file in sorted(enumerate(staging.files), key=lambda numbered: numbered[1].kind is not PLACES):
        faults = [loss for loss in losses if loss.file == number and loss.reason in EXPLANATIONS]
        bad, rows = sum(loss.rows for loss in faults), file.report.rows
        if bad > share * max(rows, _SHORTEST_FILE) or (0 < bad == rows and share < 1):
            worst = max(faults, key=lambda loss: loss.rows)
            message = (
                f"{file.report.name}: {bad:,} of {rows:,} rows cannot be used, more than {share * 100:g}%. "
                f"{worst.rows:,} of them, from {file.row_word} {worst.line}, "
                f"{'has' if worst.rows == 1 else 'have'} {describe(worst.reason, worst.value)} "
                "--rejects FILE lists them, and a higher --max-bad-share goes on without them."
            )
            raise RowError(message, worst.line, worst.reason)


def account_for_rejects(staging: Staging) -> list[Loss]:
    """Write the rejects file, if one was asked for, and only then stop for too many bad rows."""
    if staging.config.rejects:
        write_rejects(staging, staging.config.rejects)
    losses = [Loss(*row) for row in staging.run("losses")]
    check_share(staging, losses)
    return losses


def count_by_reason(staging: Staging, losses: list[Loss], kind: Kind) -> dict[str, int]:
    counts: dict[str, int] = {}
    for loss in losses:
        if staging.files[loss.file].kind is kind:
            counts[loss.reason] = counts.get(loss.reason, 0) + loss.rows
    return dict(sorted(counts.items(), key=lambda item: (-item[1], item[0])))
