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
        vectors[found < 0] = vectors_from_ids(ids.filter((found < 0).numpy()), self.values.shape[1])
        return vectors


def vectors_from_ids(ids: pa.ChunkedArray, width: int) -> Tensor:
    """A place that pretraining never saw gets ±1s hashed from its id: like itself, and unlike any other place."""
    if not width:
        return torch.empty(len(ids), 0)
    hashed = b"".join(hashlib.shake_128(place.encode()).digest(width) for place in ids.to_pylist())
    return torch.from_numpy((np.frombuffer(hashed, np.uint8).reshape(-1, width) & 1) * np.float32(2) - 1)


@dataclass(frozen=True)
class Encoded:
    """Events as tensors. Places past the catalogue's own are known only from one user's history."""

    visits: Visits
    place_ids: pa.ChunkedArray
    user_ids: pa.Array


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
    def _all_categories(self) -> pa.Array:
        """The city's own come after the shared ones: they have no weights, but still tell which places are alike."""
        own = set(categories_of(self.table)) - set(self.categories)
        return pa.array([*self.categories, *sorted(own)], pa.string())

    @cached_property
    def places(self) -> Places:
        return self._as_places(self.table, self.vectors)

    def _as_places(self, table: pa.Table, vectors: Tensor) -> Places:
        category = index_in(table["category"], self._all_categories) + 1
        xy = self.projection(table["lat"].to_numpy(), table["lon"].to_numpy())
        return Places(xy, torch.from_numpy(category), vectors)

    def requests(self, table: pa.Table, start: Tensor, end: Tensor) -> Requests:
        time = column(table, "time_us")
        position = self.projection(table["user_lat"].to_numpy(), table["user_lon"].to_numpy())
        return Requests(start, end, time, time + column(table, "utc_offset").long() * 1_000_000, position)

    def encode(self, events: pa.Table) -> Encoded:
        """Encode the rows of `sql/histories.sql`. With a `history` column, only that many earlier rows are seen."""
        users = events["user_id"].combine_chunks().dictionary_encode()
        user = torch.from_numpy(users.indices.to_numpy().astype(np.int64))
        end = torch.searchsorted(user, user) + column(events, "earlier")
        start = end - column(events, "history" if "history" in events.column_names else "earlier")
        place = self.find(events["poi_id"])
        places, place_ids = self.places, self.table["poi_id"]
        unknown = np.flatnonzero(place < 0)
        if len(unknown):
            # One entry for each user and place, from that user's first visit: no request reads another user's rows.
            codes = events["poi_id"].take(unknown).combine_chunks().dictionary_encode().indices.to_numpy()
            _, first, pair = np.unique(user.numpy()[unknown] << 32 | codes, return_index=True, return_inverse=True)
            extra = events.take(unknown[first])
            place[unknown] = len(self) + pair
            places = places.followed_by(
                self._as_places(extra, vectors_from_ids(extra["poi_id"], self.vectors.shape[1]))
            )
            place_ids = pa.chunked_array([*place_ids.chunks, *extra["poi_id"].chunks])
        visits = Visits(places, user, torch.from_numpy(place), self.requests(events, start, end))
        return Encoded(visits, place_ids, users.dictionary)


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
