"""Gives a saved model new cities and places, from its starting weights and without the base cities' data."""

import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from chaml_core.data.catalogue import PlaceVectors, build_city
from chaml_core.data.clock import END_OF_TIME_US
from chaml_core.data.config import RolesConfig, SampleConfig
from chaml_core.data.place_table import updated_places
from chaml_core.data.plan import CityPlan, measure_cities
from chaml_core.data.samples import NO_HISTORY, city_histories, listed_cities, listed_places, mark_samples
from chaml_core.ingest.config import ReadConfig
from chaml_core.ingest.events import EventLog, read_events, read_place_table
from chaml_core.ingest.sources import Source
from chaml_core.ranking.city_model import CityModel
from chaml_core.runtime.errors import ChamlError
from chaml_core.runtime.text import counted
from chaml_core.serving.saved_model import CityWriter, ModelManifest, SavedModel, copy_city, write_city
from chaml_core.transfer.model_spec import ModelSpec
from chaml_core.transfer.place_vectors import PlaceVectorTraining
from chaml_core.transfer.registry import ADAPTATIONS, transfer_method

CITIES_NAMED = 30


def adapt_model(model: SavedModel, events: Sequence[Source], export: Path, reading: ReadConfig) -> list[str]:
    """Write `model` to `export`, with the cities of `events` and of the place table. Returns what was done."""
    ModelManifest.check_export(export)
    if not events and not reading.place_tables:
        raise ChamlError("There is nothing to adapt to. Give events, a place table (--places FILE), or both.")
    adapter, done = _Adapter(model), []
    changed: dict[str, CityWriter] = {}
    known = model.known_places
    opened = read_events(events, reading, known) if events else read_place_table(reading, known)
    with opened as log, tempfile.TemporaryDirectory(prefix="chaml-") as scratch:
        for city, note in adapter.changed_cities(log):
            (folder := Path(scratch, str(len(changed)))).mkdir()
            write_city(city, model.roles.get(city.name, "target"), folder)
            changed[city.name] = partial(copy_city, folder)
            done += [note] if note else []
        model.export(export, changed, privacy=adapter.spec.privacy.model_dump())
    if done[CITIES_NAMED:]:
        done[CITIES_NAMED:] = [f"Likewise {len(done) - CITIES_NAMED:,} more cities."]
    return [*log.report.notes(), *done, *dict.fromkeys(adapter.warnings)]


class _Adapter:
    def __init__(self, model: SavedModel) -> None:
        self._model, settings = model, model.settings
        self._method = transfer_method(settings)
        ADAPTATIONS.require(self._method.adaptation, model.manifest.plugins.get("adaptation"))
        self.spec = ModelSpec.of(settings)
        self._by_time = SampleConfig.model_validate(settings["samples"] | {"split": "time"})
        self._lacks_privacy = "privacy" not in settings  # written before there was any
        self.warnings: list[str] = []

    def changed_cities(self, log: EventLog) -> Iterator[tuple[CityModel, str | None]]:
        """Each city that has to be written anew, and what became of it."""
        known, connection = self._model.manifest.cities, log.connection
        roles = RolesConfig.model_validate(self._model.settings["roles"])
        sizes = {city.name: city for city in measure_cities(connection, roles, self._by_time, None)}
        for name, histories in city_histories(connection):
            yield self._fitted(name, histories, listed_places(connection, name), sizes[name])
        only_listed = [name for name in listed_cities(connection) if name not in sizes]
        for name in only_listed:
            listed = listed_places(connection, name)
            yield self._updated(name, listed) if name in known else self._fitted(name, NO_HISTORY, listed, None)
        if self._lacks_privacy:
            yield from ((self._stored(name), None) for name in known if name not in {*sizes, *only_listed})

    def _fitted(self, name: str, histories: pa.Table, listed: pa.Table, size: CityPlan | None) -> tuple[CityModel, str]:
        """A city that is too small to train on keeps the starting weights, and has only its visits counted."""
        model, is_known = self._model, name in self._model.manifest.cities
        if is_known:  # what its place tables have said still holds
            stored = model.city(name).catalogue.table
            listed = updated_places(stored.filter(stored["listed"]), listed).drop_columns("private")
        samples = mark_samples(histories, self._by_time, END_OF_TIME_US, is_base=False)
        can_train, width = bool(size and not size.reason), model.recommender.vector_width
        vectors = PlaceVectors.hashed(width)
        if width and can_train:
            vectors = PlaceVectorTraining.of(model.settings).train(name, samples, width)
        city, catalogue = build_city(name, samples, listed, vectors, model.manifest.categories)
        fitted = self.spec.fit(model.initial_weights, city, catalogue, adapt=can_train)
        if not can_train and self._method.pretraining == "none":
            self.warnings.append(
                "This model's starting weights are random (transfer none), so its lists are poor in a city with too "
                "few events to train on."
            )
        did = f"Refitted {name}, on these events alone" if is_known else f"Added {name}"
        events = f"{counted(size.events, 'event')}, {counted(size.users, 'user')}" if size else "no events"
        return fitted, f"{did}: {events}, {counted(len(catalogue), 'place')}{_not_offered(fitted)}."

    def _updated(self, name: str, listed: pa.Table) -> tuple[CityModel, str]:
        before = self._stored(name)
        city = replace(before, catalogue=self.spec.privacy.marked(before.catalogue.updated(listed)))
        new = counted(len(city.catalogue) - len(before.catalogue), "new place")
        return city, f"Updated {name}: {new}, {len(city.catalogue):,} in all{_not_offered(city)}. Its counts stay."

    def _stored(self, name: str) -> CityModel:
        """In a model from before privacy, private places are found from what its counts still tell."""
        city, privacy = self._model.city(name), self.spec.privacy
        if not self._lacks_privacy:
            return city
        visits, visitors = city.counts["visits"][:-1].numpy(), city.recommender.visitors(city.statistics)
        if visitors is None:
            self.warnings.append(
                "This model does not record how many people visited each place. In the cities that got no events, "
                "only a category can mark a place as private."
            )
            return replace(city, catalogue=privacy.marked(city.catalogue))
        by_visits = privacy.by_visits(visits, visitors.numpy(), np.ceil(visits / visitors.numpy().clip(min=1)))
        return replace(city, catalogue=privacy.marked(city.catalogue, by_visits))


def _not_offered(city: CityModel) -> str:
    counts = {flag: pc.sum(city.catalogue.table[flag]).as_py() for flag in ("closed", "private")}
    parts = [f"{count:,} {flag}" for flag, count in counts.items() if count]
    return f" ({', '.join(parts)})" if parts else ""
