"""Matches rows that name a place to a saved model's places and cities."""

from typing import Any, Literal
from weakref import WeakKeyDictionary

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from chaml_core.data.labels import Labels, floats, where
from chaml_core.serving.saved_model import SavedModel

CityNames = Literal["auto", "trusted", "ignored"]
PROBLEMS = ["unknown_place", "ambiguous_place", "outside_model"]
_UNKNOWN_PLACE, _AMBIGUOUS_PLACE, _OUTSIDE_MODEL = range(3)
_SAME_SPOT_KM = 1


def km_between(lat1: Any, lon1: Any, lat2: Any, lon2: Any) -> np.ndarray:
    """Return the great-circle distance, by the haversine formula."""
    north, east = np.sin(np.radians(lat2 - lat1) / 2), np.sin(np.radians(lon2 - lon1) / 2)
    chord = np.sqrt(north**2 + np.cos(np.radians(lat1)) * np.cos(np.radians(lat2)) * east**2)
    return 12742 * np.arcsin(np.minimum(chord, 1))


class KnownPlaces:
    """An index of `table` (city, poi_id, lat, lon, category), in which a city's rows are in its catalogue's order."""

    def __init__(self, table: pa.Table) -> None:
        self.table, self.city = table, Labels.from_arrow(table["city"])
        self.cities = {name: code for code, name in enumerate(self.city.names)}
        self.lat, self.lon = table["lat"].to_numpy(), table["lon"].to_numpy()
        self.category = table["category"].cast(pa.string()).combine_chunks()
        self.centres: dict[str, tuple[float, float]] = {}  # each city's median latitude and longitude
        self.catalogue_row = np.full(len(table) + 1, -1)  # the last entry is for the row -1
        for name, rows in self.city.groups():
            self.centres[name] = float(np.median(self.lat[rows])), float(np.median(self.lon[rows]))
            self.catalogue_row[rows] = np.arange(len(rows))

        ids = table["poi_id"].combine_chunks().dictionary_encode()
        self._id_codes = {name: code for code, name in enumerate(ids.dictionary.to_pylist())}
        # Sorted by id and then city, with a last key above all others so that a search never runs off the end.
        keys = _key(ids.indices.to_numpy().astype(np.int64), self.city.codes)
        order = keys.argsort()
        self._keys, self._rows = np.append(keys[order], 2**62), np.append(order, -1)

    def id_codes(self, ids: pa.ChunkedArray) -> np.ndarray:
        """Return a number that stands for each id, or -1 if no city has it."""
        distinct = ids.combine_chunks().dictionary_encode()
        codes = np.array([self._id_codes.get(name, -1) for name in distinct.dictionary.to_pylist()], np.int64)
        return codes[distinct.indices.to_numpy()]

    def find(self, id_code: np.ndarray, city: np.ndarray | int) -> np.ndarray:
        """Return the row of each id in each city, or -1."""
        wanted = _key(id_code, city)
        at = self._keys.searchsorted(wanted)
        return np.where(self._keys[at] == wanted, self._rows[at], -1)

    def nearest_with_id(
        self, id_code: np.ndarray, lat: np.ndarray, lon: np.ndarray, reach_km: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the row of the nearest place of each id within reach, or -1, and how many cities have the id.

        A point that is NaN reaches every place.
        """
        first, end = (self._keys.searchsorted(_key(codes, 0)) for codes in (id_code, id_code + 1))
        best, least_km, cities = np.full(len(first), -1), np.full(len(first), np.inf), end - first
        for step in range(cities.max(initial=0)):
            rows = where(cities > step)
            place = self._rows[first[rows] + step]
            km = np.nan_to_num(km_between(lat[rows], lon[rows], self.lat[place], self.lon[place]))
            better = (km <= reach_km[rows]) & (km < least_km[rows])
            best[rows[better]], least_km[rows[better]] = place[better], km[better]
        return best, cities

    def nearest_city(self, id_code: np.ndarray, lat: np.ndarray, lon: np.ndarray, reach_km: np.ndarray) -> np.ndarray:
        """Return the code of the nearest city within reach in which each id is free, or -1."""
        best, least_km = np.full(len(lat), -1), np.full(len(lat), np.inf)
        for code, centre in enumerate(self.centres.values()):
            if len(near := where(abs(lat - centre[0]) <= reach_km / 110)):
                km = km_between(lat[near], lon[near], *centre)
                better = (km <= reach_km[near]) & (km < least_km[near]) & (self.find(id_code[near], code) < 0)
                best[near[better]], least_km[near[better]] = code, km[better]
        return best


def _key(id_code: np.ndarray, city: np.ndarray | int) -> np.ndarray:
    return id_code * 2**32 + city


_INDEXES: WeakKeyDictionary[SavedModel, KnownPlaces] = WeakKeyDictionary()


def known_places_of(model: SavedModel) -> KnownPlaces:
    """Return the model's index, which is built once and kept for as long as the model lives."""
    if model not in _INDEXES:
        _INDEXES[model] = KnownPlaces(model.known_places)
    return _INDEXES[model]


def match_places(known: KnownPlaces, rows: pa.Table, radius_km: float = 50, city_names: CityNames = "auto") -> pa.Table:
    """Return `rows` (poi_id, city, category, lat, lon) with what they lack filled in from the model's places.

    The result also has `place`, the row in its city's catalogue or -1; `problem`, which is null or one of PROBLEMS;
    and what was given, as `sent_lat`, `sent_lon` and `sent_category`.

    A row stays in the city that it names if the model has that city, unless a column `city_is_assumed` says that the
    name is only a default. Any other name may be a district's, so the row can join one of the model's cities. With
    `city_names` "trusted" it keeps every name, and with "ignored" only its point counts.
    """
    named = Labels.from_arrow(rows["city"])
    names = known.city.names + [name for name in named.names if name not in known.cities]
    codes = {name: code for code, name in enumerate(names)}
    city, id_code = named.spread([codes[name] for name in named.names]), known.id_codes(rows["poi_id"])
    lat, lon = floats(rows["lat"]), floats(rows["lon"])
    has_point, problem = ~np.isnan(lat), np.full(len(rows), -1)

    match = known.find(id_code, city)
    if city_names == "ignored":
        city[match < 0] = -1
    is_district = (city >= len(known.cities)) & (city_names == "auto")
    is_assumed = rows["city_is_assumed"].to_numpy() if "city_is_assumed" in rows.column_names else False

    # Ids may repeat from city to city, so under another city's name a row is the same place only on the same spot.
    may_move = (city < 0) | (has_point & (is_district | is_assumed))
    if len(at := where((match < 0) & (id_code >= 0) & may_move)):
        reach_km = np.where(city[at] < 0, radius_km, _SAME_SPOT_KM)
        match[at], cities_with_id = known.nearest_with_id(id_code[at], lat[at], lon[at], reach_km)
        city[at] = np.where(match[at] >= 0, known.city.codes[match[at]], city[at])
        problem[at[~has_point[at] & (cities_with_id > 1)]] = _AMBIGUOUS_PLACE

    # A place that the model lacks joins the nearest city. A district does so only from half the radius.
    if len(at := where((match < 0) & has_point & ((city < 0) | is_district))):
        nearest = known.nearest_city(id_code[at], lat[at], lon[at], np.where(city[at] < 0, radius_km, radius_km / 2))
        city[at] = np.where(nearest >= 0, nearest, city[at])
        problem[at[city[at] < 0]] = _OUTSIDE_MODEL

    problem[(match < 0) & ~has_point] = _UNKNOWN_PLACE
    lent = where((match >= 0) & ~has_point)
    lat[lent], lon[lent] = known.lat[match[lent]], known.lon[match[lent]]
    columns = dict(zip(rows.column_names, rows.columns, strict=True))
    columns |= {f"sent_{name}": columns[name] for name in ("lat", "lon", "category")}
    columns |= {
        "city": Labels(city, names).to_arrow(),
        "lat": pa.array(lat, from_pandas=True),
        "lon": pa.array(lon, from_pandas=True),
        "category": pc.coalesce(rows["category"], known.category.take(pa.array(match, mask=match < 0))),
        "place": known.catalogue_row[match],
        "problem": Labels(problem, PROBLEMS).to_arrow(),
    }
    return pa.table(columns)
