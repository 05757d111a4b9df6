"""Turns staged times into UTC, in the view `timed`."""

import re

import duckdb
import pyarrow as pa

from chaml_core.data.zones import offset_seconds, zone_names, zones_at
from chaml_core.ingest.local_times import OpposedOffsets
from chaml_core.ingest.staging import Staging
from chaml_core.runtime.errors import ChamlError
from chaml_core.runtime.settings import suggestion

_LOCAL = "local"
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
    seconds = offset_seconds(text)
    name = zone_names().get(text.casefold()) if seconds is None and text != _LOCAL else None
    return {"text": text, "name": name, "seconds": seconds}


def check_timezone(text: str | None) -> None:
    if text and text != _LOCAL and offset_seconds(text) is None and text.casefold() not in zone_names():
        near = suggestion(text, zone_names().values())
        raise ChamlError(
            f"--timezone {text}: no such zone. Give a name such as Asia/Tokyo, an offset such as +09:00, or 'local'."
            + (f" {near}" if near.endswith("?") else "")
        )


def _example(staging: Staging, time_text: str) -> str:
    ((file, line),) = staging.run("time_example", time_text=time_text)
    return f"{staging.files[file].at(line)} has {time_text!r}"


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
    ((day_first, month_first, undecided, serials),) = staging.run("day_or_month")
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
        staging.run("month_first")
    if proof := day_first or month_first:
        staging.assumptions.append(f"Dates are read {'day' if day_first else 'month'} first, as {proof!r} shows.")
    if serials:
        staging.assumptions.append("Times such as 41002.75 are read as a spreadsheet's day numbers.")


def _parse_spelled_times(staging: Staging) -> None:
    if staging.config.time_format is None:
        staging.run("spelled_times")
        _settle_day_and_month(staging)
        return
    if "%Z" in staging.config.time_format:
        staging.warnings.append(
            "%Z takes each abbreviation for one zone: BST is Bangladesh, and CST is Chicago. "
            "For another, write the abbreviation itself in --time-format, and give --timezone."
        )
    try:
        staging.run("formatted_times", format=staging.config.time_format)
    except (duckdb.InvalidInputException, duckdb.NotImplementedException, duckdb.BinderException) as error:
        cause = str(error).partition("\n")[0].rpartition(": ")[2]
        raise ChamlError(f"--time-format {staging.config.time_format!r} is not a strptime format ({cause}).") from error


def describe_clock(clock: str | None) -> str:
    if clock is None:
        return "Times state no zone, and are read in that of their row's zone column. If they are UTC: --timezone UTC."
    if clock == _LOCAL:
        return "Times state no zone, and are read as local time at the place. If they are UTC: --timezone UTC."
    if clock == "UTC":
        return "Times state no zone, and are read as UTC. If they are local time at the place: --timezone local."
    return f"Times state no zone, and are read in {clock}."


def describe_clocks(staging: Staging, zoneless_files: list[int]) -> None:
    clocks = dict.fromkeys(staging.files[file].clock for file in sorted(zoneless_files))
    staging.assumptions += map(describe_clock, clocks)
    if staging.config.timezone and not clocks:
        staging.warnings.append("--timezone changed nothing: every time states its own zone, or counts from the epoch.")


def settle_times(staging: Staging) -> None:
    """Create the view `timed`: the staged rows, with `time_us`, `time_problem` and the zone at each place."""
    connection = staging.connection
    ((has_spelled_times, zone_texts),) = staging.run("time_survey")
    if has_spelled_times:
        _parse_spelled_times(staging)
    else:
        connection.from_arrow(_SPELLED_SCHEMA.empty_table()).create("spelled_times")
    connection.register("zone_texts", pa.Table.from_pylist([_zone(text) for text in zone_texts], _ZONE_SCHEMA))
    cells = staging.select("cells").to_arrow_table()
    names = pa.array(zones_at(cells["lat"].to_pylist(), cells["lon"].to_pylist()), pa.string())
    connection.register("cell_zones", pa.table({"cell": cells["cell"], "name": names}))
    staging.run("timed")


def check_offsets(staging: Staging) -> None:
    (has_offsets,) = staging.connection.sql("SELECT bool_or(seconds <> 0) FROM zone_texts").fetchall()[0]
    for count, file, line, stated, zone, zoneless in staging.run("opposed_offsets") if has_offsets else ():
        staging.warnings.append(
            OpposedOffsets(count, line, stated, zone, not zoneless).warning(staging.files[file].at(line))
        )


def release_times(staging: Staging) -> None:
    staging.connection.execute("DROP VIEW timed; DROP TABLE spelled_times; DROP TABLE staged")
    staging.connection.unregister("zone_texts").unregister("cell_zones")
