"""Events become ordered histories and samples (Eq. 1), in DuckDB."""

from collections.abc import Callable, Iterator
from itertools import groupby

import pyarrow as pa
import pyarrow.compute as pc
from duckdb import DuckDBPyConnection

from chaml_core.data.config import SampleConfig
from chaml_core.data.elsewhere import Travels
from chaml_core.data.labels import Labels
from chaml_core.storage.database import connect, statement

NO_HISTORY = pa.schema(
    dict.fromkeys(["user_id", "poi_id", "category"], pa.string())
    | dict.fromkeys(["time_us", "utc_offset", "earlier"], pa.int64())
    | dict.fromkeys(["lat", "lon", "user_lat", "user_lon"], pa.float64())
).empty_table()
_MARKS = ["history", "held_out", "is_support", "is_query", "is_test"]


def city_histories(connection: DuckDBPyConnection) -> Iterator[tuple[str, pa.Table]]:
    """Stream the connection's `events` one city at a time, ordered by user, time and place, with `Elsewhere`."""
    with_travels = _travels(connection)

    def pieces() -> Iterator[tuple[str, pa.RecordBatch]]:
        for batch in connection.cursor().sql(statement("samples/histories")).to_arrow_reader(200_000):
            runs, start = pc.run_end_encode(batch["city"]), 0
            for city, end in zip(runs.values.to_pylist(), runs.run_ends.to_pylist(), strict=True):
                yield city, batch.slice(start, end - start).drop_columns("city")
                start = end

    for city, batches in groupby(pieces(), key=lambda piece: piece[0]):
        yield city, with_travels(city, pa.Table.from_batches([batch for _, batch in batches]).combine_chunks())


def _travels(connection: DuckDBPyConnection) -> Callable[[str, pa.Table], pa.Table]:
    rows = connection.sql(statement("samples/travels")).to_arrow_table()
    user, city, place = (Labels.from_arrow(rows[name]) for name in ("user_id", "city", "poi_id"))
    travels = Travels.of(user.codes, rows["time_us"].to_numpy(), city.codes, place.codes, rows["category"])
    user_codes, city_codes = ({name: code for code, name in enumerate(one.names)} for one in (user, city))

    def added(name: str, events: pa.Table) -> pa.Table:
        if name not in city_codes:
            return events
        local = Labels.from_arrow(events["user_id"])
        users = local.spread([user_codes.get(one, -1) for one in local.names])
        time_us, earlier = events["time_us"].to_numpy(), events["earlier"].to_numpy()
        return travels.before(city_codes[name], users, time_us, earlier).added_to(events)

    return added


def listed_cities(connection: DuckDBPyConnection) -> list[str]:
    return [city for (city,) in connection.sql("SELECT DISTINCT city FROM listed_places ORDER BY city").fetchall()]


def listed_places(connection: DuckDBPyConnection, city: str) -> pa.Table:
    return connection.sql(statement("samples/listed_places"), params={"city": city}).to_arrow_table()


def mark_samples(histories: pa.Table, config: SampleConfig, cut_us: int | None, *, is_base: bool) -> pa.Table:
    """Set `history` (its length), `held_out`, `is_support`, `is_query` and `is_test` on one city's events.

    With no `cut_us`, the split is the paper's.
    """
    bounds: dict[str, float]
    if cut_us is None:
        split = config.user_split
        name = "samples/split_by_user"
        bounds = split.model_dump(include={"last_records", "min_history", "support"})
        bounds |= {"max_users": split.max_base_users if is_base else split.max_other_users, "is_base": is_base}
    else:
        name = "samples/split_by_time"
        bounds = {"cut_us": cut_us, "min_history": config.min_history, "support_share": config.support_share}
    with connect() as connection:
        connection.register("histories", histories.select([c for c in histories.column_names if c not in _MARKS]))
        return connection.sql(statement(name), params=bounds).to_arrow_table()
