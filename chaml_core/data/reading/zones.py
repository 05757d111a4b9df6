"""Local time at a point on the map."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np


def utc_offsets(lat: float, lon: float, time_us: np.ndarray) -> np.ndarray:
    """Return the seconds to add to each UTC time, in epoch microseconds, for local time at the point."""
    from tzfpy import get_tz

    zone = ZoneInfo(get_tz(lon, lat) or "UTC")
    quarters, inverse = np.unique(np.asarray(time_us) // 900_000_000, return_inverse=True)
    moments = (datetime.fromtimestamp(int(quarter) * 900, UTC).astimezone(zone) for quarter in quarters)
    return np.array([(m.utcoffset() or timedelta()).total_seconds() for m in moments], dtype=np.int64)[inverse]
