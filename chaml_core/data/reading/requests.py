"""Reads requests that have the contract's columns."""

import pyarrow as pa

from chaml_core.data.database import connect
from chaml_core.data.reading.config import ReadConfig
from chaml_core.data.reading.events import scan
from chaml_core.data.reading.sources import Source


def read_requests(source: Source, config: ReadConfig) -> pa.Table:
    with connect() as connection:
        connection.register("raw", scan(connection, source, ["city", "user_lat", "user_lon"]))
        return connection.sql(
            "SELECT request_id::TEXT AS request_id, coalesce(?, city::TEXT) AS city, user_id::TEXT AS user_id,"
            " epoch_us(timestamp::TIMESTAMPTZ) AS time_us, NULL::INT AS utc_offset, user_lat::DOUBLE AS user_lat,"
            " user_lon::DOUBLE AS user_lon FROM raw",
            params=[config.city],
        ).to_arrow_table()
