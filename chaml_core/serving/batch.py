"""Requests and their cleaned histories as tensors, city by city, ready for ranking."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from chaml_core.data.catalogue import Encoded, UnknownPlaces
from chaml_core.data.city import Requests
from chaml_core.data.elsewhere import Travels
from chaml_core.data.labels import where
from chaml_core.data.zones import utc_offsets
from chaml_core.ranking.city_model import CityModel
from chaml_core.ranking.controls import NO_CONTROLS, Controls
from chaml_core.runtime.errors import ChamlError
from chaml_core.serving.history import History, VisitColumns
from chaml_core.serving.saved_model import SavedModel


class Request(NamedTuple):
    request_id: str
    city: str | None  # None stands for the model's only city
    user_id: str
    time_us: int
    utc_offset: int | None = None  # in seconds, if local time is not to be the city's
    user_lat: float | None = None
    user_lon: float | None = None
    controls: Controls = NO_CONTROLS


@dataclass(frozen=True)
class CityRequests:
    """One city's requests, in the order given. `positions` are their indexes among all the requests."""

    city: CityModel
    positions: tuple[int, ...]
    request_ids: tuple[str, ...]
    encoded: Encoded
    requests: Requests
    controls: tuple[Controls, ...]
    visit_rows: VisitColumns  # the history's row for each of `encoded.visits`

    def place_id(self, place: int) -> str:
        ids = self.city.catalogue.ids
        return ids[place] if place < len(ids) else self.encoded.extra.ids[place - len(ids)]

    def sent_places(self, row: int) -> dict[int, dict[str, Any]]:
        """Return the lat, lon and category that the history of request `row` gave for each of its places, or None."""
        start, end = int(self.requests.start[row]), int(self.requests.end[row])
        places = self.encoded.visits.place[start:end].tolist()
        sent: dict[int, dict[str, Any]] = {place: dict.fromkeys(("lat", "lon", "category")) for place in places}
        for name in ("lat", "lon", "category"):
            values = getattr(self.visit_rows, f"sent_{name}")[start:end].tolist()
            for place, value in zip(places, values, strict=True):
                if value is not None and value == value:  # not NaN
                    sent[place][name] = value
        return sent


@dataclass(frozen=True)
class RequestBatch:
    cities: tuple[CityRequests, ...]
    request_ids: tuple[str, ...]  # in the order given
    notes: tuple[str, ...]

    def __len__(self) -> int:
        return len(self.request_ids)


def encode_requests(
    model: SavedModel,
    requests: Sequence[Request],
    history: History,
    context: pa.Array | None = None,
    notes: Sequence[str] = (),
) -> RequestBatch:
    """Give each request its user's earlier visits. `context` holds a list of context features for each request."""
    by_city = defaultdict(list)
    for position, request in enumerate(requests):
        if request.city is None and len(model.manifest.cities) > 1:
            raise ChamlError(f"Request {request.request_id!r} has no city, and the model has several.")
        by_city[request.city or next(iter(model.manifest.cities))].append(position)
    everyone = history.visits
    user_codes = {name: code for code, name in enumerate(everyone.user_id.names)}
    city_codes = {name: code for code, name in enumerate(everyone.city.names)}
    is_local = len(by_city) == 1 and (everyone.city.codes == city_codes.get(next(iter(by_city)), -1)).all()
    travels = None if is_local else _travels(everyone)

    groups = []
    for name, positions in by_city.items():
        city, code = model.city(name), city_codes.get(name, -1)
        asked = [requests[position] for position in positions]
        users = np.array([user_codes.get(request.user_id, -1) for request in asked])
        asked_us = np.array([request.time_us for request in asked])

        is_asking = np.zeros(len(user_codes) + 1, bool)  # the last entry is for the users with no visit
        is_asking[users] = True
        rows = np.arange(*everyone.city.codes.searchsorted((code, code + 1)))
        rows = rows[is_asking[everyone.user_id.codes[rows]]]
        visits = everyone if len(rows) == len(everyone.place) else everyone.take(rows)
        user = visits.user_id.codes
        start, end = user.searchsorted(users), _moments(user, visits.time_us).searchsorted(_moments(users, asked_us))

        centre = city.catalogue.projection
        city_offsets = utc_offsets(centre.lat, centre.lon, asked_us).tolist()
        offsets = np.array([request.utc_offset or offset for request, offset in zip(asked, city_offsets, strict=True)])
        lat, lon = np.array([(request.user_lat, request.user_lon) for request in asked], np.float64).T
        own_context = None if context is None else context.take(positions)
        elsewhere = travels.before(code, users, asked_us, end - start) if travels else None
        groups.append(
            CityRequests(
                city=city,
                positions=tuple(positions),
                request_ids=tuple(request.request_id for request in asked),
                encoded=_encode_visits(city, visits, history.utc_offset[rows]),
                requests=city.catalogue.requests(start, end, asked_us, offsets, (lat, lon), own_context, elsewhere),
                controls=tuple(request.controls for request in asked),
                visit_rows=visits,
            )
        )
    return RequestBatch(tuple(groups), tuple(request.request_id for request in requests), tuple(notes))


def _moments(user: np.ndarray, time_us: np.ndarray) -> np.ndarray:
    """Complex numbers sort by their real part and then by the imaginary one. Both hold these integers exactly."""
    return user + 1j * time_us


def _encode_visits(city: CityModel, visits: VisitColumns, utc_offset: np.ndarray) -> Encoded:
    """`visits` are one city's, by user and time."""
    # As in sql/samples/histories.sql, a position at the place itself is a check-in, unless the log has round trips.
    is_check_in = (visits.user_lat == visits.lat) & (visits.user_lon == visits.lon) & (not city.counts["round_trips"])
    catalogue, position = city.catalogue, (np.where(is_check_in, np.nan, visits.user_lat), visits.user_lon)
    user = visits.user_id.codes
    start, keys = user.searchsorted(user), _moments(user, visits.time_us)
    moments = catalogue.requests(start, keys.searchsorted(keys), visits.time_us, utc_offset, position, visits.signals)

    new, first_visits = where(visits.place < 0), where(start == np.arange(len(start)))
    unknown = UnknownPlaces(visits.poi_id.texts(new), visits.lat[new], visits.lon[new], visits.category[new].tolist())
    user_ids = pa.array(visits.user_id.texts(first_visits), pa.string())
    return catalogue.encode_visits(user_ids, first_visits.searchsorted(start), visits.place.copy(), moments, unknown)


def _travels(visits: VisitColumns) -> Travels:
    categories = pa.array(visits.category, pa.string())
    return Travels.of(visits.user_id.codes, visits.time_us, visits.city.codes, visits.poi_id.codes, categories)
