"""Turns validated JSON requests, each with its own history, into typed requests and a table of visits."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from chaml_core.data.labels import NONE_WORDS, Labels, clean_name, clean_text, plain_name, where
from chaml_core.data.signal_cells import signal_lists
from chaml_core.data.zones import SECOND_US, find_zone, looks_swapped, offsets_at, to_utc, zone_offsets, zones_by_square
from chaml_core.ranking.controls import NO_CONTROLS, Controls
from chaml_core.runtime.errors import ChamlError
from chaml_core.runtime.settings import suggestion
from chaml_core.serving import schema
from chaml_core.serving.batch import Request, RequestBatch, encode_requests
from chaml_core.serving.history import History, VisitColumns, clean_history
from chaml_core.serving.matching import known_places_of, match_columns
from chaml_core.serving.saved_model import SavedModel

_EPOCH, _ZONELESS_EPOCH = datetime(1970, 1, 1, tzinfo=UTC), datetime(1970, 1, 1)
_MICROSECOND = timedelta(microseconds=1)

Notes = dict[str, str]  # by kind, so that each kind is said once


def read_records(model: SavedModel, records: Any, defaults: Controls = NO_CONTROLS) -> RequestBatch:
    """Validate and encode parsed JSON: a list of requests."""
    return batch_of(model, schema.read_requests(records, model.signals), defaults)


def batch_of(model: SavedModel, given: Sequence[schema.Request], defaults: Controls, grace_us: int = 0) -> RequestBatch:
    """Each request is a user of its own, so none sees another's history. `defaults` hold for all of them.

    A request with a visit up to `grace_us` ahead of it is answered as if it came just after that visit.
    """
    for request_id, count in Counter(request.request_id for request in given).items():
        if count > 1:
            raise ChamlError(f"Request {request_id[:80]!r} has the request_id of an earlier request.")
    notes: Notes = {}
    cities, centres = [_city_of(model, request) for request in given], known_places_of(model).centres
    lat, lon = np.array([centres[city] for city in cities]).reshape(-1, 2).T
    fields = list(map(vars, given))
    time_us, offsets = _utc_times(fields, given, lat, lon, notes)
    history = _history_of(model, given, cities, notes)
    if grace_us:
        _wait_for_visits(time_us, history.visits, grace_us)
    requests = [
        Request(
            request_id=request.request_id,
            city=cities[at],
            user_id=str(at),
            time_us=int(time_us[at]),
            utc_offset=int(offsets[at]) or None,
            user_lat=request.user_lat,
            user_lon=request.user_lon,
            controls=request.controls.combined_with(defaults),
        )
        for at, request in enumerate(given)
    ]
    features = model.signals.context_features
    for name in features:
        if given and not any(name in (request.context or ()) for request in given):
            notes[f"no {name}"] = f"The requests have no {name!r}, which the model reads. They are ranked without it."
    return encode_requests(model, requests, history, _signals_of(fields, features), list(notes.values()))


def _wait_for_visits(time_us: np.ndarray, visits: VisitColumns, grace_us: int) -> None:
    """Move each request's time past those of its visits that are within the grace."""
    if len(visits.time_us) and visits.time_us.max() >= time_us.min():
        owner = visits.user_id.spread(list(map(int, visits.user_id.names)))
        counts = visits.time_us <= time_us[owner] + grace_us
        np.maximum.at(time_us, owner[counts], visits.time_us[counts] + 1)


def _city_of(model: SavedModel, request: schema.Request) -> str:
    cities, subject = model.manifest.cities, f"Request {request.request_id[:80]!r}"
    city = request.city and _spelled_city(model, request.city)
    if city is None and len(cities) > 1:
        raise ChamlError(f"{subject} has no city, and the model has several.")
    if city is not None and city not in cities:
        raise ChamlError(f"{subject}: the model has no city {city[:80]!r}. {suggestion(city[:80], cities)}")
    return city or next(iter(cities))


def _history_of(model: SavedModel, given: Sequence[schema.Request], cities: list[str], notes: Notes) -> History:
    visits = [visit for request in given for visit in request.history or ()]
    owner = np.arange(len(given)).repeat([len(request.history or ()) for request in given])
    keys = set().union(*visits)

    def labels(name: str, clean: Callable[[str], str | None]) -> Labels:
        if name not in keys:
            return Labels.repeated(None, len(visits))
        return Labels.of([visit.get(name) for visit in visits], lambda texts: [text and clean(text) for text in texts])

    def points(lat: str, lon: str) -> np.ndarray:
        if not keys & {lat, lon}:
            return np.full((2, len(visits)), np.nan)
        return _usable(np.array([[visit.get(name) for visit in visits] for name in (lat, lon)], np.float64), notes)

    poi_id, named = (
        labels("poi_id", lambda text: clean_text(text) or text),
        labels("city", partial(_spelled_city, model)),
    )
    city = Labels.of(cities).take(owner)
    if named.names:
        city = Labels.of(np.where(named.codes < 0, city.to_objects(), named.to_objects()).tolist())
    (lat, lon), (user_lat, user_lon) = points("lat", "lon"), points("user_lat", "user_lon")
    category = labels("category", _real_name).to_objects()
    known = known_places_of(model)
    matches = match_columns(known, poi_id, city, lat, lon, category, city_is_assumed=named.codes < 0)
    if words := [word for word in NONE_WORDS.intersection(poi_id.names) if not known.has_id(word)]:
        problems = np.where(np.isin(poi_id.to_objects(), words), "no_poi_id", matches.problem.to_objects())
        matches = matches._replace(problem=Labels.of(problems.tolist()))
    time_us, _ = _utc_times(visits, [given[at] for at in owner.tolist()], matches.lat, matches.lon, notes)
    columns = VisitColumns(
        **matches._asdict(),
        user_id=Labels.of(list(map(str, range(len(given))))).take(owner),
        time_us=time_us,
        user_lat=user_lat,
        user_lon=user_lon,
        sent_lat=lat,
        sent_lon=lon,
        sent_category=category,
        signals=_signals_of(visits, model.signals.of_events),
    )
    history = clean_history(columns, model.signals)
    if history.dropped:
        counts = (f"{len(rows):,} {reason.replace('_', ' ')}" for reason, rows in sorted(history.dropped.items()))
        notes["dropped"] = f"Rows dropped: {', '.join(counts)}."
    return history


def _real_name(text: str) -> str | None:
    name = clean_name(text)
    return None if name in NONE_WORDS else name


def _spelled_city(model: SavedModel, name: str) -> str | None:
    """Return the model's spelling of a city, if it differs only in letter case or accents."""
    if name in model.manifest.cities:
        return name
    real = _real_name(name)
    return real and known_places_of(model).cities_by_plain_name.get(plain_name(real), real)


def _usable(points: np.ndarray, notes: Notes) -> np.ndarray:
    """Return the points [2, N] with NaN for each that is half given, impossible, (0, 0) or swapped."""
    lat, lon = points
    is_usable = (abs(lat) <= 90) & (abs(lon) <= 180) & np.logical_or(lat, lon)
    for row in where(is_usable & (lat < -60)):
        is_usable[row] = not looks_swapped(lat[row], lon[row])
    if not is_usable.all() and not np.isnan(points[:, ~is_usable]).all():
        notes["points"] = "Some visits' coordinates are half given, impossible, both 0 or swapped, and were left out."
        points[:, ~is_usable] = np.nan
    return points


def _signals_of(items: Sequence[Mapping[str, Any]], names: list[str]) -> pa.Array | None:
    values = [[(item.get("context") or {}).get(name) for item in items] for name in names]
    return signal_lists(values, len(items)) if names else None


def _utc_times(
    items: Sequence[Mapping[str, Any]],
    owners: Sequence[schema.Request],
    lat: np.ndarray,
    lon: np.ndarray,
    notes: Notes,
) -> tuple[np.ndarray, np.ndarray]:
    """Return each item's time in UTC microseconds, and the offset in seconds that its `timezone` gives, or 0."""
    times = [item["timestamp"] for item in items]
    time_us = np.array([(at - (_EPOCH if at.tzinfo else _ZONELESS_EPOCH)) // _MICROSECOND for at in times], np.int64)
    offsets = np.zeros(len(items), np.int64)
    needs_zone = np.array([item["timestamp"].tzinfo is None and not item.get("is_utc") for item in items], bool)
    zones, has_point = Labels.of([item.get("timezone") for item in items]), ~np.isnan(lat)
    if needs_zone[zones.codes < 0].any():
        notes["utc"] = "Times that state no zone are read as UTC."
    for text, rows in zones.groups() if zones.names else ():
        zoneless, located = rows[needs_zone[rows]], rows[has_point[rows]]
        if text == "local":
            zoneless = zoneless[has_point[zoneless]]
            for name, members in zones_by_square(lat[zoneless], lon[zoneless]).groups():
                time_us[zoneless[members]] = to_utc(name, time_us[zoneless[members]])
        elif (zone := find_zone(text.strip())) is not None:
            time_us[zoneless] = to_utc(zone, time_us[zoneless])
            offsets[rows] = zone_offsets(zone, time_us[rows])
            if zone and isinstance(zone, int):
                opposed = located[offsets_at(lat[located], lon[located], time_us[located]) == -zone]
                if len(opposed):  # JavaScript gives Tokyo as -540
                    notes["opposed"] = f"The timezone {text} is the opposite of the place's, and is read reversed."
                    time_us[opposed[needs_zone[opposed]]] += 2 * zone * SECOND_US
                    offsets[opposed] = -zone
        elif len(zoneless):
            subject = f"Request {owners[zoneless[0]].request_id[:80]!r}"
            raise ChamlError(f"{subject} has a timestamp whose timezone is not known ({text[:40]!r}).")
    return time_us, offsets
