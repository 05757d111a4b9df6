"""A refresh: the champion's starting weights, with every city's counts and catalogue brought up to date."""

from collections.abc import Collection
from pathlib import Path

from chaml_core.data.plan import MIN_PLACES, CityPlan
from chaml_core.pipeline.adapting import export_adapted
from chaml_core.pipeline.city_adapter import CityAdapter
from chaml_core.pipeline.event_tables import EventTables
from chaml_core.pipeline.served_cities import can_be_learnt, cities_to_keep, model_without
from chaml_core.ranking.city_model import CityModel
from chaml_core.runtime.cores import in_parallel, one_thread
from chaml_core.runtime.errors import ChamlError
from chaml_core.serving.saved_model import SavedModel

MIN_EVENTS_OF_NEW_CITY = 10
_NO_EVENTS = dict.fromkeys(["events", "users", "places", "samples", "training_users", "training_places"], 0)


class Refresh:
    """Works out which cities are `updated`, `added` and `removed`. `tables` must lack the `dropped` cities."""

    def __init__(self, champion: SavedModel, tables: EventTables, dropped: Collection[str] = ()) -> None:
        self.champion, self.tables, self._adapter = champion, tables, CityAdapter(champion)
        served, old_digests = champion.manifest.cities, champion.manifest.source_digests
        self._kept = [city for city in cities_to_keep(champion, tables) if city not in dropped]
        self.removed = sorted(served.keys() - set(self._kept))
        self.updated = [city for city in self._kept if old_digests.get(city) != tables.digest_of_city(city)]
        min_users = champion.settings["roles"]["min_users"]
        new = [city for city in tables.cities if city not in served and can_be_learnt(tables, city, min_users)]
        with tables.connected([*self.updated, *new]) as connection:
            self._sizes = self._adapter.sizes(connection)
        self.added = [city for city in new if self._is_large_enough(city)]
        if not self._kept and not self.added:
            raise ChamlError("No city would be left to serve. Check the events, and any --drop-city.")

    def _is_large_enough(self, city: str) -> bool:
        if city in self.tables.index.listed:
            return True
        return self._sizes[city].events >= MIN_EVENTS_OF_NEW_CITY and self._sizes[city].places >= MIN_PLACES

    @property
    def has_news(self) -> bool:
        """Whether the result would differ from the champion."""
        is_other_data = self.tables.index.profile != self.champion.manifest.data
        return bool(self.updated or self.added or self.removed) or is_other_data

    @property
    def events_gained(self) -> int:
        """The log's events minus those of the champion's log."""
        profiles = self.tables.index.profile, self.champion.manifest.data
        now, before = (sum(city.events for city in profile.cities.values()) for profile in profiles)
        return now - before

    def summary(self) -> str:
        text = f"{len(self.updated):,} of {len(self.champion.manifest.cities):,} cities were brought up to date"
        for change, cities in (("added", self.added), ("removed", self.removed)):
            if cities:
                text += f", {len(cities):,} {change} ({cities[0]!r}{', ...' if cities[1:] else ''})"
        return f"{text}, and the log changed by {self.events_gained:+,} events"

    @one_thread()
    def write(self, target: Path, forgotten_users: int = 0) -> list[str]:
        """Write the refreshed model, copying the cities that have not changed. Returns any warnings."""
        tables = self.tables

        def adapted(city: str) -> tuple[CityModel, str]:
            # With no size at all the adapter would keep the counts of events that are gone.
            size = self._sizes.get(city) or CityPlan(name=city, reason="no events", **_NO_EVENTS)
            return self._adapter.adapted(city, tables.events(city).read(), tables.listed(city).read(), size)

        export_adapted(
            model_without(self.champion, self.removed),
            self._adapter,
            in_parallel(adapted, [*self.updated, *self.added]),
            target,
            data=tables.index.profile,
            source_digests={city: tables.digest_of_city(city) for city in [*self._kept, *self.added]},
            forgotten_users=forgotten_users,
        )
        return list(dict.fromkeys(self._adapter.warnings))
