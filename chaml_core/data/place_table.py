"""A city's places as a table: from its events and the user's place table, and kept up to date."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from chaml_core.data.signal_config import PLACE_SIGNALS
from chaml_core.data.signals import with_place_signals

PLACE_COLUMNS = ["poi_id", "lat", "lon", "category"]  # what an event too can say of a place
FLAGS = ["listed", "closed", "private"]  # in a place table; never offered; offered only to those who have been there
_SCHEMA = pa.schema(
    {"poi_id": pa.string(), "lat": pa.float64(), "lon": pa.float64(), "category": pa.string(), "name": pa.string()}
    | dict.fromkeys(FLAGS, pa.bool_())
)


def categories_of(table: pa.Table) -> list[str]:
    return sorted(pc.unique(table["category"]).drop_null().to_pylist())


def with_all_columns(table: pa.Table, **flags: bool) -> pa.Table:
    """A missing name is empty, and a missing flag is false unless it is given in `flags`."""
    columns = {
        field.name: table[field.name].cast(field.type)
        if field.name in table.column_names
        else pa.nulls(len(table), field.type)
        for field in _SCHEMA
    }
    return pa.table(columns | {flag: columns[flag].fill_null(flags.get(flag, False)) for flag in FLAGS})


def place_table(events: pa.Table, listed: pa.Table) -> pa.Table:
    """The listed places and the visited ones, each described by the place table or else by its first event.

    A place feature that the table lacks comes from the latest event that has it.
    """
    by_time = events.sort_by([("time_us", "ascending"), ("user_id", "ascending")])
    rows = pa.concat_tables([with_all_columns(listed, listed=True), with_all_columns(by_time.select(PLACE_COLUMNS))])
    first = pc.index_in(pc.unique(rows["poi_id"]), rows["poi_id"].combine_chunks())
    return with_place_signals(rows.take(first).sort_by("poi_id"), [listed, latest_first(events)]).combine_chunks()


def latest_first(events: pa.Table) -> pa.Table:
    """As a source of place features. A log that has none is not sorted."""
    has_features = PLACE_SIGNALS in events.column_names
    return events.sort_by([("time_us", "descending"), ("user_id", "ascending")]) if has_features else events


def updated_places(table: pa.Table, listed: pa.Table) -> pa.Table:
    """`table` in its own order, followed by the places that only `listed` has. An empty cell there changes nothing."""
    row = pc.index_in(table["poi_id"], listed["poi_id"].cast(pa.string()).combine_chunks())
    columns = {name: table[name] for name in _SCHEMA.names}
    for name in {"lat", "lon", "category", "name", "closed"} & set(listed.column_names):
        columns[name] = pc.coalesce(listed[name].cast(table[name].type).take(row), table[name])
    columns["listed"] = pc.or_(table["listed"], row.is_valid())
    is_new = np.ones(len(listed), bool)
    is_new[row.drop_null().to_numpy()] = False
    added = with_all_columns(listed.filter(is_new), listed=True).sort_by("poi_id")
    return with_place_signals(pa.concat_tables([pa.table(columns), added]), [listed, table]).combine_chunks()
