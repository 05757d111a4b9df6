"""Time zones: of a point on the map, and as users write them. The tzdata package has all their rules."""

import re
from bisect import bisect_left
from collections.abc import Callable, Iterable
from datetime import datetime, timedelta
from functools import cache, lru_cache
from importlib.resources import files
from zoneinfo import ZoneInfo

import duckdb
import numpy as np
import pyarrow as pa
from duckdb.func import PythonUDFType

from chaml_core.data.labels import Labels

SECOND_US = 1_000_000
_DAY_SECONDS = 86_400
_YEAR_SECONDS = 365 * _DAY_SECONDS


def zones_at(lats: Iterable[float], lons: Iterable[float]) -> list[str]:
    """Return each point's zone name. The open sea has names that start with 'Etc/'."""
    from tzfpy import get_tz

    return [get_tz(lon, lat) or "Etc/GMT" for lat, lon in zip(lats, lons, strict=True)]


def looks_swapped(lat: float, lon: float) -> bool:
    """Return whether the point is in Antarctica or its seas, and would be on land with lat and lon exchanged."""
    return lat < -60 and abs(lon) <= 90 and not zones_at([lon], [lat])[0].startswith("Etc/")


def zones_by_square(lat: np.ndarray, lon: np.ndarray) -> Labels:
    """Return the zone at the centre of each point's square, as `read_cell_of` in sql/ingest/macros.sql draws them."""
    north, east = (np.trunc(degrees * 100 + np.copysign(0.5, degrees)) for degrees in (lat, lon))
    squares = ((north + 9000) * 2**16 + (east + 18000)).astype(np.int64).tolist()
    zone_of = {square: _zone_of_square(square) for square in set(squares)}
    names = set(zone_of.values())
    if len(names) == 1:
        return Labels.repeated(names.pop(), len(squares))
    return Labels.of([zone_of[square] for square in squares])


@lru_cache(maxsize=2**16)
def _zone_of_square(square: int) -> str:
    north, east = divmod(square, 2**16)
    return zones_at([(north - 9000) / 100], [(east - 18000) / 100])[0]


@cache
def _zone(name: str) -> ZoneInfo:
    """`ZoneInfo(name)` prefers the host's rules and DuckDB has its own, so training and serving could disagree."""
    with files("tzdata.zoneinfo").joinpath(name).open("rb") as stream:
        return ZoneInfo.from_file(stream, name)


def _offset(zone: ZoneInfo, second: int) -> int:
    return int((datetime.fromtimestamp(second, zone).utcoffset() or timedelta()).total_seconds())


@cache
def _clock_changes(name: str, year: int) -> list[tuple[int, int]]:
    """The (epoch second, offset) at the start of the `year`-th 365 days since 1970, and at each change in them."""
    zone, start = _zone(name), year * _YEAR_SECONDS
    changes = [(start, _offset(zone, start))]
    for day in range(start, start + _YEAR_SECONDS, _DAY_SECONDS):
        offset = _offset(zone, day + _DAY_SECONDS)
        if offset != changes[-1][1]:
            seconds = range(day, day + _DAY_SECONDS + 1)
            second = day + bisect_left(seconds, True, key=lambda at: _offset(zone, at) != changes[-1][1])
            changes.append((second, offset))
    return changes


@lru_cache(maxsize=1024)
def _offset_table(name: str, first_year: int, last_year: int) -> tuple[np.ndarray, np.ndarray]:
    changes = np.array([change for year in range(first_year, last_year + 1) for change in _clock_changes(name, year)])
    return changes[1:, 0] * SECOND_US, changes[:, 1]


def zone_offsets(zone: str | int, time_us: np.ndarray) -> np.ndarray:
    """Return the seconds to add to each UTC time for local time in `zone`, a name or a fixed number of seconds."""
    if isinstance(zone, int) or not len(time_us):
        return np.full(len(time_us), zone if len(time_us) else 0)
    first, last = (int(time) // SECOND_US // _YEAR_SECONDS for time in (time_us.min(), time_us.max()))
    changes_us, offsets = _offset_table(zone, first, last)
    return offsets[changes_us.searchsorted(time_us, "right")]


@lru_cache(maxsize=4096)
def _zone_at(lat: float, lon: float) -> str:
    return zones_at([lat], [lon])[0]


def utc_offsets(lat: float, lon: float, time_us: np.ndarray) -> np.ndarray:
    """Return the seconds to add to each UTC time, in epoch microseconds, for local time at the point."""
    return zone_offsets(_zone_at(lat, lon), np.asarray(time_us))


def offsets_at(lat: np.ndarray, lon: np.ndarray, time_us: np.ndarray) -> np.ndarray:
    """Return the seconds to add to each UTC time for local time at its own point."""
    zones = zones_by_square(lat, lon)
    if len(zones.names) == 1:
        return zone_offsets(zones.names[0], time_us)
    offsets = np.zeros(len(time_us), np.int64)
    for name, rows in zones.groups():
        offsets[rows] = zone_offsets(name, time_us[rows])
    return offsets


def to_utc(zone: str | int, clock_us: np.ndarray) -> np.ndarray:
    """A clock time that a change of clocks skips or repeats has two readings. The later one counts."""
    day_us = _DAY_SECONDS * SECOND_US
    before, after = (zone_offsets(zone, clock_us + shift) for shift in (-day_us, day_us))
    has_changed = zone_offsets(zone, clock_us - after * SECOND_US) == after
    return clock_us - np.where(has_changed, after, before) * SECOND_US


def find_zone(text: str) -> str | int | None:
    """Return the zone's proper name or its fixed offset in seconds, or None if `text` is no zone."""
    seconds = offset_seconds(text)
    return zone_names().get(text.casefold()) if seconds is None else seconds


@cache
def zone_names() -> dict[str, str]:
    """Return the zones by folded name. Abbreviations are left out: CST is three zones."""
    names = files("tzdata").joinpath("zones").read_text(encoding="utf-8").split()
    return {name.casefold(): name for name in names if "/" in name}


def add_zone_functions(connection: duckdb.DuckDBPyConnection) -> None:
    """Give SQL `read_zone_offset(zone, time_us)` in seconds, and `read_to_utc(zone, clock_us)`."""

    def by_zone(convert: Callable[[str, np.ndarray], np.ndarray]) -> Callable[..., pa.Array]:
        def converted(zones: pa.ChunkedArray, times: pa.ChunkedArray) -> pa.Array:
            time_us = times.to_numpy()
            if len(names := zones.unique()) == 1:  # as in most chunks of a log
                return pa.array(convert(names[0].as_py(), time_us))
            result = np.empty_like(time_us)
            for name, rows in Labels.from_arrow(zones).groups():
                result[rows] = convert(name, time_us[rows])
            return pa.array(result)

        return converted

    for name, convert in {"read_zone_offset": zone_offsets, "read_to_utc": to_utc}.items():
        connection.create_function(name, by_zone(convert), ["varchar", "bigint"], "bigint", type=PythonUDFType.ARROW)


def offset_seconds(text: str) -> int | None:
    """Read 'UTC', '+09:00', 'GMT-0500', or a number of hours, minutes or seconds, whichever its size allows."""
    if text.upper() in ("UTC", "GMT", "Z"):
        return 0
    match = re.fullmatch(r"(?:UTC|GMT)?\s*([+-]?)(\d{1,5})(?::(\d\d)(?::00)?|[.,](\d+))?", text.upper())
    if match is None:
        return None
    sign, whole, minutes, fraction = match.groups(default="")
    number = float(f"{whole}.{fraction}0")
    if minutes:
        seconds = number * 3600 + int(minutes) * 60
    elif len(whole) == 4 and number <= 1400:
        seconds = number // 100 * 3600 + number % 100 * 60
    else:
        seconds = number * (3600 if number <= 14 else 60 if number <= 840 else 1)
    if seconds > 14 * 3600 or seconds % 900:
        return None
    return int(-seconds if sign == "-" else seconds)
