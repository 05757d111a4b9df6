"""Small compiled functions that the feature loops share: scales, the calendar, and a running top k."""

import numpy as np
from numpy import float32 as f32

from chaml_core.data.clock import DAY_US
from chaml_core.runtime.compiled import compiled

SATURDAY = 5
DAY_STARTS_US = DAY_US // 6  # a night out belongs to the day before


@compiled
def log_hours(hours: f32) -> f32:
    """Minutes to years, on a scale of about -1.5 to 2."""
    return np.log(hours + f32(0.02)) / f32(3) - f32(0.7)


@compiled
def log_km(km: f32) -> f32:
    """Metres to a city's width, on a scale of about -1.5 to 2."""
    return np.log(km + f32(0.05)) / f32(2)


@compiled
def log_count(count: f32) -> f32:
    return np.log(count + f32(1))


@compiled
def weekday(local_time: int) -> int:
    """Monday is 0."""
    return (local_time // DAY_US + 3) % 7


@compiled
def clock_angle(microseconds: int) -> f32:
    """Radians on a 24-hour dial."""
    return f32(microseconds % DAY_US * (2 * np.pi / DAY_US))


@compiled
def insert_ranked(scores: np.ndarray, items: np.ndarray, free: int, score: np.float32, item: int) -> None:
    """Insert into the descending `scores` and their `items`, giving up the position `free`. Ties keep their order."""
    at = free
    while at and score > scores[at - 1]:
        scores[at] = scores[at - 1]
        items[at] = items[at - 1]
        at -= 1
    scores[at] = score
    items[at] = item
