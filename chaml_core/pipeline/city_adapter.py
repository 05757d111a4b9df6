"""Fits cities from a saved model's starting weights, without the base cities' data."""

from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc
from duckdb import DuckDBPyConnection

from chaml_core.data.catalogue import PlaceVectors, build_city
from chaml_core.data.clock import END_OF_TIME_US
from chaml_core.data.config import RolesConfig, SampleConfig
from chaml_core.data.place_table import PLACE_COLUMNS, latest_first, updated_places
from chaml_core.data.plan import CityPlan, measure_cities
from chaml_core.data.profile import MIN_CITY_USERS
from chaml_core.data.samples import mark_samples
from chaml_core.data.signals import with_place_signals
from chaml_core.pipeline.config import RANDOM
from chaml_core.ranking.city_model import CityModel
from chaml_core.runtime.text import counted
from chaml_core.serving.saved_model import SavedModel
from chaml_core.transfer.model_spec import ModelSpec
from chaml_core.transfer.place_vectors import PlaceVectorTraining
from chaml_core.transfer.registry import ADAPTATIONS, transfer_method


class CityAdapter:
    def __init__(self, model: SavedModel) -> None:
        self._model, settings = model, model.settings
        self._method = transfer_method(settings)
        ADAPTATIONS.require(self._method.adaptation, model.manifest.plugins.get("adaptation"))
        self.spec = ModelSpec.of(settings)
        self._by_time = SampleConfig.model_validate(settings["samples"] | {"split": "time"})
        self.warnings: list[str] = []

    def sizes(self, connection: DuckDBPyConnection) -> dict[str, CityPlan]:
        """Measure the cities in the connection's `events`."""
        roles = RolesConfig.model_validate(self._model.settings["roles"])
        return {city.name: city for city in measure_cities(connection, roles, self._by_time, None)}

    def has_too_few_users(self, city: CityPlan) -> bool:
        """Say whether the city has so few users that it needs a place table, and the model has none for it."""
        is_listed = city.name in self._model.manifest.cities and pc.any(self._model.places(city.name)["listed"]).as_py()
        return city.users < MIN_CITY_USERS and not is_listed

    def fit(
        self, name: str, histories: pa.Table, listed: pa.Table, before_us: int = END_OF_TIME_US, can_train: bool = True
    ) -> CityModel:
        """Fit a city on its events before `before_us`. Without `can_train` it keeps the starting weights."""
        model, width = self._model, self._model.recommender.vector_width
        samples = mark_samples(histories, self._by_time, before_us, is_base=False)
        vectors = PlaceVectors.hashed(width)
        if width and can_train:
            vectors = PlaceVectorTraining.of(model.settings).train(name, samples, width)
        city, catalogue = build_city(name, samples, listed, vectors, model.manifest.categories)
        return self.spec.fit(model.initial_weights, city, catalogue, adapt=can_train)

    def adapted(self, name: str, histories: pa.Table, listed: pa.Table, size: CityPlan | None) -> tuple[CityModel, str]:
        """Return the city as it is to be served, and a note of what was done. `size` is None if it has no events."""
        is_known = name in self._model.manifest.cities
        if is_known and not size:
            return self._with_places(name, listed)
        if is_known:  # what its place tables have said still holds
            stored = self._model.places(name)
            places = updated_places(stored.filter(stored["listed"]), listed).select(
                [*PLACE_COLUMNS, "name", "closed", "merged_into"]
            )
            listed = with_place_signals(places, [listed, latest_first(histories), stored])
        can_train = bool(size and not size.reason)
        if not can_train and self._method.pretraining == "none" and self._model.settings["start_from"] == RANDOM:
            self.warnings.append(
                "This model's starting weights are random (transfer none), so its lists are poor in a city with too "
                "few events to train on."
            )
        fitted = self.fit(name, histories, listed, can_train=can_train)
        if is_known:
            remembered = self.spec.privacy.remembering(fitted.catalogue.table, stored)
            fitted = replace(fitted, catalogue=fitted.catalogue.with_table(remembered))
        did = f"Refitted {name}, on these events alone" if is_known else f"Added {name}"
        events = f"{counted(size.events, 'event')}, {counted(size.users, 'user')}" if size else "no events"
        return fitted, f"{did}: {events}, {counted(len(fitted.catalogue), 'place')}{_not_offered(fitted)}."

    def _with_places(self, name: str, listed: pa.Table) -> tuple[CityModel, str]:
        before = self._model.city(name)
        catalogue = before.catalogue.updated(listed)
        city = replace(before, catalogue=catalogue.with_table(self.spec.privacy.marked(catalogue.table)))
        new = counted(len(city.catalogue) - len(before.catalogue), "new place")
        return city, f"Updated {name}: {new}, {len(city.catalogue):,} in all{_not_offered(city)}. Its counts stay."


def _not_offered(city: CityModel) -> str:
    counts = {flag: pc.sum(city.catalogue.table[flag]).as_py() for flag in ("closed", "private")}
    parts = [f"{count:,} {flag}" for flag, count in counts.items() if count]
    return f" ({', '.join(parts)})" if parts else ""
