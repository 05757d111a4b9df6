"""Turns staged times into UTC, in the view `timed`."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

import duckdb
import pyarrow as pa

from chaml_core.data.zones import find_zone, zones_at
from chaml_core.ingest.staging import Staging
from chaml_core.runtime.errors import ChamlError

_CLOCK_CODES = {None: "clock_column", "local": "clock_local", "UTC": "clock_utc"}
_ZONE_SCHEMA = pa.schema({"text": pa.string(), "name": pa.string(), "seconds": pa.int32()})
_SPELLED_SCHEMA = pa.schema({"time_text": pa.string(), "clock_us": pa.int64(), "zoned": pa.bool_()})
# pandas' guess_datetime_format knows neither a two-digit year nor 6:00:09 PM, so it cannot write this advice.
_FORMAT_CODES = (
    (r"(\d\d?[./-] ?\d\d?[./-] ?)\d{4}", r"\1%Y"),
    (r"(\d\d?[./] ?\d\d?[./] ?)\d\d", r"\1%y"),
    (r"\d\d?:\d\d", "%H:%M"),
    (r"%M:\d\d", "%M:%S"),
    (r"%S([.,])\d+", r"%S\1%f"),
    (r"(?<!%)[AP]M", "%p"),
    (r"(%[MSfp] *)[+-]\d\d(:?\d\d)?", r"\1%z"),
)


def _zone(text: str) -> dict[str, object]:
    zone = find_zone(text)
    return {"text": text, "seconds" if isinstance(zone, int) else "name": zone}


def _example(staging: Staging, time_text: str) -> str:
    ((file, line),) = staging.run("times.first_row", time_text=time_text)
    return f"{staging.at(file, line)} has {time_text!r}"


def _format_options(time_text: str) -> str:
    """Spell out the two formats that a text such as '03/04/2012 6:00 PM' could have."""
    rest = time_text
    for pattern, code in _FORMAT_CODES:
        rest = re.sub(pattern, code, rest, count=1, flags=re.IGNORECASE)
    if "%p" in rest:
        rest = rest.replace("%H", "%I")
    day_first, month_first = (re.sub(r"\d+(\D+)\d+", order, rest, count=1) for order in (r"%d\1%m", r"%m\1%d"))
    return f"Give --time-format '{day_first}' for day first, or --time-format '{month_first}' for month first."


def _settle_day_and_month(staging: Staging) -> None:
    """One date with a day above 12 decides for all the files, and nothing else does."""
    ((day_first, month_first, undecided, serials),) = staging.run("times.day_or_month")
    if day_first and month_first:
        raise ChamlError(
            f"Day and month change places: {_example(staging, day_first)}, but {_example(staging, month_first)}. "
            f"{_format_options(day_first)} Rows that do not fit are then dropped."
        )
    if undecided and not (day_first or month_first):
        raise ChamlError(
            f"{_example(staging, undecided)}, and no date shows whether the day or the month comes first. "
            + _format_options(undecided)
        )
    if month_first:
        staging.run("times.take_month_first")
    if proof := day_first or month_first:
        staging.note("day_first" if day_first else "month_first", example=proof)
    if serials:
        staging.note("day_numbers")


def _parse_spelled_times(staging: Staging) -> None:
    if staging.config.time_format is None:
        staging.run("times.parse_spelled")
        _settle_day_and_month(staging)
        return
    if "%Z" in staging.config.time_format:
        staging.note("zone_abbreviation")
    try:
        staging.run("times.parse_formatted", format=staging.config.time_format)
    except (duckdb.InvalidInputException, duckdb.NotImplementedException, duckdb.BinderException) as error:
        raise ChamlError(
            f"--time-format {staging.config.time_format!r} is not a strptime format, such as '%d/%m/%Y %H:%M'."
        ) from error


@contextmanager
def timed_rows(staging: Staging) -> Iterator[None]:
    """Give SQL the view `timed`: the staged rows, with `time_us`, `time_problem` and the zone at each place.

    Afterwards `staged` is dropped, to free its memory.
    """
    connection = staging.connection
    ((has_spelled_times, zone_texts),) = staging.run("times.survey")
    if has_spelled_times:
        _parse_spelled_times(staging)
    else:
        connection.register("spelled_times", _SPELLED_SCHEMA.empty_table())
    connection.register("zone_texts", pa.Table.from_pylist(list(map(_zone, zone_texts)), _ZONE_SCHEMA))
    squares = staging.table("times.squares")
    names = pa.array(zones_at(squares["lat"].to_pylist(), squares["lon"].to_pylist()), pa.string())
    connection.register("cell_zones", pa.table({"cell": squares["cell"], "name": names}))
    staging.run("times.timed")
    yield
    connection.execute("DROP TABLE staged" + ("; DROP TABLE spelled_times" if has_spelled_times else ""))


def check_offsets(staging: Staging) -> None:
    if staging.run("times.has_offsets") == [(True,)]:
        for count, file, line, stated, zone, zoneless in staging.run("times.opposed_offsets"):
            code = "opposed_zone_column" if zoneless else "opposed_offset"
            staging.note(code, staging.at(file, line), count, stated, zone=zone)


def note_clocks(staging: Staging, zoneless_files: list[int]) -> None:
    """Say in which zone the times that state none were read."""
    for file in sorted(zoneless_files):
        clock = staging.files[file].clock
        staging.note(_CLOCK_CODES.get(clock, "clock_given"), example=clock)
    if staging.config.timezone and not zoneless_files:
        staging.note("timezone_unused")
