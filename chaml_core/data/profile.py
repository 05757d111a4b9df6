"""What a log of events was like, city by city. A model keeps it, so that later data can be checked against it."""

from duckdb import DuckDBPyConnection
from pydantic import BaseModel


class CityEvents(BaseModel):
    events: int


class DataProfile(BaseModel):
    cities: dict[str, CityEvents]


def profile_events(connection: DuckDBPyConnection) -> DataProfile:
    counts = connection.sql("SELECT city, count(*) FROM events GROUP BY city ORDER BY city").fetchall()
    return DataProfile(cities={city: CityEvents(events=events) for city, events in counts})
