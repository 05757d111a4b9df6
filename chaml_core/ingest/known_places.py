"""A saved model's places, and the matching of a history's rows to them."""

from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from chaml_core.data.labels import Labels, where
from chaml_core.ingest.columns import Reason, Rows
from chaml_core.ingest.config import ReadConfig

_SAME_SPOT_KM = 1
_FAR = 1e9  # ranks a match whose distance is unknown


def km_between(lat1: Any, lon1: Any, lat2: Any, lon2: Any) -> np.ndarray:
    """Great-circle distance, by the haversine formula."""
    north, east = np.sin(np.radians(lat2 - lat1) / 2), np.sin(np.radians(lon2 - lon1) / 2)
    chord = np.sqrt(north**2 + np.cos(np.radians(lat1)) * np.cos(np.radians(lat2)) * east**2)
    return 12742 * np.arcsin(np.minimum(chord, 1))


class KnownPlaces:
    """An index of `table` (city, poi_id, lat, lon, category). Build it once for a model."""

    def __init__(self, table: pa.Table) -> None:
        self.table = table
        self.city, self.category = Labels.from_arrow(table["city"]), Labels.from_arrow(table["category"])
        self.lat, self.lon = table["lat"].to_numpy(), table["lon"].to_numpy()
        self.city_codes = {name: code for code, name in enumerate(self.city.names)}
        ids = table["poi_id"].combine_chunks().dictionary_encode()
        self._id_codes = {name: code for code, name in enumerate(ids.dictionary.to_pylist())}
        # Sorted by id and then city, with a last key above all others so that a search never runs off the end.
        keys = self._keys_of(ids.indices.to_numpy().astype(np.int64), self.city.codes)
        order = keys.argsort()
        self._keys, self._rows = np.append(keys[order], 2**62), np.append(order, -1)

    @staticmethod
    def _keys_of(id_code: np.ndarray, city: np.ndarray | int) -> np.ndarray:
        return id_code * 2**32 + city

    @cached_property
    def centres(self) -> dict[str, tuple[float, float]]:
        """Each city's median latitude and longitude."""
        groups = self.city.groups()
        return {name: (float(np.median(self.lat[rows])), float(np.median(self.lon[rows]))) for name, rows in groups}

    def id_codes(self, ids: Labels) -> np.ndarray:
        """For each row, a number that stands for its id, or -1 if no city has that id."""
        return ids.spread([self._id_codes.get(name, -1) for name in ids.names])

    def find(self, id_code: np.ndarray, city: np.ndarray | int) -> np.ndarray:
        """The row of each id in each city, or -1."""
        wanted = self._keys_of(id_code, city)
        at = self._keys.searchsorted(wanted)
        return np.where(self._keys[at] == wanted, self._rows[at], -1)

    def nearest_with_id(
        self, id_code: np.ndarray, lat: np.ndarray, lon: np.ndarray, reach_km: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The row of the nearest place of each id within reach, or -1, and how many cities have the id.

        A point that is NaN reaches every place.
        """
        first, end = (self._keys.searchsorted(self._keys_of(codes, 0)) for codes in (id_code, id_code + 1))
        best, least_km, cities = np.full(len(first), -1), np.full(len(first), np.inf), end - first
        for step in range(cities.max(initial=0)):
            rows = where(cities > step)
            place = self._rows[first[rows] + step]
            km = km_between(lat[rows], lon[rows], self.lat[place], self.lon[place])
            within_reach = ~(km > reach_km[rows])
            km[np.isnan(km)] = _FAR
            better = within_reach & (km < least_km[rows])
            best[rows[better]], least_km[rows[better]] = place[better], km[better]
        return best, cities


def match_places(rows: Rows, known: KnownPlaces, config: ReadConfig) -> tuple[np.ndarray, np.ndarray, list[str]]:
    """Give each row its city, and the coordinates that it lacks, from the model's place of the same id.

    Returns each row's place in `known` (or -1), its city's code (or -1), and the names of those codes.
    """
    names = known.city.names + [name for name in rows.city.names if name not in known.city_codes]
    codes = known.city_codes if len(names) == len(known.city_codes) else {name: at for at, name in enumerate(names)}
    city = rows.city.spread([codes[name] for name in rows.city.names])
    id_code, point = known.id_codes(rows.poi), rows.point
    place = known.find(id_code, city)
    unlocated = where(point.problem)
    point.lat[unlocated] = point.lon[unlocated] = np.nan

    unmatched = where(place < 0)
    if config.city is None and config.group_cities == "always":
        city[unmatched] = -1
    trust_labels = config.city is not None or config.group_cities == "never"
    ambiguous = elsewhere = unmatched[id_code[unmatched] >= 0]
    if len(elsewhere):
        ambiguous = _match_in_other_cities(rows, known, elsewhere, id_code, city, place, config, trust_labels)
        unmatched = where(place < 0)

    if len(unlocated):
        lent, lost = unlocated[place[unlocated] >= 0], unlocated[place[unlocated] < 0]
        point.lat[lent], point.lon[lent], point.problem[lent] = known.lat[place[lent]], known.lon[place[lent]], 0
        point.problem[lost] = _WITHOUT_A_MATCH[point.problem[lost]]
        point.problem[ambiguous] = Reason.ambiguous_place.value
    if len(unmatched):
        label = city[unmatched]
        outside = label < 0 if trust_labels else (label < 0) | (label >= len(known.city_codes))
        if len(strays := unmatched[outside & (point.problem[unmatched] == 0)]):
            _move_to_nearest_city(rows, known, strays, id_code, city, config.radius_km)
    return place, city, names


# What becomes of each problem with a point when the model has no place to lend one.
_WITHOUT_A_MATCH = np.arange(len(Reason) + 1)
_WITHOUT_A_MATCH[[Reason.no_coordinates, Reason.unlisted_place]] = Reason.unknown_place


def _match_in_other_cities(
    rows: Rows,
    known: KnownPlaces,
    open_rows: np.ndarray,
    id_code: np.ndarray,
    city: np.ndarray,
    place: np.ndarray,
    config: ReadConfig,
    trust_labels: bool,
) -> np.ndarray:
    """Under another label a row is the same place only on the same spot, since ids may repeat from city to city.

    Fills in `place` and `city`, and returns the rows that several cities could claim.
    """
    located = rows.point.problem[open_rows] == 0
    open_rows = open_rows[(city[open_rows] < 0) | (located & (not trust_labels))]
    lat, lon = rows.point.lat[open_rows], rows.point.lon[open_rows]
    reach_km = np.where(city[open_rows] < 0, config.radius_km, _SAME_SPOT_KM)
    best, cities = known.nearest_with_id(id_code[open_rows], lat, lon, reach_km)
    found = best >= 0
    place[open_rows[found]], city[open_rows[found]] = best[found], known.city.codes[best[found]]
    return open_rows[np.isnan(lat) & (cities > 1)]


def _move_to_nearest_city(
    rows: Rows, known: KnownPlaces, strays: np.ndarray, id_code: np.ndarray, city: np.ndarray, radius_km: float
) -> None:
    """A place that the model does not know goes to the nearest of its cities in which the id is free.

    A row with a label of its own moves only from half the radius, like a district, and otherwise keeps the label.
    """
    lat, lon = rows.point.lat[strays], rows.point.lon[strays]
    reach_km, least_km = np.where(city[strays] < 0, radius_km, radius_km / 2), np.full(len(strays), np.inf)
    for code, centre in enumerate(known.centres.values()):
        near = where(abs(lat - centre[0]) <= radius_km / 110)
        if len(near):
            km = km_between(lat[near], lon[near], *centre)
            better = (km <= reach_km[near]) & (km < least_km[near]) & (known.find(id_code[strays[near]], code) < 0)
            city[strays[near[better]]], least_km[near[better]] = code, km[better]
    rows.point.problem[strays[city[strays] < 0]] = Reason.outside_model.value
