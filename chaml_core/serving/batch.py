"""Requests and their cleaned histories as tensors, city by city, ready for ranking."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from chaml_core.data.catalogue import Encoded, UnknownPlaces
from chaml_core.data.city import Requests
from chaml_core.data.elsewhere import Travels
from chaml_core.data.labels import where
from chaml_core.data.zones import utc_offsets
from chaml_core.ingest.history import History
from chaml_core.ingest.requests import Request, RequestTable
from chaml_core.ranking.city_model import CityModel
from chaml_core.ranking.controls import Controls
from chaml_core.serving.model_index import ModelIndex


@dataclass(frozen=True)
class CityRequests:
    """One city's requests, in the order given. `positions` are their places among all the requests."""

    city: CityModel
    positions: tuple[int, ...]
    request_ids: tuple[str, ...]
    encoded: Encoded
    requests: Requests
    controls: tuple[Controls, ...]

    def place_id(self, place: int) -> str:
        ids = self.city.catalogue.ids
        return ids[place] if place < len(ids) else self.encoded.extra.ids[place - len(ids)]


@dataclass(frozen=True)
class RequestBatch:
    cities: tuple[CityRequests, ...]
    request_ids: tuple[str, ...]  # in the order given
    notes: tuple[str, ...]

    def __len__(self) -> int:
        return len(self.request_ids)


def make_batch(
    index: ModelIndex,
    table: RequestTable,
    cities: Sequence[CityModel],
    controls: Sequence[Controls],
    history: History,
    notes: list[str],
) -> RequestBatch:
    """`cities` and `controls` hold one entry for each request."""
    requests, by_city, notes = table.requests, defaultdict(list), [*table.notes, *notes]
    for position, city in enumerate(cities):
        by_city[city.name].append(position)
    user_codes = {name: code for code, name in enumerate(history.rows.user.names)}
    visit_city = history.city[history.visits]

    is_local = len(by_city) == 1 and (visit_city == index.known.city_codes.get(cities[0].name, -1)).all()
    travels = None if is_local else _travels(history)

    groups = []
    unknown: list[str] = []
    for name, positions in by_city.items():
        city, asked = cities[positions[0]], [requests[position] for position in positions]
        users = np.array([user_codes.get(request.user_id, -1) for request in asked])
        code = index.known.city_codes.get(name, -1)
        part = slice(*visit_city.searchsorted((code, code + 1)).tolist())
        asked_us = np.array([request.time_us for request in asked])
        encoded, start, end = _encode(index, city, users, asked_us, history, part)
        unknown += dict.fromkeys(encoded.extra.ids)
        elsewhere = travels.before(code, users, asked_us, end - start) if travels else None
        context = None if table.context is None else table.context.take(positions)
        offsets, points = _clocks_and_positions(city, asked, asked_us)
        moments = city.catalogue.requests(start, end, asked_us, offsets, points, context, elsewhere)
        ids, own_controls = tuple(request.request_id for request in asked), tuple(controls[at] for at in positions)
        groups.append(CityRequests(city, tuple(positions), ids, encoded, moments, own_controls))
    if unknown:
        notes.append(
            f"Places in the history that the model does not know: {len(unknown):,}, such as {unknown[0]!r}. "
            "Each is recommended only to those who have been there."
        )
    return RequestBatch(tuple(groups), tuple(request.request_id for request in requests), tuple(notes))


def _encode(
    index: ModelIndex, city: CityModel, users: np.ndarray, asked_us: np.ndarray, history: History, part: slice
) -> tuple[Encoded, np.ndarray, np.ndarray]:
    """Encode the city's `part` of the visits, for the `users` who ask. Each request's history is a range of them."""
    rows, catalogue = history.rows, city.catalogue
    is_asking = np.zeros(len(rows.user.names) + 1, bool)
    is_asking[users] = True
    wanted = is_asking[rows.user.codes[history.visits[part]]]
    visits, utc_offset = history.visits[part][wanted], history.utc_offset[part][wanted]
    user, time_us = rows.user.codes[visits], rows.time.clock_us[visits]

    # Complex numbers sort by their real part and then by the imaginary one. Both hold these integers exactly.
    keys = user + 1j * time_us
    position = rows.position.lat[visits], rows.position.lon[visits]
    # A position equal to the place's own coordinates is a check-in. It would give the answer away.
    position[0][(position[0] == rows.point.lat[visits]) & (position[1] == rows.point.lon[visits])] = np.nan
    signals = None if rows.signals is None else rows.signals.take(visits)
    moments = catalogue.requests(
        user.searchsorted(user), keys.searchsorted(keys), time_us, utc_offset, position, signals
    )

    place = index.catalogue_rows(city)[history.place[visits]]
    new = visits[where(place < 0)]
    unknown = UnknownPlaces(rows.poi.texts(new), rows.point.lat[new], rows.point.lon[new], rows.category.texts(new))
    present = np.zeros(len(is_asking), bool)
    present[user] = True
    codes = where(present)
    user_ids = pa.array([rows.user.names[code] for code in codes.tolist()], pa.string())
    encoded = catalogue.encode_visits(user_ids, codes.searchsorted(user), place, moments, unknown)
    return encoded, user.searchsorted(users), keys.searchsorted(users + 1j * asked_us)


def _clocks_and_positions(
    city: CityModel, asked: list[Request], time_us: np.ndarray
) -> tuple[np.ndarray, tuple[np.ndarray, np.ndarray]]:
    centre = city.catalogue.projection
    offsets = utc_offsets(centre.lat, centre.lon, time_us).tolist()
    stated = np.array([request.utc_offset or offset for request, offset in zip(asked, offsets, strict=True)])
    lat, lon = np.array([(request.user_lat, request.user_lon) for request in asked], np.float64).T
    return stated, (lat, lon)


def _travels(history: History) -> Travels:
    rows, at = history.rows, history.visits
    return Travels.of(
        rows.user.codes[at], rows.time.clock_us[at], history.city[at], rows.poi.codes[at], history.categories(at)
    )
