"""Which cities a model serves from one night to the next."""

import copy
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa
import pyarrow.compute as pc

from chaml_core.data.forgotten import ForgottenUsers
from chaml_core.data.profile import MIN_CITY_USERS
from chaml_core.data.signal_config import SignalConfig
from chaml_core.ingest.config import ReadConfig
from chaml_core.ingest.sources import Source
from chaml_core.pipeline.data_checks import Finding
from chaml_core.pipeline.event_tables import EventTables, TablesIndex, read_event_tables
from chaml_core.pipeline.stage import Runner
from chaml_core.runtime.errors import ChamlError
from chaml_core.runtime.settings import suggestion
from chaml_core.serving.saved_model import SavedModel

# Name -> latitude and longitude of its centre, by which an area that is grouped from coordinates is known again.
DroppedCities = Mapping[str, tuple[float, float]]
NONE_DROPPED: DroppedCities = {}


def can_be_learnt(tables: EventTables, city: str, min_users: int) -> bool:
    """Whether the log has a place table for the city, or enough users to hide any one person's trail."""
    events = tables.index.profile.cities.get(city)
    return city in tables.index.listed or (events is not None and events.users >= min(MIN_CITY_USERS, min_users))


def cities_to_keep(champion: SavedModel, tables: EventTables) -> list[str]:
    """Return the champion's cities, except those that are learnt from events alone and now have too few users."""
    return [
        city
        for city in champion.manifest.cities
        if can_be_learnt(tables, city, champion.settings["roles"]["min_users"])
        or pc.any(champion.places(city)["listed"]).as_py()
    ]


def missing_place_tables(champion: SavedModel, tables: EventTables, dropped: Collection[str]) -> list[Finding]:
    """Find the cities that a training would lose: a refresh keeps an earlier place table, but a training cannot."""
    message = "The champion serves this city from a place table, and its events alone are too few."
    remedy = "Give the table with --places, or drop the city with `chaml refresh --drop-city NAME`."
    return [
        Finding(kind="missing_place_table", city=city, serious=True, message=message, remedy=remedy)
        for city in cities_to_keep(champion, tables)
        if city not in dropped and not can_be_learnt(tables, city, champion.settings["roles"]["min_users"])
    ]


def dropped_after(
    champion: SavedModel, dropped: DroppedCities, drop: Collection[str], restore: Collection[str]
) -> DroppedCities:
    """Return the `dropped` cities with those of `drop`, and without those of `restore`."""
    served, after = champion.manifest.cities, dict(dropped)
    for city in set(drop) - set(dropped):
        if city not in served:
            raise ChamlError(f"The champion serves no city {city!r}. {suggestion(city, served)}")
        lat, lon = champion.facts(city).centre
        after[city] = round(lat, 2), round(lon, 2)
    for city in set(restore):
        if after.pop(city, None) is None and city not in served:
            raise ChamlError(f"No city {city!r} was dropped. {suggestion(city, dropped)}")
    return after


def model_without(model: SavedModel, cities: Collection[str]) -> SavedModel:
    """Return a view of the model that lacks `cities`."""
    smaller = SavedModel(model.folder)
    smaller.manifest = manifest = copy.deepcopy(model.manifest)
    for by_city in (manifest.cities, manifest.source_digests, manifest.data.cities):
        for city in cities:
            by_city.pop(city, None)
    return smaller


def read_served_cities(
    runner: Runner,
    events: Sequence[Source],
    reading: ReadConfig,
    forgotten: ForgottenUsers,
    signals: SignalConfig,
    champion: SavedModel | None,
    dropped: DroppedCities,
) -> EventTables:
    """Read the events without the dropped cities. Cities keep the names that they had under the champion."""
    known = None
    if champion:
        centres = [{"city": city, "poi_id": "", "lat": lat, "lon": lon} for city, (lat, lon) in dropped.items()]
        known = pa.concat_tables([champion.known_places, pa.Table.from_pylist(centres, champion.known_places.schema)])
    tables = _TablesWithout(read_event_tables(runner, events, reading, forgotten, signals, known).entry, set(dropped))
    if dropped and not tables.cities:
        raise ChamlError("Every city of the log is dropped. `chaml refresh --restore-city NAME` brings one back.")
    return tables


@dataclass(frozen=True)
class _TablesWithout(EventTables):
    """The events as if the log had none of the `dropped` cities."""

    dropped: Collection[str]

    @cached_property
    def index(self) -> TablesIndex:
        index = EventTables(self.entry).index
        for by_city in (index.events, index.listed, index.profile.cities, index.report.future_rows):
            for city in self.dropped:
                by_city.pop(city, None)
        index.report.heavy_users = [user for user in index.report.heavy_users if user.city not in self.dropped]
        return index
