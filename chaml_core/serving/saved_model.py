"""Opens a saved model: a folder of JSON, safetensors and Parquet that loads alone."""

from collections.abc import Mapping
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import ValidationError
from safetensors.torch import load

from chaml_core.data.catalogue import Catalogue
from chaml_core.data.config import Role
from chaml_core.data.geography import Projection
from chaml_core.data.place_table import PLACE_COLUMNS, as_places
from chaml_core.data.signal_config import SignalConfig
from chaml_core.models.base import Weights
from chaml_core.models.registry import RECOMMENDERS, RecommenderSpec
from chaml_core.ranking.city_model import CityModel
from chaml_core.ranking.ranker import RankingConfig
from chaml_core.runtime.config_layers import describe_invalid
from chaml_core.runtime.errors import ChamlError
from chaml_core.runtime.settings import suggestion
from chaml_core.serving.model_format import (
    CITY_FILES,
    FACTS,
    INITIAL_WEIGHTS,
    PLACES,
    TENSORS,
    CityWriter,
    ModelManifest,
    SavedCity,
    write_city,
    write_model,
)
from chaml_core.serving.model_migration import ModelFiles
from chaml_core.storage.tensor_files import ungroup
from chaml_core.storage.urls import Location


class SavedModel:
    """Cities are read when first asked for."""

    def __init__(self, folder: Path) -> None:
        self.folder, self._files = folder, ModelFiles(folder)
        self.manifest, self.settings = self._files.manifest, self._files.manifest.config
        try:
            RECOMMENDERS.require(self.settings["recommender"], self.manifest.plugins.get("recommender"))
            self.recommender = RecommenderSpec.of(self.settings).build(len(self.manifest.categories))
            self.signals = SignalConfig.model_validate(self.settings["signals"])
            self._ranking = RankingConfig.model_validate(self.settings["ranking"])
        except (KeyError, ValidationError) as error:
            cause = describe_invalid(error) if isinstance(error, ValidationError) else f"{error} is missing."
            raise ChamlError(f"The settings in {folder / ModelManifest.FILE} cannot be used: {cause}") from None
        self._files.use_features(self.recommender.feature_names())
        self._cities: dict[str, CityModel] = {}
        self._facts: dict[str, SavedCity] = {}

    def load_all(self) -> None:
        """Read everything now, so that the folder may be replaced or deleted while the model serves."""
        _ = self.initial_weights, self.known_places, [self.city(name) for name in self.manifest.cities]

    @cached_property
    def initial_weights(self) -> Weights:
        """The weights from which a city is adapted."""
        return load(self._files.read(INITIAL_WEIGHTS))

    @cached_property
    def known_places(self) -> pa.Table:
        tables = {name: self.places(name) for name in self.manifest.cities} or {"": as_places(pa.table({}))}
        return pa.concat_tables(
            table.select([*PLACE_COLUMNS, "closed", "merged_into"]).append_column("city", pa.repeat(name, len(table)))
            for name, table in tables.items()
        )

    def city(self, name: str) -> CityModel:
        if name not in self.manifest.cities:
            raise ChamlError(
                f"The model has no city {name!r}. {suggestion(name, self.manifest.cities)} `chaml adapt` adds a city."
            )
        if name not in self._cities:
            self._cities[name] = self.read_city(name)
        return self._cities[name]

    def read_city(self, name: str) -> CityModel:
        """Unlike `city`, this keeps nothing in memory."""
        facts, parts = self.facts(name), ungroup(load(self._files.read(f"{self.manifest.cities[name]}/{TENSORS}")))
        projection, categories = Projection(*facts.centre), self.manifest.categories
        return CityModel(
            catalogue=Catalogue(
                self.places(name), parts["places"]["vectors"], projection, categories, facts.own_categories
            ),
            counts=parts["counts"],
            name=name,
            recommender=self.recommender,
            weights=parts["weights"],
            statistics=parts.get("statistics", {}),
            last_event_us=facts.last_event_us,
            shortlist=self._ranking.shortlist,
            calibration=self.manifest.calibration,
        )

    def facts(self, city: str) -> SavedCity:
        if city not in self._facts:
            self._facts[city] = SavedCity.model_validate_json(self._files.read(f"{self.manifest.cities[city]}/{FACTS}"))
        return self._facts[city]

    def role_of(self, city: str) -> Role:
        """A city that is added later is a target."""
        return self.facts(city).role if city in self.manifest.cities else "target"

    def places(self, city: str) -> pa.Table:
        if city in self._cities:
            return self._cities[city].catalogue.table
        content = self._files.read(f"{self.manifest.cities[city]}/{PLACES}")
        return pq.ParquetFile(pa.BufferReader(content)).read()

    def export(self, target: Location, new_cities: Mapping[str, CityWriter] | None = None, **entries: Any) -> None:
        """Replace the folder `target` by this model, with `new_cities`, and these `entries` in its manifest."""
        cities: dict[str, CityWriter] = {name: partial(self._write_city, name) for name in self.manifest.cities}
        with ModelManifest.replacing(target) as draft:
            manifest = self.manifest.model_copy(update=entries)
            write_model(draft, manifest, self.initial_weights, cities | dict(new_cities or {}))

    def _write_city(self, name: str, folder: Path) -> None:
        if name in self._cities:
            write_city(self._cities[name], self.role_of(name), folder)
            return
        for file in CITY_FILES:
            (folder / file).write_bytes(self._files.read(f"{self.manifest.cities[name]}/{file}"))
