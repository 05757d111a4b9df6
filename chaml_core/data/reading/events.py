"""Reads events that have the contract's columns."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import duckdb
import pyarrow as pa

from chaml_core.data.database import connect
from chaml_core.data.reading.config import ReadConfig
from chaml_core.data.reading.report import ReadReport
from chaml_core.data.reading.sources import Source


@dataclass(frozen=True)
class EventLog:
    connection: duckdb.DuckDBPyConnection
    report: ReadReport


def scan(connection: duckdb.DuckDBPyConnection, source: Source, optional: list[str]) -> duckdb.DuckDBPyRelation:
    if not isinstance(source, str | Path):
        rows = connection.from_df(source)
    elif str(source).endswith(".parquet"):
        rows = connection.read_parquet(str(source))
    else:
        rows = connection.read_csv(str(source), all_varchar=True, header=True)
    return rows.select(", ".join(["*", *(f"NULL AS {name}" for name in optional if name not in rows.columns)]))


@contextmanager
def _read(sources: Sequence[Source], config: ReadConfig, known: pa.Table | None) -> Iterator[EventLog]:
    from tzfpy import get_tz

    with connect() as connection:
        connection.execute(
            "CREATE TABLE raw(city TEXT, user_id TEXT, poi_id TEXT, timestamp TIMESTAMPTZ, lat DOUBLE, lon DOUBLE,"
            " category TEXT, user_lat DOUBLE, user_lon DOUBLE);"
            "CREATE TABLE listed_places(city TEXT, poi_id TEXT, lat DOUBLE, lon DOUBLE, category TEXT)"
        )
        for source in sources:
            rows = scan(connection, source, ["city", "lat", "lon", "category", "user_lat", "user_lon"])
            rows.select("city, user_id, poi_id, timestamp, lat, lon, category, user_lat, user_lon").insert_into("raw")
        connection.execute("UPDATE raw SET city = coalesce(?, city)", [config.city])
        if known is not None:
            connection.register("known", known)
            connection.execute(
                "UPDATE raw SET lat = k.lat, lon = k.lon, city = k.city FROM known k WHERE raw.poi_id = k.poi_id"
                " AND raw.lat IS NULL AND coalesce(raw.city = k.city, true)"
            )
        points = connection.sql(
            "SELECT city, median(lon), median(lat) FROM raw WHERE lat NOTNULL GROUP BY 1"
        ).fetchall()
        zones = pa.table(
            [[p[0] for p in points], [get_tz(*p[1:]) for p in points]],
            schema=pa.schema({"city": pa.string(), "name": pa.string()}),
        )
        connection.register("zones", zones)
        connection.execute(
            "CREATE TABLE events AS SELECT DISTINCT ON (city, user_id, poi_id, timestamp) city, user_id, poi_id,"
            " epoch_us(timestamp) AS time_us, (epoch(timezone(name, timestamp)) - epoch(timestamp))::INT AS utc_offset,"
            " lat, lon, category, user_lat, user_lon FROM raw JOIN zones USING (city) WHERE lat NOTNULL"
        )
        events, users, places, first, last = connection.sql(
            "SELECT count(*), count(DISTINCT user_id), count(DISTINCT (city, poi_id)), min(time_us), max(time_us)"
            " FROM events"
        ).fetchall()[0]
        first, last = (None if t is None else datetime.fromtimestamp(t / 1e6, UTC) for t in (first, last))
        yield EventLog(
            connection, ReadReport(events=events, users=users, places=places, first=first, last=last, dropped={})
        )


def read_events(sources: Sequence[Source], config: ReadConfig) -> AbstractContextManager[EventLog]:
    return _read(sources, config, None)


def read_history(
    sources: Sequence[Source], config: ReadConfig, known_places: pa.Table
) -> AbstractContextManager[EventLog]:
    return _read(sources, config, known_places)
