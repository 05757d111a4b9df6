"""Matches rows that name a place to a saved model's places and cities."""

from functools import cached_property
from typing import Any, Literal, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import pyarrow as pa

from chaml_core.data.labels import Labels, floats, objects, plain_id, plain_name, where
from chaml_core.serving.saved_model import SavedModel

CityNames = Literal["auto", "trusted", "ignored"]
PROBLEMS = ["ambiguous_place", "outside_model", "unknown_place"]
_AMBIGUOUS_PLACE, _OUTSIDE_MODEL, _UNKNOWN_PLACE = range(3)
_SAME_SPOT_KM, _RESPELLED_KM = 1, 0.1
_NAMESAKE_RADII = 4  # so far from a city, its name is that of another, as Brighton is also a district of Boston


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
        self.cities_by_plain_name = {plain_name(name): name for name in self.cities}
        self.lat, self.lon = table["lat"].to_numpy(), table["lon"].to_numpy()
        self.centres: dict[str, tuple[float, float]] = {}  # each city's median latitude and longitude
        # The last entry of these two is for the row -1.
        self.category = np.append(objects(table["category"]), np.array([None]))
        self.catalogue_row = np.full(len(table) + 1, -1)
        for name, rows in self.city.groups():
            self.centres[name] = float(np.median(self.lat[rows])), float(np.median(self.lon[rows]))
            self.catalogue_row[rows] = np.arange(len(rows))

        ids = table["poi_id"].combine_chunks().dictionary_encode()
        self._id_codes = {name: code for code, name in enumerate(ids.dictionary.to_pylist())}
        # Sorted by id and then city, with a last key above all others so that a search never runs off the end.
        keys = _key(ids.indices.to_numpy().astype(np.int64), self.city.codes)
        order = keys.argsort()
        self._keys, self._rows = np.append(keys[order], 2**62), np.append(order, -1)
        self.successor = self._successors() if "merged_into" in table.column_names else None

    def _successors(self) -> np.ndarray | None:
        """The row that each row's visits count for, by `merged_into`, or None if no place is merged."""
        merged_into = Labels.from_arrow(self.table["merged_into"])
        if not len(merged := where(merged_into.codes >= 0)):
            return None
        found = self.find(self.id_codes(merged_into)[merged], self.city.codes[merged])
        successor = np.append(np.arange(len(self.table)), -1)
        successor[merged] = np.where(found >= 0, found, merged)
        for _ in range(len(merged).bit_length()):  # a later place table may have merged the successor too
            successor = successor[successor]
        return successor

    @cached_property
    def _codes_by_plain_id(self) -> dict[str, int]:
        """-1 where two of the model's ids differ only in spelling."""
        codes: dict[str, int] = {}
        for name, code in self._id_codes.items():
            if plain := plain_id(name):
                codes[plain] = -1 if plain in codes else code
        return codes

    def respelled_codes(self, ids: Labels) -> np.ndarray:
        """Like `id_codes`, for the ids that the model has only in another spelling, such as 7.0 for 007."""
        plain = [None if name in self._id_codes else plain_id(name) for name in ids.names]
        return ids.spread([self._codes_by_plain_id.get(name, -1) if name else -1 for name in plain])

    def has_id(self, poi_id: str) -> bool:
        return poi_id in self._id_codes

    def id_codes(self, ids: Labels) -> np.ndarray:
        """Return a number that stands for each id, or -1 if no city has it."""
        return ids.spread([self._id_codes.get(name, -1) for name in ids.names])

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

    def km_from_centre(self, city: np.ndarray, lat: np.ndarray, lon: np.ndarray) -> np.ndarray:
        """Return each point's distance from the centre of its city, or NaN for a city that the model lacks."""
        centres = np.array([*self.centres.values(), (np.nan, np.nan)])
        return km_between(lat, lon, *centres[np.minimum(city, len(self.centres))].T)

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


class Matches(NamedTuple):
    """For each row, with what it lacked filled in from the model's place."""

    poi_id: Labels  # as the model spells it, and of a merged place its successor's
    city: Labels
    lat: np.ndarray
    lon: np.ndarray
    category: np.ndarray
    place: np.ndarray  # the row in its city's catalogue, or -1
    problem: Labels  # empty, or one of PROBLEMS


def match_columns(
    known: KnownPlaces,
    poi_id: Labels,
    named: Labels,
    lat: np.ndarray,
    lon: np.ndarray,
    category: np.ndarray,
    radius_km: float = 50,
    city_names: CityNames = "auto",
    city_is_assumed: np.ndarray | bool = False,
    respells_ids: bool = True,
) -> Matches:
    """Find each row's city and place. A missing point is NaN, and a missing category None.

    A row stays in the city that it has `named` if the model has that city, unless the name is only assumed or is a far
    namesake's. Any other name may be a district's, so the row can join one of the model's cities. With `city_names`
    "trusted" a row keeps every name, and with "ignored" only its point counts.
    """
    others = [name for name in named.names if name not in known.cities]
    names = known.city.names + others
    codes = known.cities | {name: code for code, name in enumerate(others, len(known.cities))}
    city, id_code = named.spread([codes[name] for name in named.names]), known.id_codes(poi_id)
    has_point, problem = ~np.isnan(lat), np.full(len(lat), -1)

    is_renamed = np.zeros(len(lat), bool)
    if respells_ids and id_code.min(initial=0) < 0 and len(at := where((other := known.respelled_codes(poi_id)) >= 0)):
        at = at[known.nearest_with_id(other[at], lat[at], lon[at], np.full(len(at), _RESPELLED_KM))[0] >= 0]
        id_code[at], is_renamed[at] = other[at], True

    match = known.find(id_code, city)
    if match.min(initial=0) < 0:
        if city_names == "ignored":
            city[match < 0] = -1
        is_district = (city >= len(known.cities)) & (city_names == "auto")

        # Ids may repeat from city to city, so under another name a row is the same place only on the same spot.
        at = where((match < 0) & (id_code >= 0))
        may_move = (is_district | city_is_assumed)[at]
        if len(at) and city_names == "auto":
            may_move |= known.km_from_centre(city[at], lat[at], lon[at]) > _NAMESAKE_RADII * radius_km
        if len(at := at[(city[at] < 0) | (has_point[at] & may_move)]):
            reach_km = np.where(city[at] < 0, radius_km, _SAME_SPOT_KM)
            match[at], cities_with_id = known.nearest_with_id(id_code[at], lat[at], lon[at], reach_km)
            city[at] = np.where(match[at] >= 0, known.city.codes[match[at]], city[at])
            problem[at[~has_point[at] & (cities_with_id > 1)]] = _AMBIGUOUS_PLACE

        # A place that the model lacks joins the nearest city. A district does so only from half the radius.
        if len(at := where((match < 0) & has_point & ((city < 0) | is_district))):
            reach_km = np.where(city[at] < 0, radius_km, radius_km / 2)
            nearest = known.nearest_city(id_code[at], lat[at], lon[at], reach_km)
            city[at] = np.where(nearest >= 0, nearest, city[at])
            problem[at[city[at] < 0]] = _OUTSIDE_MODEL
        problem[(match < 0) & ~has_point] = _UNKNOWN_PLACE

    is_lent = (match >= 0) & ~has_point
    if known.successor is not None:
        is_merged, match = known.successor[match] != match, known.successor[match]
        is_lent, is_renamed = is_lent | is_merged, is_renamed | is_merged
        category = np.where(is_merged, np.array(None), category)
    if len(renamed := where(is_renamed & (match >= 0))):
        ids = poi_id.to_objects()
        ids[renamed] = known.table["poi_id"].take(match[renamed]).to_pylist()
        poi_id = Labels.of(ids.tolist())
    return Matches(
        poi_id=poi_id,
        city=Labels(city, names),
        lat=np.where(is_lent, known.lat[match], lat),
        lon=np.where(is_lent, known.lon[match], lon),
        category=np.where(category.astype(bool), category, known.category[match]),
        place=known.catalogue_row[match],
        problem=Labels(problem, PROBLEMS),
    )


def match_places(
    known: KnownPlaces, rows: pa.Table, radius_km: float = 50, city_names: CityNames = "auto", respells_ids: bool = True
) -> pa.Table:
    """Return `rows` (poi_id, city, category, lat, lon) with the columns of their `Matches`.

    What was given is kept as `sent_poi_id`, `sent_lat`, `sent_lon` and `sent_category`.
    """
    poi_id, city = Labels.from_arrow(rows["poi_id"]), Labels.from_arrow(rows["city"])
    lat, lon, category = floats(rows["lat"]), floats(rows["lon"]), objects(rows["category"])
    matches = match_columns(known, poi_id, city, lat, lon, category, radius_km, city_names, respells_ids=respells_ids)
    columns = dict(zip(rows.column_names, rows.columns, strict=True))
    columns |= {f"sent_{name}": columns[name] for name in ("poi_id", "lat", "lon", "category")}
    columns |= {
        "poi_id": matches.poi_id.to_arrow(),
        "city": matches.city.to_arrow(),
        "lat": pa.array(matches.lat, from_pandas=True),
        "lon": pa.array(matches.lon, from_pandas=True),
        "category": pa.array(matches.category, pa.string()),
        "place": matches.place,
        "problem": matches.problem.to_arrow(),
    }
    return pa.table(columns)
