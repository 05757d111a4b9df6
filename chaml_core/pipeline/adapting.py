"""Gives a saved model new cities and places."""

import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from chaml_core.data.forgotten import NOBODY, ForgottenUsers
from chaml_core.data.profile import MIN_CITY_USERS, DataProfile, place_points, profile_events
from chaml_core.data.samples import NO_HISTORY, city_histories, listed_cities, listed_places
from chaml_core.ingest.config import ReadConfig
from chaml_core.ingest.events import read_events, read_place_table
from chaml_core.ingest.sources import Source
from chaml_core.pipeline.city_adapter import CityAdapter
from chaml_core.pipeline.config import SHIPPED, make_config
from chaml_core.pipeline.data_checks import check_cities
from chaml_core.pipeline.starting_weights import Pretrained
from chaml_core.pipeline.training import model_manifest
from chaml_core.ranking.city_model import CityModel
from chaml_core.runtime.errors import ChamlError
from chaml_core.serving.model_format import CityWriter, ModelManifest, copy_city, write_city, write_model
from chaml_core.serving.saved_model import SavedModel
from chaml_core.storage.urls import Location

CITIES_NAMED = 30


@contextmanager
def shipped_model() -> Iterator[SavedModel]:
    """Yield a model with the shipped weights, the default settings and no city yet."""
    config = make_config({"transfer": "pretrained", "start_from": SHIPPED})
    with tempfile.TemporaryDirectory(prefix="chaml-") as scratch:
        write_model(Path(scratch), model_manifest(config, [], {}), Pretrained.at(SHIPPED).weights, {})
        yield SavedModel(Path(scratch))


def adapt_model(
    model: SavedModel,
    events: Sequence[Source],
    export: Location,
    reading: ReadConfig,
    forgotten: ForgottenUsers = NOBODY,
    force: bool = False,
) -> list[str]:
    """Write `model` to `export`, with the cities of `events` and of the place table. Returns what was done.

    A serious finding of the data checks stops it, unless `force` is given.
    """
    ModelManifest.check_export(export)
    if not events and not reading.place_tables:
        raise ChamlError("There is nothing to adapt to. Give events, a place table (--places FILE), or both.")
    adapter, known, signals = CityAdapter(model), model.known_places, model.signals
    with (
        read_events(events, reading, known, forgotten, signals, is_adapting=True)
        if events
        else read_place_table(reading, known, signals) as log
    ):
        connection = log.connection
        profile = profile_events(connection) if events else DataProfile(cities={})
        findings = check_cities(log.report, profile, place_points(connection), model)
        if (serious := [finding.text for finding in findings if finding.serious]) and not force:
            raise ChamlError(f"Nothing was written. {' '.join(serious[:3])} If the change is intended, give --force.")
        sizes, listed = adapter.sizes(connection), listed_cities(connection)
        too_small = [name for name, size in sizes.items() if name not in listed and adapter.has_too_few_users(size)]
        if len(too_small) == len({*sizes, *listed}):
            raise ChamlError(_too_few_users(too_small))

        def cities() -> Iterator[tuple[CityModel, str]]:
            for name, histories in city_histories(connection):
                if name not in too_small:
                    yield adapter.adapted(name, histories, listed_places(connection, name), sizes[name])
            for name in listed:
                if name not in sizes:
                    yield adapter.adapted(name, NO_HISTORY, listed_places(connection, name), None)

        fitted = {name: city for name, city in profile.cities.items() if name in sizes and name not in too_small}
        data = DataProfile(cities=model.manifest.data.cities | fitted)
        done = export_adapted(model, adapter, cities(), export, data=data, source_digests={})
    if done[CITIES_NAMED:]:
        done[CITIES_NAMED:] = [f"Likewise {len(done) - CITIES_NAMED:,} more cities."]
    done += [_too_few_users(too_small)] if too_small else []
    return [*log.report.notes(), *(one.labelled for one in findings), *done, *dict.fromkeys(adapter.warnings)]


def _too_few_users(cities: list[str]) -> str:
    return (
        f"Cities with fewer than {MIN_CITY_USERS} users and no place table are left out, since their lists would show "
        f"where those few people went: {len(cities):,}, such as {cities[0]!r}. Give their places too (--places FILE)."
    )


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
        # The test figures are those of the cities as they were trained.
        model.export(target, writers, metrics={}, **manifest)
    return notes
