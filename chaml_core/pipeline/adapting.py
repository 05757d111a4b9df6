"""Gives a saved model new cities and places."""

import tempfile
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from chaml_core.data.forgotten import NOBODY, ForgottenUsers
from chaml_core.data.samples import NO_HISTORY, city_histories, listed_cities, listed_places
from chaml_core.ingest.config import ReadConfig
from chaml_core.ingest.events import EventLog, read_events, read_place_table
from chaml_core.ingest.sources import Source
from chaml_core.pipeline.city_adapter import CityAdapter
from chaml_core.ranking.city_model import CityModel
from chaml_core.runtime.errors import ChamlError
from chaml_core.serving.saved_model import CityWriter, ModelManifest, SavedModel, copy_city, write_city
from chaml_core.storage.urls import Location

CITIES_NAMED = 30


def adapt_model(
    model: SavedModel,
    events: Sequence[Source],
    export: Location,
    reading: ReadConfig,
    forgotten: ForgottenUsers = NOBODY,
) -> list[str]:
    """Write `model` to `export`, with the cities of `events` and of the place table. Returns what was done."""
    ModelManifest.check_export(export)
    if not events and not reading.place_tables:
        raise ChamlError("There is nothing to adapt to. Give events, a place table (--places FILE), or both.")
    adapter, known = CityAdapter(model), model.known_places
    signals = model.signals
    with (
        read_events(events, reading, known, forgotten, signals)
        if events
        else read_place_table(reading, known, signals) as log
    ):
        done = export_adapted(model, adapter, _adapted_cities(adapter, log), export, data=None, source_digests={})
    if done[CITIES_NAMED:]:
        done[CITIES_NAMED:] = [f"Likewise {len(done) - CITIES_NAMED:,} more cities."]
    return [*log.report.notes(), *done, *dict.fromkeys(adapter.warnings)]


def _adapted_cities(adapter: CityAdapter, log: EventLog) -> Iterator[tuple[CityModel, str]]:
    connection = log.connection
    sizes = adapter.sizes(connection)
    for name, histories in city_histories(connection):
        yield adapter.adapted(name, histories, listed_places(connection, name), sizes[name])
    for name in listed_cities(connection):
        if name not in sizes:
            yield adapter.adapted(name, NO_HISTORY, listed_places(connection, name), None)


def export_adapted(
    model: SavedModel, adapter: CityAdapter, cities: Iterable[tuple[CityModel, str]], target: Location, **manifest: Any
) -> list[str]:
    """Write `model` with `cities` in place of its own, and these entries of its `manifest`. Returns their notes."""
    writers: dict[str, CityWriter] = {}
    notes = []
    with tempfile.TemporaryDirectory(prefix="chaml-") as scratch:

        def set_aside(city: CityModel) -> None:
            """On disk, so that only a few cities are in memory at once."""
            (folder := Path(scratch, str(len(writers)))).mkdir()
            write_city(city, model.role_of(city.name), folder)
            writers[city.name] = partial(copy_city, folder)

        for city, note in cities:
            set_aside(city)
            notes.append(note)
        for name in model.manifest.cities:
            if adapter.lacks_privacy and name not in writers:
                set_aside(adapter.stored(name))
        config = model.settings | {"privacy": adapter.spec.privacy.model_dump()}
        # The test figures are those of the cities as they were trained.
        model.export(target, writers, config=config, metrics={}, **manifest)
    return notes
