"""Turns matched visits into a history: in order, each visit once, and with its local time."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from chaml_core.data.labels import Labels, floats, where
from chaml_core.data.signal_cells import has_no_weight
from chaml_core.data.signal_config import EVENT_SIGNALS, SignalConfig
from chaml_core.data.zones import offsets_at

# Of the rows that repeat one visit, the one with the least of these stays, so the order of the rows does not matter.
_TIE_BREAKERS = ("lat", "lon", "category", "user_lat", "user_lon")


@dataclass(frozen=True)
class History:
    visits: pa.Table  # by city, user, time and place, with `utc_offset` in seconds
    dropped: pa.Table  # in the order given, with the reason in `problem`
    city: Labels  # these three are the columns of `visits` as codes
    user: Labels
    poi: Labels


def clean_history(matched: pa.Table, signals: SignalConfig) -> History:
    """Take the rows of `match_places`, with user_id, time_us, user_lat, user_lon and any event signals.

    A row is dropped if it has a `problem` already, a weight of 0 ("zero_weight"), or repeats another ("duplicate").
    """
    problem = matched["problem"]
    if signals.weight is not None:
        problem = _with_problem(problem, has_no_weight(matched[EVENT_SIGNALS], signals), "zero_weight")
    city, user, poi = (Labels.from_arrow(matched[name]) for name in ("city", "user_id", "poi_id"))
    keys = {
        "city": city.codes,
        "user": user.codes,
        "time": matched["time_us"].fill_null(0).to_numpy(),
        "poi": poi.codes,
    }
    sortable = pa.table(keys | {name: matched[name] for name in _TIE_BREAKERS})
    order = pc.sort_indices(sortable, [(name, "ascending") for name in sortable.column_names]).to_numpy()
    order = order[problem.is_null().to_numpy()[order]]

    is_repeat = np.zeros(len(matched), bool)
    is_repeat[order[1:]] = np.logical_and.reduce([key[order[1:]] == key[order[:-1]] for key in keys.values()])
    if is_repeat.any():
        problem, order = _with_problem(problem, is_repeat, "duplicate"), order[~is_repeat[order]]

    visits = matched.take(order)
    offsets = offsets_at(floats(visits["lat"]), floats(visits["lon"]), keys["time"][order])
    visits = visits.append_column("utc_offset", pa.array(offsets, pa.int32()))
    rows = matched.set_column(matched.column_names.index("problem"), "problem", problem)
    dropped = rows.take(where(problem.is_valid().to_numpy())) if len(order) < len(rows) else rows.slice(0, 0)
    return History(visits, dropped, city.take(order), user.take(order), poi.take(order))


def _with_problem(problem: pa.ChunkedArray, has_it: np.ndarray, name: str) -> pa.ChunkedArray:
    """A row keeps the first problem that it was given."""
    return pc.coalesce(problem, Labels(np.where(has_it, 0, -1), [name]).to_arrow())
