"""A city's places as a table: from its events and the user's place table, and kept up to date."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from chaml_core.data.signal_config import PLACE_SIGNALS
from chaml_core.data.signals import with_place_signals

PLACE_COLUMNS = ["poi_id", "lat", "lon", "category"]  # what an event too can say of a place
_DESCRIPTION = pa.schema(
    {"poi_id": pa.string(), "lat": pa.float64(), "lon": pa.float64(), "category": pa.string(), "name": pa.string()}
    | {"merged_into": pa.string()}  # the id of the place that a closed one's visits go to
)
# Columns that are never empty, with the value of a place of which nothing is known.
_FACTS: dict[str, bool | int] = {
    "listed": False,  # in a place table
    "closed": False,  # never offered
    "private": False,  # offered only to those who have been there; it follows from the next three
    "dwelling": False,
    "visitors": 0,
    "personal_visitors": 0,  # its visitors when it last looked like one person's own, or 0 if it does not count as such
}


def categories_of(table: pa.Table) -> list[str]:
    return sorted(pc.unique(table["category"]).drop_null().to_pylist())


def with_columns(table: pa.Table, **columns: np.ndarray | pa.ChunkedArray) -> pa.Table:
    for name, values in columns.items():
        table = table.set_column(
            table.column_names.index(name), name, [values] if isinstance(values, np.ndarray) else values
        )
    return table


def as_places(rows: pa.Table, listed: bool = False) -> pa.Table:
    """`rows` with all the columns of a city's places, apart from the place features."""

    def column(name: str, kind: pa.DataType) -> pa.ChunkedArray:
        return rows[name].cast(kind) if name in rows.column_names else pa.nulls(len(rows), kind)

    columns = {field.name: column(field.name, field.type) for field in _DESCRIPTION}
    for name, default in (_FACTS | {"listed": listed}).items():
        columns[name] = column(name, pa.scalar(default).type).fill_null(default)
    return pa.table(columns)


def place_table(events: pa.Table, listed: pa.Table) -> pa.Table:
    """The listed places and the visited ones, each described by the place table or else by its first event.

    An unlisted place's category comes from the first event that has one. A place feature that the table lacks comes
    from the latest event that has it.
    """
    by_time = events.select([*PLACE_COLUMNS, "time_us", "user_id"]).sort_by(
        [("time_us", "ascending"), ("user_id", "ascending")]
    )
    visited = by_time.take(_first_rows(pc.unique(by_time["poi_id"]), by_time))
    labelled = by_time.filter(by_time["category"].is_valid())
    visited = with_columns(visited, category=labelled["category"].take(_first_rows(visited["poi_id"], labelled)))
    rows = pa.concat_tables([as_places(listed, listed=True), as_places(visited)])
    places = rows.take(_first_rows(pc.unique(rows["poi_id"]), rows)).sort_by("poi_id")
    return with_place_signals(places, [listed, latest_first(events)]).combine_chunks()


def _first_rows(ids: pa.Array | pa.ChunkedArray, rows: pa.Table) -> pa.Array:
    return pc.index_in(ids, rows["poi_id"].combine_chunks())


def latest_first(events: pa.Table) -> pa.Table:
    """As a source of place features. A log that has none is not sorted."""
    has_features = PLACE_SIGNALS in events.column_names
    return events.sort_by([("time_us", "descending"), ("user_id", "ascending")]) if has_features else events


def updated_places(table: pa.Table, listed: pa.Table) -> pa.Table:
    """`table` in its own order, followed by the places that only `listed` has. An empty cell there changes nothing."""
    row = pc.index_in(table["poi_id"], listed["poi_id"].cast(pa.string()).combine_chunks())
    columns = {name: table[name] for name in [*_DESCRIPTION.names, *_FACTS]}
    for name in {"lat", "lon", "category", "name", "closed", "merged_into"} & set(listed.column_names):
        columns[name] = pc.coalesce(listed[name].cast(table[name].type).take(row), table[name])
    columns["merged_into"] = pc.if_else(columns["closed"], columns["merged_into"], None)
    is_relabelled = pc.not_equal(columns["category"].fill_null(""), table["category"].fill_null(""))
    columns["dwelling"] = pc.and_not(table["dwelling"], is_relabelled)
    columns["listed"] = pc.or_(table["listed"], row.is_valid())
    is_new = np.ones(len(listed), bool)
    is_new[row.drop_null().to_numpy()] = False
    added = as_places(listed.filter(is_new), listed=True).sort_by("poi_id")
    return with_place_signals(pa.concat_tables([pa.table(columns), added]), [listed, table]).combine_chunks()
