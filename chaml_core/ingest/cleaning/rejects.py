"""Accounts for dropped rows: counts them, writes them out, and stops when they are too many."""

from pathlib import Path
from typing import NamedTuple

from chaml_core.ingest.problems import BAD_ROWS, describe_bad_row
from chaml_core.ingest.roles import PLACES, Kind
from chaml_core.ingest.staging import Staging
from chaml_core.runtime.errors import ChamlError
from chaml_core.storage.files import atomic_file
from chaml_core.storage.urls import location

_SHORTEST_FILE = 10  # a shorter file counts as this long


class Loss(NamedTuple):
    """The rows that one file lost for one reason, and the first of them."""

    file: int
    reason: str
    rows: int
    line: int
    value: str | None
    is_word: bool  # their user or place is a word for no value, which is no sign of a misread file


def _write_rejects(staging: Staging, given: str) -> None:
    target = location(given)
    names = [file.report.name for file in staging.files]
    # No cell may start with a user's text, which a spreadsheet would run if it were a formula.
    paths = [name if name[:1].isalnum() else str(Path(name).absolute()) for name in names]
    try:
        with atomic_file(target) as draft:
            staging.relation("rejects.export", files=paths).write_csv(str(draft.absolute()), header=True)
    except OSError as error:
        raise ChamlError(f"--rejects {target} cannot be written: {error.strerror}.") from error


def _is_alone(staging: Staging, number: int) -> bool:
    """Whether no other file of its kind has rows."""
    file = staging.files[number]
    return not any(other.report.rows for other in staging.files if other.kind is file.kind and other is not file)


def _refuse_future_files(staging: Staging, losses: list[Loss]) -> None:
    """A whole file in the future was misread. A few such rows in a file of their own are only dropped."""
    for loss in (loss for loss in losses if loss.reason == "future_time"):
        report = staging.files[loss.file].report
        if loss.rows == report.rows and (_is_alone(staging, loss.file) or loss.rows >= _SHORTEST_FILE):
            example = f", such as {loss.value}" if loss.value else ""
            raise ChamlError(
                f"{report.name}: every row has a time in the future{example}. "
                "If the times were misread, give --time-format. Otherwise check this machine's clock."
            )


def _check_share(staging: Staging, losses: list[Loss]) -> None:
    _refuse_future_files(staging, losses)
    share = staging.config.max_bad_share
    # The place table comes first: its faults are the cause of the events that then have no coordinates.
    for number, file in sorted(enumerate(staging.files), key=lambda numbered: numbered[1].kind is not PLACES):
        faults = [loss for loss in losses if loss.file == number and loss.reason in BAD_ROWS and not loss.is_word]
        bad, rows = sum(loss.rows for loss in faults), file.report.rows
        allowed = max(share * max(rows, _SHORTEST_FILE), 1 if share else 0)
        if bad > allowed or (0 < bad == rows and share < 1 and (rows > 1 or _is_alone(staging, number))):
            worst = max(faults, key=lambda loss: loss.rows)
            ((is_a_user,),) = staging.run("rejects.names_a_user", value=worst.value)
            example = None if is_a_user and not worst.reason.endswith("_place") else worst.value
            cause = describe_bad_row(worst.reason, example, file.kind.options)
            raise ChamlError(
                f"{file.report.name}: {bad:,} of {rows:,} rows cannot be used, more than {share * 100:g}%. "
                f"{worst.rows:,} of them, from {file.row_word} {worst.line}, "
                f"{'has' if worst.rows == 1 else 'have'} {cause} "
                "--rejects FILE lists them, and a higher --max-bad-share goes on without them."
            )


def account_for_rejects(staging: Staging) -> list[Loss]:
    """Write the rejects file, if one was asked for, and only then stop for too many bad rows."""
    if staging.config.rejects:
        _write_rejects(staging, staging.config.rejects)
    losses = [Loss(*row) for row in staging.run("rejects.losses")]
    _check_share(staging, losses)
    return losses


def count_by_reason(staging: Staging, losses: list[Loss], kind: Kind) -> dict[str, int]:
    counts: dict[str, int] = {}
    for loss in losses:
        if staging.files[loss.file].kind is kind:
            counts[loss.reason] = counts.get(loss.reason, 0) + loss.rows
    return dict(sorted(counts.items(), key=lambda item: (-item[1], item[0])))


def cut_off_files(staging: Staging) -> list[str]:
    # A binary file that is cut off cannot be opened at all.
    lines = [file.last_line if file.report.encoding else None for file in staging.files]
    return [staging.files[file].report.name for (file,) in staging.run("rejects.cut_off_files", last_lines=lines)]
