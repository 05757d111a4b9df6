"""A small table whose right reading is known, and short ways to write and read it."""

import csv
import io
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest

from chaml_core.ingest.config import ReadConfig
from chaml_core.ingest.events import read_events
from chaml_core.ingest.history import read_history
from chaml_core.ingest.report import ReadReport
from chaml_core.runtime.errors import ChamlError
from chaml_core.serving.matching import KnownPlaces

HEADER = ["user_id", "poi_id", "timestamp", "lat", "lon", "city", "category"]
ROWS = [
    ["007", "p1", "2012-04-03T18:00:09Z", "35.6812", "139.7671", "Tokyo", "Café"],
    ["007", "p2", "2012-04-13T01:30:00Z", "35.6586", "139.7454", "Tokyo", "Bar, wine"],
    ["7", "p1", "2012-05-26T12:00:00Z", "35.6812", "139.7671", "Tokyo", "Café"],
    ["ann", "p3", "2012-12-01T23:59:59Z", "40.758", "-73.9855", "New York", "Park"],
]


def us(iso):
    return (datetime.fromisoformat(iso) - datetime(1970, 1, 1, tzinfo=UTC)) // timedelta(microseconds=1)


def events_of(rows):
    """What rows in the order of HEADER should be read as."""
    return sorted((user, poi, us(time), float(lat), float(lon), *rest) for user, poi, time, lat, lon, *rest in rows)


EXPECTED = events_of(ROWS)


def as_text(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n", **dialect}).writerows(rows)
    return text.getvalue()


def write(path, content, encoding="utf-8"):
    """Write text as it is, or rows as CSV."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes((content if isinstance(content, str) else as_text(content)).encode(encoding))
    return path


class Reading(NamedTuple):
    rows: list[dict]
    listed: list[tuple]
    report: ReadReport

    @property
    def events(self):
        names = ["user_id", "poi_id", "time_us", "lat", "lon", "city", "category"]
        return [tuple(row[name] for name in names) for row in self.rows]

    @property
    def notes(self):
        return "\n".join(self.report.notes())

    def column(self, name):
        return [row[name] for row in self.rows]

    def by_place(self, name):
        return {row["poi_id"]: row[name] for row in self.rows}


def read(*sources, known_places=None, **settings):
    """Read events, or with `known_places` a history. Rows come sorted by user, place and time."""
    config = ReadConfig(**{key: str(value) if hasattr(value, "parent") else value for key, value in settings.items()})
    opened = (
        read_events(sources, config)
        if known_places is None
        else read_history(sources, config, KnownPlaces(known_places))
    )
    with opened as log:
        rows = log.connection.sql("FROM events ORDER BY user_id, poi_id, time_us, city").to_arrow_table().to_pylist()
        return Reading(
            rows,
            log.connection.sql("SELECT * EXCLUDE (merged_into) FROM listed_places ORDER BY ALL").fetchall(),
            log.report,
        )


def ordinary_log(count=200, hours=range(8, 23), lat=35.68, lon=139.76):
    """Ten users at five places, once a day each in the local `hours`. The times state no zone."""
    number, rng = np.arange(count), np.random.default_rng(0)
    place, minutes = rng.integers(5, size=count), 60 * rng.choice(hours, count) + rng.integers(60, size=count)
    times = pd.Timestamp("2024-01-01") + pd.to_timedelta(number // 10 * 1440 + minutes, unit="min")
    columns = {"user_id": [f"u{user}" for user in number % 10], "poi_id": [f"p{one}" for one in place]}
    return pd.DataFrame(columns | {"timestamp": times.astype(str), "lat": lat + place / 100, "lon": lon})


def zoned_log(count=200, **options):
    """As `ordinary_log`, with times that state Tokyo's offset."""
    log = ordinary_log(count, **options)
    return log.assign(timestamp=log["timestamp"] + "+09:00")


def refusal(*sources, **settings):
    """Return the message with which the input is refused."""
    with pytest.raises(ChamlError) as caught:
        read(*sources, **settings)
    return str(caught.value)
