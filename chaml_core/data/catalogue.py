"""A city's places under the caller's own ids, and the one way from tables to tensors."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Tensor

from chaml_core.data.city import City, Places, Requests, Visits
from chaml_core.data.elsewhere import Elsewhere
from chaml_core.data.geography import Projection
from chaml_core.data.place_kinds import kind_of
from chaml_core.data.place_table import PLACE_COLUMNS, categories_of, place_table, updated_places
from chaml_core.data.signal_config import EVENT_SIGNALS, PLACE_SIGNALS
from chaml_core.data.signals import encode_signals, label_code, no_signals
from chaml_core.data.spare_rows import SpareRows

RARELY_VISITED = 10  # visitors
LEAST_UNOFFERED_ODDS = 0.05  # new places open even where all are listed


def column(table: pa.Table, name: str) -> Tensor:
    return torch.from_numpy(table[name].to_numpy().copy())


def _optional(table: pa.Table, name: str) -> pa.ChunkedArray | None:
    return table[name] if name in table.column_names else None


def index_in(values: pa.ChunkedArray, known: pa.Array | pa.ChunkedArray) -> np.ndarray:
    return pc.index_in(values, known.cast(values.type)).fill_null(-1).to_numpy().astype(np.int64)


@dataclass(frozen=True)
class PlaceVectors:
    """Pretrained vectors [V, d] of the places `ids`, which saw no sample from `slice_end` on."""

    ids: pa.Array
    values: Tensor
    slice_end: int

    @classmethod
    def none(cls) -> "PlaceVectors":
        return cls.hashed(0)

    @classmethod
    def hashed(cls, width: int) -> "PlaceVectors":
        """With none pretrained, every place gets the vector of its id."""
        return cls(pa.array([], pa.string()), torch.empty(0, width), 0)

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
class UnknownPlaces:
    """What the visits to places outside the catalogue say of them, with one entry for each such visit."""

    ids: Sequence[str]
    lat: np.ndarray
    lon: np.ndarray
    categories: Sequence[str | None]

    def take(self, rows: list[int]) -> "UnknownPlaces":
        ids, categories = ([values[row] for row in rows] for values in (self.ids, self.categories))
        return UnknownPlaces(ids, self.lat[rows], self.lon[rows], categories)  # type: ignore[arg-type]


@dataclass(frozen=True)
class Encoded:
    """Events as tensors. Places past the catalogue's own are the `extra` ones, each known from one user's history."""

    visits: Visits
    extra: UnknownPlaces
    user_ids: pa.Array


@dataclass(frozen=True)
class Catalogue:
    """Places are ordered by id. Those added later come after them, so that the city's counts keep their rows."""

    table: pa.Table  # the columns of `as_places`, and PLACE_SIGNALS if there are any
    vectors: Tensor
    projection: Projection
    categories: Sequence[str]  # those that the network has weights for
    earlier_categories: Sequence[str] = ()  # the city's own, as they were numbered when its counts were taken
    event_categories: pa.Table | None = None  # each (poi_id, category) of the events; it is not saved

    def __len__(self) -> int:
        return len(self.table)

    @cached_property
    def ids(self) -> list[str]:
        return self.table["poi_id"].to_pylist()

    @cached_property
    def row_of_id(self) -> dict[str, int]:
        return {place: row for row, place in enumerate(self.ids)}

    def find(self, ids: pa.Array | pa.ChunkedArray) -> np.ndarray:
        """The rows of `ids`, or -1."""
        return index_in(ids, self.table["poi_id"])

    @cached_property
    def is_open(self) -> np.ndarray:
        return ~self.table["closed"].to_numpy()

    @cached_property
    def is_public(self) -> np.ndarray:
        """[P] whether a place may be offered to anybody."""
        return self.is_open & ~self.table["private"].to_numpy()

    @cached_property
    def unoffered_log_odds(self) -> float:
        """The log-odds that a first visit goes to a place that is not offered to strangers, after Good and Turing.

        Each first visit so far is left out in turn. Without it, the least visited of the unlisted places would be
        unknown or private.
        """
        visitors, is_unlisted = self.table["visitors"].to_numpy(), ~self.table["listed"].to_numpy()
        fewest = visitors[is_unlisted & self.is_public].min(initial=visitors.max())
        is_hidden = self.table["private"].to_numpy() | (is_unlisted & (visitors <= min(fewest, RARELY_VISITED)))
        odds = (visitors[is_hidden].sum() + 2) / (visitors[~is_hidden].sum() + 8)
        return float(np.log(max(odds, LEAST_UNOFFERED_ODDS)))

    @cached_property
    def own_categories(self) -> list[str]:
        """They are numbered after the shared ones. They have no weights, but still tell which places are alike."""
        new = set(categories_of(self.table)) - {*self.categories, *self.earlier_categories}
        return [*self.earlier_categories, *sorted(new)]

    @cached_property
    def category_codes(self) -> dict[str | None, int]:
        return {name: code for code, name in enumerate([*self.categories, *self.own_categories], 1)}

    def with_table(self, table: pa.Table) -> "Catalogue":
        """For the same places in the same order."""
        return replace(self, table=table)

    def updated(self, listed: pa.Table) -> "Catalogue":
        """With the new places of a place table added, and what it says of the others in place of what was known."""
        table = updated_places(self.table, listed)
        added = vectors_from_ids(table["poi_id"][len(self) :].to_pylist(), self.vectors.shape[1])
        return Catalogue(table, torch.cat([self.vectors, added]), self.projection, self.categories, self.own_categories)

    def _encode_categories(self, names: Sequence[str | None]) -> np.ndarray:
        return np.array([self.category_codes.get(name, 0) for name in names], np.int64)

    @cached_property
    def places(self) -> Places:
        xy = self.projection(self.table["lat"].to_numpy(), self.table["lon"].to_numpy())
        category = self._encode_categories(self.table["category"].to_pylist())
        signals = encode_signals(_optional(self.table, PLACE_SIGNALS), len(self))
        label, kind = torch.from_numpy(self._labels[category]), torch.from_numpy(self._kinds[category])
        return Places(xy, torch.from_numpy(category), self.vectors, signals, label, kind)

    @cached_property
    def _labels(self) -> np.ndarray:
        """By the category's number."""
        return np.array([np.nan, *(label_code(str(name)) for name in self.category_codes)])

    @cached_property
    def _kinds(self) -> np.ndarray:
        """By the category's number."""
        return np.array([0, *(kind_of(str(name)) for name in self.category_codes)])

    @cached_property
    def _spare_rows(self) -> list[SpareRows]:
        return [SpareRows(values.numpy()) for values in vars(self.places).values()]

    def requests(
        self,
        start: np.ndarray,
        end: np.ndarray,
        time_us: np.ndarray,
        utc_offset: np.ndarray,
        position: tuple[np.ndarray, np.ndarray],
        signals: pa.Array | pa.ChunkedArray | None = None,
        elsewhere: Elsewhere | None = None,
    ) -> Requests:
        """`position` is the user's latitude and longitude, or NaN."""
        local_us = time_us + utc_offset * 1_000_000
        first, last, time, local_time = map(torch.from_numpy, (start, end, time_us, local_us))
        amounts, category = np.zeros((len(start), 3), np.float32), np.zeros((len(start), 0), np.int32)
        if elsewhere:
            numbers = self._encode_categories([*elsewhere.names, None]).astype(np.int32)
            amounts, category = elsewhere.amounts, numbers[elsewhere.category]
        context = encode_signals(signals, len(start)), torch.from_numpy(amounts), torch.from_numpy(category)
        return Requests(first, last, time, local_time, self.projection(*position), *context)

    def encode(self, events: pa.Table) -> Encoded:
        """Encode the rows of `sql/samples/histories.sql`. A `history` column limits the earlier rows that are seen."""

        def values(name: str) -> np.ndarray:
            return events[name].to_numpy().copy()

        users = events["user_id"].combine_chunks().dictionary_encode()
        user = users.indices.to_numpy().astype(np.int64)
        end = user.searchsorted(user) + values("earlier")
        start = end - values("history" if "history" in events.column_names else "earlier")
        position = values("user_lat"), values("user_lon")
        offset, signals = values("utc_offset").astype(np.int64), _optional(events, EVENT_SIGNALS)
        moments = self.requests(start, end, values("time_us"), offset, position, signals, Elsewhere.read(events))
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
        places = self.places
        if unknown.ids:
            rows = (place < 0).nonzero()[0]
            first, own_place = _own_places(user[rows].tolist(), unknown.ids)
            place[rows], unknown = [len(self) + number for number in own_place], unknown.take(first)
            category = self._encode_categories(unknown.categories)
            added = (
                self.projection(unknown.lat, unknown.lon).numpy(),
                category,
                vectors_from_ids(unknown.ids, self.vectors.shape[1]).numpy(),
                no_signals(len(category), places.signals.shape[1]).numpy(),
                self._labels[category],
                self._kinds[category],
            )
            places = Places(*map(torch.from_numpy, map(SpareRows.extended_by, self._spare_rows, added)))
        return Encoded(Visits(places, torch.from_numpy(user), torch.from_numpy(place), moments), unknown, user_ids)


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


def _after_slice(visits: Visits, is_support: Tensor, is_query: Tensor, slice_end: int) -> tuple[Tensor, Tensor]:
    """Without the samples whose answers the place vectors have seen. Each user keeps their share of support."""
    if not slice_end:
        return is_support, is_query
    is_sample, user = is_support | is_query, visits.user
    kept = is_sample & (visits.time >= slice_end)
    support, samples, left = (torch.bincount(user, mask).long()[user] for mask in (is_support, is_sample, kept))
    number = kept.cumsum(0)
    number -= (number - kept.long())[torch.searchsorted(user, user)]  # from 1 within each user
    is_early = number * samples <= left * support
    return kept & is_early, kept & ~is_early


def build_city(
    name: str, samples: pa.Table, listed: pa.Table, vectors: PlaceVectors, categories: Sequence[str]
) -> tuple[City, Catalogue]:
    """Drop the test rows before anything is indexed or measured, so that they can change nothing."""
    events = training_rows(samples)
    table = place_table(events, listed)
    projection = Projection.around(table["lat"].to_numpy(), table["lon"].to_numpy())
    named = events.group_by(["poi_id", "category"], use_threads=False).aggregate([])
    catalogue = Catalogue(table, vectors.of(table["poi_id"]), projection, categories, event_categories=named)
    visits = catalogue.encode(events).visits
    is_support, is_query = _after_slice(
        visits, column(events, "is_support"), column(events, "is_query"), vectors.slice_end
    )
    city = City(
        name,
        visits,
        listed=column(table, "listed"),
        seen=~column(events, "held_out"),
        is_support=is_support,
        is_query=is_query,
        slice_end=vectors.slice_end,
    )
    return city, catalogue
