"""A few requests that are already in the contract's form, read without starting DuckDB.

Whatever is not plainly right is left to the general reader, which repairs it or says what is wrong.
"""

import re
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any
from zoneinfo import ZoneInfo

import pandas as pd
import pyarrow as pa

from chaml_core.data.clock import DAY_US, to_microseconds
from chaml_core.data.samples import NO_HISTORY
from chaml_core.ingest.times import describe_clock
from chaml_core.ingest.zones import zones_at
from chaml_core.ranking.city_model import CityModel
from chaml_core.serving.saved_model import SavedModel

MAX_REQUESTS, MAX_VISITS = 64, 5000
NEAR_DEGREES = 0.25  # of a city's centre: a new place further out might belong to another city
_REQUEST = {"request_id", "user_id", "timestamp"}
_VISIT = {"user_id", "poi_id", "timestamp"}
_OPTIONAL = {"city", "user_lat", "user_lon"}
_ASKED = pa.schema(
    dict.fromkeys(["request_id", "city", "user_id"], pa.string())
    | dict.fromkeys(["time_us", "utc_offset"], pa.int64())
    | dict.fromkeys(["user_lat", "user_lon"], pa.float64())
)
_ISO_TIME = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(\.\d{1,6})?(Z|[+-]\d\d:\d\d)?", re.ASCII)
_ID = re.compile(r"[!-~]([ -~]*[!-~])?")
Row = dict[str, Any]
Point = tuple[float, float]


class _NotPlainError(Exception):
    pass


@dataclass(frozen=True)
class Asked:
    """What either reader gives: the requests, each city's histories, and what the caller should be told."""

    requests: pa.Table
    histories: dict[str, pa.Table]
    notes: list[str]


def read_plain(model: SavedModel, history: object, requests: object) -> Asked | None:
    """None unless both are small DataFrames, for one city, that the general reader would take as they are."""
    try:
        asked = _rows(requests, _REQUEST, _OPTIONAL, MAX_REQUESTS)
        visits = _rows(history, _VISIT, _OPTIONAL | {"lat", "lon", "category"}, MAX_VISITS)
        only = next(iter(model.manifest.cities)) if len(model.manifest.cities) == 1 else None
        names = {_text(row.get("city", only)) for row in asked + visits}
        _require(asked and len(names) == 1 and names <= model.manifest.cities.keys())
        _require(len({_id(row["request_id"]) for row in asked}) == len(asked))
        city = model.city(names.pop())
        table = pa.Table.from_pylist([_request(row, city) for row in asked], _ASKED)
        histories = {city.name: _history(visits, city, model)}
    except (_NotPlainError, KeyError):  # a KeyError is an empty cell
        return None
    zoneless = any(_moment(row["timestamp"]).tzinfo is None for row in visits)
    return Asked(table, histories, [describe_clock("UTC")] if zoneless else [])


def _require(condition: object) -> None:
    if not condition:
        raise _NotPlainError


def _rows(frame: object, required: set[str], optional: set[str], most: int) -> list[Row]:
    """Without their empty cells."""
    if not isinstance(frame, pd.DataFrame):
        raise _NotPlainError
    names = list(frame.columns)
    _require(len(frame) <= most and frame.columns.is_unique and required <= set(names) <= required | optional)
    cells = frame.to_numpy(dtype=object)
    rows = zip(cells.tolist(), pd.isna(cells).tolist(), strict=True)
    return [{name: cell for name, cell, gap in zip(names, *row, strict=True) if not gap} for row in rows]


def _text(value: Any) -> str:
    _require(isinstance(value, str))
    return value


def _id(value: Any) -> str:
    _require(_ID.fullmatch(_text(value)))
    return value


def _moment(value: Any) -> datetime:
    if isinstance(value, str) and _ISO_TIME.fullmatch(value):
        try:
            value = datetime.fromisoformat(value)
        except ValueError:
            raise _NotPlainError from None
    _require(isinstance(value, datetime) and 1971 < value.year < 2099 and not getattr(value, "nanosecond", 0))
    return value.to_pydatetime() if isinstance(value, pd.Timestamp) else value


def _point(row: Row, prefix: str, near: Point, degrees: float) -> Point | None:
    if f"{prefix}lat" not in row and f"{prefix}lon" not in row:
        return None
    point = row[f"{prefix}lat"], row[f"{prefix}lon"]
    _require(
        all(isinstance(value, float) and abs(value - at) <= degrees for value, at in zip(point, near, strict=True))
    )
    _require(any(point) and abs(point[0]) <= 90 and abs(point[1]) <= 180)
    return point


def _centre(city: CityModel) -> Point:
    return city.catalogue.projection.lat, city.catalogue.projection.lon


def _request(row: Row, city: CityModel) -> Row:
    _point(row, "user_", _centre(city), 2)
    time_us = to_microseconds(_moment(row["timestamp"]))
    return row | {"city": city.name, "user_id": _id(row["user_id"]), "time_us": time_us}


def _history(visits: list[Row], city: CityModel, model: SavedModel) -> pa.Table:
    """The rows of `sql/histories.sql`."""
    ids = pa.array([_id(row["poi_id"]) for row in visits], pa.string())
    found = city.catalogue.find(ids)
    if (found < 0).any():  # the general reader would look for these ids in other cities
        _require(not model.knows_any(ids.filter(found < 0)))
    listed = city.catalogue.table.take(found.clip(min=0)).to_pylist()
    rows = [_visit(row, place if at >= 0 else None, city) for row, place, at in zip(visits, listed, found, strict=True)]
    rows.sort(key=lambda row: (row["user_id"], row["time_us"], row["poi_id"]))
    _require(len({(row["user_id"], row["time_us"], row["poi_id"]) for row in rows}) == len(rows))
    _require(len(rows) < 2 or any(row["time_us"] % DAY_US for row in rows))  # dates alone deserve a warning
    first: dict[object, int] = {}
    for number, row in enumerate(rows):
        user_start = first.setdefault(row["user_id"], number)
        row["earlier"] = first.setdefault((row["user_id"], row["time_us"]), number) - user_start
    return pa.Table.from_pylist(rows, NO_HISTORY.schema)


def _visit(row: Row, known: Row | None, city: CityModel) -> Row:
    if known:
        point = _point(row, "", (known["lat"], known["lon"]), 0.005) or (known["lat"], known["lon"])
        category = known["category"]
    else:
        given, category = _point(row, "", _centre(city), NEAR_DEGREES), row.get("category")
        if given is None or not (category is None or _text(category) in city.catalogue.categories):
            raise _NotPlainError
        point = given
    moment, position = _moment(row["timestamp"]), _point(row, "user_", _centre(city), 2)
    zone = ZoneInfo(zones_at([round(point[0], 2)], [round(point[1], 2)])[0])
    offset = moment.replace(tzinfo=moment.tzinfo or UTC).astimezone(zone).utcoffset()
    visit = {"user_id": _id(row["user_id"]), "poi_id": row["poi_id"], "category": category}
    visit |= {"time_us": to_microseconds(moment), "utc_offset": int(offset.total_seconds()) if offset else 0}
    visit |= {"lat": point[0], "lon": point[1]}
    return visit | ({"user_lat": position[0], "user_lon": position[1]} if position and position != point else {})
