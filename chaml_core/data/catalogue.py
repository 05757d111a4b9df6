"""A city's places under the caller's own ids, and the one way from tables to tensors."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Tensor

from chaml_core.data.city import City, Places, Requests, Visits
from chaml_core.data.geography import Projection
from chaml_core.data.spare_rows import SpareRows

PLACE_COLUMNS = ["poi_id", "lat", "lon", "category"]


def column(table: pa.Table, name: str) -> Tensor:
    return torch.from_numpy(table[name].to_numpy().copy())


def categories_of(table: pa.Table) -> list[str]:
    return sorted(pc.unique(table["category"]).drop_null().to_pylist())


def index_in(values: pa.ChunkedArray, known: pa.Array | pa.ChunkedArray) -> np.ndarray:
    return pc.index_in(values, known.cast(values.type)).fill_null(-1).to_numpy().astype(np.int64)


@dataclass(frozen=True)
class PlaceVectors:
    """Pretrained vectors [V, d] of the places `ids`, from the events before `slice_end`."""

    ids: pa.Array
    values: Tensor
    slice_end: int

    @classmethod
    def none(cls) -> "PlaceVectors":
        return cls(pa.array([], pa.string()), torch.empty(0, 0), 0)

    def of(self, ids: pa.ChunkedArray) -> Tensor:
        found = torch.from_numpy(index_in(ids, self.ids))
        vectors = torch.empty(len(ids), self.values.shape[1])
        vectors[found >= 0] = self.values[found[found >= 0]]
        vectors[found < 0] = vectors_from_ids(ids.filter((found < 0).numpy()).to_pylist(), self.values.shape[1])
        return vectors


def vectors_from_ids(ids: Sequence[str], width: int) -> Tensor:
    """A place that pretraining never saw gets ±1s hashed from its id: like itself, and unlike any other place."""
    if not width:
        return torch.empty(len(ids), 0)
    hashed = b"".join(hashlib.shake_128(place.encode()).digest(width) for place in ids)
    return torch.from_numpy((np.frombuffer(hashed, np.uint8).reshape(-1, width) & 1) * np.float32(2) - 1)


@dataclass(frozen=True)
class Encoded:
    """Events as tensors. Places past the catalogue's own are known only from one user's history."""

    visits: Visits
    place_ids: pa.ChunkedArray
    user_ids: pa.Array


@dataclass(frozen=True)
class UnknownPlaces:
    """What the visits to places outside the catalogue say of them, with one entry for each such visit."""

    ids: Sequence[str]
    lat: np.ndarray
    lon: np.ndarray
    categories: Sequence[str | None]


@dataclass(frozen=True)
class Catalogue:
    table: pa.Table  # PLACE_COLUMNS, ordered by id
    vectors: Tensor
    projection: Projection
    categories: Sequence[str]  # those that the network has weights for

    def __len__(self) -> int:
        return len(self.table)

    def find(self, ids: pa.Array | pa.ChunkedArray) -> np.ndarray:
        """The rows of `ids`, or -1. A few are found by bisection, without hashing the whole catalogue."""
        known = self.table["poi_id"]
        if 16 * len(ids) >= len(self):
            return index_in(ids, known)
        at = self._would_be_at(ids).clip(max=len(self) - 1)
        return np.where(pc.equal(known.take(at), ids).to_numpy(), at, -1)

    def _would_be_at(self, ids: pa.Array | pa.ChunkedArray) -> np.ndarray:
        known = self.table["poi_id"]
        return np.asarray(pc.search_sorted(known, ids.cast(known.type))).astype(np.int64)

    def id_order(self, place_ids: pa.ChunkedArray) -> np.ndarray:
        """Numbers that sort like `place_ids`, which are the catalogue's followed by others."""
        others = place_ids[len(self) :]
        between = self._would_be_at(others) - 1 + np.asarray(pc.rank(others)) / (len(others) + 1) if others else []
        return np.concatenate([np.arange(len(self)), between])

    @cached_property
    def _category_codes(self) -> dict[str | None, int]:
        """The city's own come after the shared ones: they have no weights, but still tell which places are alike."""
        own = set(categories_of(self.table)) - set(self.categories)
        return {name: code for code, name in enumerate([*self.categories, *sorted(own)], 1)}

    def _encode_categories(self, names: Sequence[str | None]) -> np.ndarray:
        return np.array([self._category_codes.get(name, 0) for name in names], np.int64)

    @cached_property
    def places(self) -> Places:
        xy = self.projection(self.table["lat"].to_numpy(), self.table["lon"].to_numpy())
        return Places(xy, torch.from_numpy(self._encode_categories(self.table["category"].to_pylist())), self.vectors)

    @cached_property
    def _spare_rows(self) -> list[SpareRows]:
        return [SpareRows(values.numpy()) for values in (self.places.xy, self.places.category, self.places.vectors)]

    def requests(
        self,
        start: np.ndarray,
        end: np.ndarray,
        time_us: np.ndarray,
        utc_offset: np.ndarray,
        position: tuple[np.ndarray, np.ndarray],
    ) -> Requests:
        """`position` is the user's latitude and longitude, or NaN."""
        local_us = time_us + utc_offset * 1_000_000
        first, last, time, local_time = map(torch.from_numpy, (start, end, time_us, local_us))
        return Requests(first, last, time, local_time, self.projection(*position))

    def encode(self, events: pa.Table) -> Encoded:
        """Encode the rows of `sql/samples/histories.sql`. A `history` column limits the earlier rows that are seen."""

        def values(name: str) -> np.ndarray:
            return events[name].to_numpy().copy()

        users = events["user_id"].combine_chunks().dictionary_encode()
        user = users.indices.to_numpy().astype(np.int64)
        end = user.searchsorted(user) + values("earlier")
        start = end - values("history" if "history" in events.column_names else "earlier")
        position = values("user_lat"), values("user_lon")
        moments = self.requests(start, end, values("time_us"), values("utc_offset").astype(np.int64), position)
        place = self.find(events["poi_id"])
        rows = events.select(PLACE_COLUMNS).take(np.flatnonzero(place < 0))
        unknown = UnknownPlaces(
            rows["poi_id"].to_pylist(), rows["lat"].to_numpy(), rows["lon"].to_numpy(), rows["category"].to_pylist()
        )
        return self.encode_visits(users.dictionary, user, place, moments, unknown)

    def encode_visits(
        self, user_ids: pa.Array, user: np.ndarray, place: np.ndarray, moments: Requests, unknown: UnknownPlaces
    ) -> Encoded:
        """`place` holds rows of the catalogue, and -1 for each of `unknown`, which is replaced by its new row."""
        places, place_ids = self.places, self.table["poi_id"]
        if unknown.ids:
            rows = (place < 0).nonzero()[0]
            first, own_place = _own_places(user[rows].tolist(), unknown.ids)
            place[rows] = [len(self) + number for number in own_place]
            ids = [unknown.ids[visit] for visit in first]
            added = (
                self.projection(unknown.lat[first], unknown.lon[first]).numpy(),
                self._encode_categories([unknown.categories[visit] for visit in first]),
                vectors_from_ids(ids, self.vectors.shape[1]).numpy(),
            )
            places = Places(*map(torch.from_numpy, map(SpareRows.followed_by, self._spare_rows, added)))
            place_ids = pa.chunked_array([*place_ids.chunks, pa.array(ids, place_ids.type)], place_ids.type)
        return Encoded(Visits(places, torch.from_numpy(user), torch.from_numpy(place), moments), place_ids, user_ids)


def _own_places(users: list[int], ids: Sequence[str]) -> tuple[list[int], list[int]]:
    """Number each pair of a user and a place, so that no request reads another user's rows.

    Returns each pair's first visit, and each visit's pair.
    """
    codes: dict[str, int] = {}
    pairs = [(user, codes.setdefault(place, len(codes))) for user, place in zip(users, ids, strict=True)]
    first: dict[tuple[int, int], int] = {}
    for visit, pair in enumerate(pairs):
        first.setdefault(pair, visit)
    numbers = {pair: number for number, pair in enumerate(sorted(first))}
    return [first[pair] for pair in numbers], [numbers[pair] for pair in pairs]


def training_rows(samples: pa.Table) -> pa.Table:
    return samples.filter(pc.or_(pc.invert(samples["held_out"]), samples["is_query"]))


def place_table(events: pa.Table, listed: pa.Table) -> pa.Table:
    """The listed places and the visited ones, each described by the place table or else by its first event."""
    by_time = events.sort_by([("time_us", "ascending"), ("user_id", "ascending")])
    rows = pa.concat_tables([listed.select(PLACE_COLUMNS), by_time.select(PLACE_COLUMNS)])
    first = pc.index_in(pc.unique(rows["poi_id"]), rows["poi_id"].combine_chunks())
    return rows.take(first).sort_by("poi_id").combine_chunks()


def build_city(
    name: str, samples: pa.Table, listed: pa.Table, vectors: PlaceVectors, categories: Sequence[str]
) -> tuple[City, Catalogue]:
    """Drop the test rows before anything is indexed or measured, so that they can change nothing."""
    events = training_rows(samples)
    table = place_table(events, listed)
    projection = Projection.around(table["lat"].to_numpy(), table["lon"].to_numpy())
    catalogue = Catalogue(table, vectors.of(table["poi_id"]), projection, categories)
    city = City(
        name,
        catalogue.encode(events).visits,
        listed=torch.from_numpy(index_in(table["poi_id"], listed["poi_id"]) >= 0),
        seen=~column(events, "held_out"),
        is_support=column(events, "is_support"),
        is_query=column(events, "is_query"),
        slice_end=vectors.slice_end,
    )
    return city, catalogue
