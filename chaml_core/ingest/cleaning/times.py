"""Turns staged times into UTC, in the view `timed`."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

import duckdb
import pyarrow as pa

from chaml_core.data.zones import find_zone, zones_at
from chaml_core.ingest.staging import Staging
from chaml_core.runtime.errors import ChamlError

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
    """One date with a day above 12 decides for its file. It says nothing of another's."""
    month_first_files, given = [], staging.config.date_order
    proofs: dict[str, str | None] = {}
    for file, day_first, month_first, undecided, dotted, serials in staging.run("times.day_or_month"):
        if day_first and month_first:
            one, other = (f"{staging.at(file, line)} has {text!r}" for text, line in (day_first, month_first))
            raise ChamlError(
                f"Day and month change places: {one}, but {other}. "
                f"{_format_options(day_first[0])} Rows that do not fit are then dropped."
            )
        if proof := day_first or month_first:
            proofs.setdefault("day_first" if day_first else "month_first", proof[0])
        elif undecided and not (given or dotted):
            raise ChamlError(
                f"{staging.at(file, undecided[1])} has {undecided[0]!r}, and no date of that file shows whether the "
                f"day or the month comes first. {_format_options(undecided[0])} "
                "If your files differ, --date-order day or month settles only those that do not show it."
            )
        if month_first or (given == "month" and not day_first):
            month_first_files.append(file)
        if serials:
            proofs["day_numbers"] = None
    if month_first_files:
        staging.run("times.take_month_first", files=month_first_files)
    for code, example in proofs.items():
        staging.note(code, example=example)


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
def timed_rows(staging: Staging) -> Iterator[bool]:
    """Give SQL the view `timed`: the staged rows, with `time_us`, `time_problem` and the zone at each place.

    Yields whether any row has an offset from UTC. Afterwards `staged` is dropped, to free its memory.
    """
    connection = staging.connection
    ((has_spelled_times, zone_texts),) = staging.run("times.survey")
    if has_spelled_times:
        _parse_spelled_times(staging)
    else:
        connection.register("spelled_times", _SPELLED_SCHEMA.empty_table())
    zones = list(map(_zone, zone_texts))
    connection.register("zone_texts", pa.Table.from_pylist(zones, _ZONE_SCHEMA))
    squares = staging.table("times.squares")
    names = pa.array(zones_at(squares["lat"].to_pylist(), squares["lon"].to_pylist()), pa.string())
    connection.register("cell_zones", pa.table({"cell": squares["cell"], "name": names}))
    staging.run("times.timed")
    yield any(zone.get("seconds") for zone in zones)
    connection.execute("DROP TABLE staged" + ("; DROP TABLE spelled_times" if has_spelled_times else ""))
