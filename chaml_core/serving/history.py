"""Turns matched visits into a history: in order, each visit once, and with its local time."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa

from chaml_core.data.clock import REPEAT_SECONDS
from chaml_core.data.labels import Labels, floats, objects, where
from chaml_core.data.signal_cells import has_no_weight
from chaml_core.data.signal_config import EVENT_SIGNALS, SignalConfig
from chaml_core.data.zones import SECOND_US, offsets_at


class VisitColumns(NamedTuple):
    """Matched visits. They are NumPy's columns and not Arrow's, whose every call costs a small request too much."""

    city: Labels
    user_id: Labels
    poi_id: Labels
    problem: Labels  # why a row cannot be used, or empty
    place: np.ndarray  # the row in its city's catalogue, or -1
    time_us: np.ndarray
    lat: np.ndarray  # this and the next five are degrees, or NaN
    lon: np.ndarray
    user_lat: np.ndarray
    user_lon: np.ndarray
    sent_lat: np.ndarray  # as the caller gave it, before the model lent its own
    sent_lon: np.ndarray
    category: np.ndarray  # this and the next are text, or None
    sent_category: np.ndarray
    signals: pa.Array | pa.ChunkedArray | None

    @classmethod
    def of(cls, table: pa.Table) -> Self:
        """Take the rows of `match_places`, with user_id, time_us, user_lat, user_lon and any event signals."""
        columns: dict[str, Any] = {"signals": table[EVENT_SIGNALS] if EVENT_SIGNALS in table.column_names else None}
        columns |= {name: Labels.from_arrow(table[name]) for name in ("city", "user_id", "poi_id", "problem")}
        columns |= {name: table[name].fill_null(0).to_numpy().astype(np.int64) for name in ("place", "time_us")}
        columns |= {
            name: floats(table[name]) for name in ("lat", "lon", "user_lat", "user_lon", "sent_lat", "sent_lon")
        }
        columns |= {name: objects(table[name]) for name in ("category", "sent_category")}
        return cls(**columns)

    def take(self, rows: np.ndarray) -> "VisitColumns":
        columns: list[Any] = [None if column is None else column.take(rows) for column in self]
        return VisitColumns(*columns)


@dataclass(frozen=True)
class History:
    visits: VisitColumns  # by city, user, time and place
    utc_offset: np.ndarray  # of each visit, in seconds
    dropped: dict[str, np.ndarray]  # for each reason, the numbers of the rows that were left out for it


def clean_history(matched: VisitColumns | pa.Table, signals: SignalConfig) -> History:
    """Drop the rows that have a `problem` or a weight of 0, and those that repeat another, at once or moments later."""
    rows = matched if isinstance(matched, VisitColumns) else VisitColumns.of(matched)
    dropped = dict(rows.problem.groups()) if rows.problem.names else {}
    usable = where(rows.problem.codes < 0)
    if signals.weight is not None:
        is_weightless = has_no_weight(rows.signals, signals)[usable]
        dropped["zero_weight"], usable = usable[is_weightless], usable[~is_weightless]

    keys = np.array([rows.poi_id.codes, rows.time_us, (rows.city.codes << 32) + rows.user_id.codes])
    order = usable[np.lexsort(keys[:, usable])]
    is_first = np.ones(len(order), bool)
    is_first[1:] = (keys[:, order[1:]] != keys[:, order[:-1]]).any(0)
    if not is_first.all():
        _put_least_first(rows, order, is_first)
        dropped["duplicate"], order = np.sort(order[~is_first]), order[is_first]
    if (is_repeat := _find_repeats(keys[:, order])).any():
        dropped["repeated_visit"], order = np.sort(order[is_repeat]), order[~is_repeat]
    visits = rows.take(order)
    offsets = offsets_at(visits.lat, visits.lon, visits.time_us)
    return History(visits, offsets, {reason: lost for reason, lost in dropped.items() if len(lost)})


def _find_repeats(keys: np.ndarray) -> np.ndarray:
    """Which of the sorted visits [3, N] (place, time, city and user) follow one to their place within moments.

    The earliest stays, as in `find_repeats` of sql/ingest/events.sql, so no visit depends on a later row.
    """
    window_us, is_repeat = REPEAT_SECONDS * SECOND_US, np.zeros(keys.shape[1], bool)
    if (abs(keys[1, 1:] - keys[1, :-1]) <= window_us).any():  # most histories are spared the sort
        by_place = np.lexsort(keys[[1, 0, 2]])
        place_step, time_step, user_step = np.diff(keys[:, by_place])
        is_repeat[by_place[1:]] = (place_step == 0) & (user_step == 0) & (time_step <= window_us)
    return is_repeat


def _put_least_first(rows: VisitColumns, order: np.ndarray, is_first: np.ndarray) -> None:
    """Of the rows that repeat one visit, the one with the least values stays, so the order given does not matter."""
    is_tied = ~is_first | np.append(~is_first[1:], False)
    tied = order[is_tied]
    category = Labels.of(rows.category[tied].tolist()).codes
    category[category < 0] = len(tied)
    values = rows.user_lon[tied], rows.user_lat[tied], category, rows.lon[tied], rows.lat[tied]
    order[is_tied] = tied[np.lexsort([*values, is_first[is_tied].cumsum()])]
