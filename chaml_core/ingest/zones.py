"""Time zones: of a point on the map, and as users write them."""

import re
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from functools import cache
from zoneinfo import ZoneInfo

import numpy as np

_QUARTER_HOUR_US = 900_000_000


def zones_at(lats: Iterable[float], lons: Iterable[float]) -> list[str]:
    """Return each point's zone name. The open sea has names that start with 'Etc/'."""
    from tzfpy import get_tz

    return [get_tz(lon, lat) or "Etc/GMT" for lat, lon in zip(lats, lons, strict=True)]


def utc_offsets(lat: float, lon: float, time_us: np.ndarray) -> np.ndarray:
    """Return the seconds to add to each UTC time, in epoch microseconds, for local time at the point."""
    zone = ZoneInfo(zones_at([lat], [lon])[0])
    # Clocks change on the quarter hour, so one look-up serves all the times within one.
    quarters, inverse = np.unique(np.asarray(time_us) // _QUARTER_HOUR_US, return_inverse=True)
    moments = (datetime.fromtimestamp(int(quarter) * 900, UTC).astimezone(zone) for quarter in quarters)
    return np.array([(m.utcoffset() or timedelta()).total_seconds() for m in moments], dtype=np.int64)[inverse]


@cache
def zone_names() -> dict[str, str]:
    """Return the zones that DuckDB knows, by folded name. Abbreviations are left out: CST is three zones."""
    from chaml_core.storage.database import connect, statement

    with connect() as connection:
        return {name.casefold(): name for (name,) in connection.execute(statement("ingest/zone_names")).fetchall()}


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
