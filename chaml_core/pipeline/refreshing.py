"""A refresh: the champion's starting weights, with every city's counts and catalogue brought up to date."""

from pathlib import Path

from chaml_core.data.plan import MIN_PLACES, CityPlan
from chaml_core.pipeline.adapting import export_adapted
from chaml_core.pipeline.city_adapter import CityAdapter
from chaml_core.pipeline.event_tables import EventTables
from chaml_core.pipeline.gate import learnt_until
from chaml_core.ranking.city_model import CityModel
from chaml_core.runtime.cores import in_parallel, one_thread
from chaml_core.runtime.text import counted
from chaml_core.serving.saved_model import SavedModel

MIN_EVENTS_OF_NEW_CITY = 10  # a worldwide log has thousands of areas that a traveller or two passed through


class Refresh:
    def __init__(self, champion: SavedModel, tables: EventTables) -> None:
        self.champion, self.tables, self._adapter = champion, tables, CityAdapter(champion)
        self._digests = {city: tables.digest_of_city(city) for city in tables.cities}
        known = champion.manifest.source_digests
        changed = [city for city, digest in self._digests.items() if known.get(city) != digest]
        with tables.connected(changed) as connection:
            self._sizes = self._adapter.sizes(connection)
        self.changed = [city for city in changed if self._is_served(city, self._sizes.get(city))]

    def _is_served(self, city: str, size: CityPlan | None) -> bool:
        if city in self.champion.manifest.cities or city in self.tables.index.listed:
            return True
        return size is not None and size.events >= MIN_EVENTS_OF_NEW_CITY and size.places >= MIN_PLACES

    @property
    def has_news(self) -> bool:
        """Whether the result would differ from the champion."""
        return bool(self.changed) or self.tables.index.profile != self.champion.manifest.data

    def summary(self) -> str:
        known = self.champion.manifest.cities
        added = [city for city in self.changed if city not in known]
        text = f"{len(self.changed) - len(added):,} of {len(known):,} cities were brought up to date"
        return text + (f", and {counted(len(added), 'new one')} added, such as {added[0]!r}" if added else "")

    @one_thread()
    def write(self, target: Path) -> list[str]:
        """Cities whose events and listed places are as they were are copied. Returns any warnings."""
        champion, tables = self.champion, self.tables

        def adapted(city: str) -> tuple[CityModel, str]:
            histories, listed = tables.events(city).read(), tables.listed(city).read()
            return self._adapter.adapted(city, histories, listed, self._sizes.get(city))

        export_adapted(
            champion,
            self._adapter,
            in_parallel(adapted, self.changed),
            target,
            data=tables.index.profile,
            source_digests=champion.manifest.source_digests | {city: self._digests[city] for city in self.changed},
            learnt_until_us=learnt_until(champion, tables),
        )
        return list(dict.fromkeys(self._adapter.warnings))
