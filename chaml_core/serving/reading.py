"""Turns validated JSON requests, each with its own history, into typed requests and a table of visits."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from chaml_core.data.labels import Labels, floats, plain_name, where
from chaml_core.data.signal_cells import signal_lists
from chaml_core.data.signal_config import EVENT_SIGNALS
from chaml_core.data.zones import find_zone, looks_swapped, offsets_at, to_utc, zone_offsets, zones_by_square
from chaml_core.ranking.controls import NO_CONTROLS, Controls
from chaml_core.runtime.errors import ChamlError
from chaml_core.runtime.settings import suggestion
from chaml_core.serving import schema
from chaml_core.serving.batch import Request, RequestBatch, encode_requests
from chaml_core.serving.history import History, clean_history
from chaml_core.serving.matching import known_places_of, match_places
from chaml_core.serving.saved_model import SavedModel

Notes = dict[str, str]  # by kind, so that each kind is said once


def read_records(model: SavedModel, records: Any, defaults: Controls = NO_CONTROLS) -> RequestBatch:
    """Validate and encode parsed JSON: a list of requests."""
    return batch_of(model, schema.read_requests(records, model.signals), defaults)


def batch_of(model: SavedModel, given: Sequence[schema.Request], defaults: Controls) -> RequestBatch:
    """Each request is a user of its own, so none sees another's history. `defaults` hold for all of them."""
    for request_id, count in Counter(request.request_id for request in given).items():
        if count > 1:
            raise ChamlError(f"Request {request_id[:80]!r} has the request_id of an earlier request.")
    notes: Notes = {}
    cities, centres = [_city_of(model, request) for request in given], known_places_of(model).centres
    lat, lon = np.array([centres[city] for city in cities]).reshape(-1, 2).T
    time_us, offsets = _utc_times(given, given, lat, lon, notes)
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
    history = _history_of(model, given, cities, notes)
    return encode_requests(model, requests, history, _signals_of(given, features), list(notes.values()))


def _city_of(model: SavedModel, request: schema.Request) -> str:
    cities, subject = model.manifest.cities, f"Request {request.request_id[:80]!r}"
    if request.city is None and len(cities) > 1:
        raise ChamlError(f"{subject} has no city, and the model has several.")
    if request.city is not None and request.city not in cities:
        name = request.city[:80]
        raise ChamlError(f"{subject}: the model has no city {name!r}. {suggestion(name, cities)}")
    return request.city or next(iter(cities))


def _history_of(model: SavedModel, given: Sequence[schema.Request], cities: list[str], notes: Notes) -> History:
    visits = [visit for request in given for visit in request.history or ()]
    owners = [at for at, request in enumerate(given) for _ in request.history or ()]
    spelling = _model_spellings(model, {visit.city for visit in visits if visit.city})
    lat, lon = _usable_points([visit.lat for visit in visits], [visit.lon for visit in visits], notes)
    user_lat, user_lon = _usable_points([v.user_lat for v in visits], [v.user_lon for v in visits], notes)
    texts = {
        "user_id": list(map(str, owners)),
        "poi_id": [visit.poi_id for visit in visits],
        "city": [spelling[visit.city] if visit.city else cities[at] for visit, at in zip(visits, owners, strict=True)],
        "category": [visit.category for visit in visits],
    }
    columns = {name: pa.array(values, pa.string()) for name, values in texts.items()}
    columns |= {"lat": lat, "lon": lon, "user_lat": user_lat, "user_lon": user_lon}
    columns["city_is_assumed"] = pa.array([visit.city is None for visit in visits], pa.bool_())
    if model.signals.of_events:
        columns[EVENT_SIGNALS] = _signals_of(visits, model.signals.of_events)

    matched = match_places(known_places_of(model), pa.table(columns))
    time_us, _ = _utc_times(visits, [given[at] for at in owners], floats(matched["lat"]), floats(matched["lon"]), notes)
    history = clean_history(matched.append_column("time_us", pa.array(time_us)), model.signals)
    if problems := Counter(history.dropped["problem"].to_pylist()):
        counts = (f"{count:,} {problem.replace('_', ' ')}" for problem, count in problems.most_common())
        notes["dropped"] = f"Rows dropped: {', '.join(counts)}."
    return history


def _model_spellings(model: SavedModel, names: set[str]) -> dict[str, str]:
    """Return the model's spelling of each city that it has in another letter case, or with other accents."""
    cities = model.manifest.cities
    known = {plain_name(name): name for name in cities} if names - cities.keys() else {}
    return {name: name if name in cities else known.get(plain_name(name), name) for name in names}


def _usable_points(lats: list[float | None], lons: list[float | None], notes: Notes) -> tuple[pa.Array, pa.Array]:
    """A visit does without a point that is half given, impossible, (0, 0) or swapped."""
    lat, lon = np.array([lats, lons], np.float64)
    is_usable = (abs(lat) <= 90) & (abs(lon) <= 180) & np.logical_or(lat, lon)
    for row in where(lat < -60):
        is_usable[row] &= not looks_swapped(lat[row], lon[row])
    if (~is_usable & ~(np.isnan(lat) & np.isnan(lon))).any():
        notes["points"] = "Some visits' coordinates are half given, impossible, both 0 or swapped, and were left out."
    return pa.array(lat, mask=~is_usable), pa.array(lon, mask=~is_usable)


def _signals_of(items: Sequence[schema.Request | schema.Visit], names: list[str]) -> pa.Array | None:
    values = [[item.context.get(name) if item.context else None for item in items] for name in names]
    return signal_lists(values, len(items)) if names else None


def _utc_times(
    items: Sequence[schema.Request | schema.Visit],
    owners: Sequence[schema.Request],
    lat: np.ndarray,
    lon: np.ndarray,
    notes: Notes,
) -> tuple[np.ndarray, np.ndarray]:
    """Return each item's time in UTC microseconds, and the offset in seconds that its `timezone` gives, or 0."""
    time_us, offsets = np.array([item.timestamp.clock_us for item in items], np.int64), np.zeros(len(items), np.int64)
    needs_zone = np.array([item.timestamp.is_zoneless and not item.is_utc for item in items], bool)
    zones, has_point = Labels.of([item.timezone for item in items]), ~np.isnan(lat)
    if needs_zone[zones.codes < 0].any():
        notes["utc"] = "Times that state no zone are read as UTC."
    for text, rows in zones.groups():
        zoneless, located = rows[needs_zone[rows]], rows[has_point[rows]]
        if text == "local":
            zoneless = zoneless[has_point[zoneless]]
            for name, members in zones_by_square(lat[zoneless], lon[zoneless]).groups():
                time_us[zoneless[members]] = to_utc(name, time_us[zoneless[members]])
        elif (zone := find_zone(text)) is not None:
            time_us[zoneless] = to_utc(zone, time_us[zoneless])
            offsets[rows] = zone_offsets(zone, time_us[rows])
            if zone and isinstance(zone, int) and -zone in offsets_at(lat[located], lon[located], time_us[located]):
                notes["opposed"] = f"The timezone {text} is the opposite of the place's, as JavaScript's offsets are."
        elif len(zoneless):
            subject = f"Request {owners[zoneless[0]].request_id[:80]!r}"
            raise ChamlError(f"{subject} has a timestamp whose timezone is not known ({text[:40]!r}).")
    return time_us, offsets
