"""What a user did in other cities before a request. It speaks for those who have little history in this one."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from chaml_core.data.clock import HOUR_US

SHORT_HISTORY = 10  # from so many visits in a city on, other cities are not read
LATEST_CATEGORIES = 16
VISITS, PLACES, HOURS_AGO = range(3)
COLUMNS = "elsewhere_visits", "elsewhere_places", "elsewhere_hours_ago"
CATEGORIES = "elsewhere_categories"


class Elsewhere(NamedTuple):
    """For R requests. One with a long local history, or with no earlier visit elsewhere, has zeros and no category."""

    amounts: np.ndarray  # [R, 3] VISITS, distinct PLACES, and HOURS_AGO of the latest
    category: np.ndarray  # [R, LATEST_CATEGORIES] positions in `names`, latest first; -1 is none
    names: Sequence[str]

    def added_to(self, events: pa.Table) -> pa.Table:
        has_visits = self.amounts[:, VISITS] > 0
        if not has_visits.any():
            return events
        for name, values in zip(COLUMNS, self.amounts.T, strict=True):
            events = events.append_column(name, pa.array(values))
        codes = self.category[has_visits].ravel()
        ends = np.append(0, has_visits.cumsum() * LATEST_CATEGORIES).astype(np.int32)
        categories = pa.array(self.names, pa.string()).take(pa.array(codes, mask=codes < 0))
        return events.append_column(CATEGORIES, pa.ListArray.from_arrays(ends, categories))

    @classmethod
    def read(cls, events: pa.Table) -> Self | None:
        if CATEGORIES not in events.column_names:
            return None
        amounts, flat = (
            np.column_stack([events[name].to_numpy() for name in COLUMNS]),
            pc.list_flatten(events[CATEGORIES]),
        )
        names, category = pc.unique(flat).drop_null(), np.full((len(events), LATEST_CATEGORIES), -1, np.int32)
        category[amounts[:, VISITS] > 0] = (
            pc.index_in(flat, names).fill_null(-1).to_numpy().reshape(-1, LATEST_CATEGORIES)
        )
        return cls(amounts, category, names.to_pylist())


@dataclass(frozen=True)
class Travels:
    """[N] visits in any city, in the order of user and time. All but the time are codes, and -1 is no category."""

    user: np.ndarray
    time_us: np.ndarray
    city: np.ndarray
    is_first_visit: np.ndarray
    category: np.ndarray
    category_names: Sequence[str]

    @classmethod
    def of(
        cls, user: np.ndarray, time_us: np.ndarray, city: np.ndarray, place: np.ndarray, categories: pa.Array
    ) -> Self:
        """From visits in any order."""
        order, by_place = np.lexsort((place, city, time_us, user)), np.lexsort((time_us, place, city, user))
        is_first_visit = np.ones(len(user), bool)
        is_first_visit[by_place[1:]] = np.any([np.diff(key[by_place]) != 0 for key in (user, city, place)], axis=0)
        names = pc.unique(categories).drop_null()
        category = pc.index_in(categories, names).fill_null(-1).to_numpy()
        return cls(user[order], time_us[order], city[order], is_first_visit[order], category[order], names.to_pylist())

    def before(self, city: int, user: np.ndarray, time_us: np.ndarray, history: np.ndarray) -> Elsewhere:
        """The strictly earlier visits outside `city`, for requests [R] that have `history` visits in it."""
        asking = np.unique(user)
        first, counts = self.user.searchsorted(asking), self.user.searchsorted(asking, "right")
        counts -= first
        rows = np.repeat(first - counts.cumsum() + counts, counts) + np.arange(counts.sum())
        rows = rows[self.city[rows] != city]
        # Complex numbers sort by their real part and then by the imaginary one. Both hold these integers exactly.
        start = self.user[rows].searchsorted(user)
        end = (self.user[rows] + 1j * self.time_us[rows]).searchsorted(user + 1j * time_us)
        (found,) = ((end > start) & (history < SHORT_HISTORY)).nonzero()
        start, end, places = start[found], end[found], np.append(0, self.is_first_visit[rows].cumsum())

        amounts, category = np.zeros((len(user), 3), np.float32), np.full((len(user), LATEST_CATEGORIES), -1, np.int32)
        hours_ago = (time_us[found] - self.time_us[rows[end - 1]]) / HOUR_US
        amounts[found] = np.column_stack([end - start, places[end] - places[start], hours_ago])
        latest = end[:, None] - 1 - np.arange(LATEST_CATEGORIES)
        category[found] = np.where(latest >= start[:, None], self.category[rows[latest.clip(min=0)]], -1)
        return Elsewhere(amounts, category, self.category_names)
