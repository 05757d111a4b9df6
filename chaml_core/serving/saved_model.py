"""The saved model: a folder of JSON, safetensors and Parquet that loads alone. docs/reference.md describes it."""

import shutil
from collections.abc import Callable, Mapping
from functools import cached_property, partial
from pathlib import Path
from typing import Any, ClassVar

import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import BaseModel, Field, ValidationError
from safetensors.torch import load

from chaml_core.data.catalogue import Catalogue
from chaml_core.data.config import Role
from chaml_core.data.geography import Projection
from chaml_core.data.place_table import PLACE_COLUMNS, with_all_columns
from chaml_core.data.profile import DataProfile
from chaml_core.data.signal_config import SignalConfig
from chaml_core.data.signals import with_place_signals
from chaml_core.models.base import Weights
from chaml_core.models.registry import RECOMMENDERS, RecommenderSpec
from chaml_core.ranking.city_model import CityModel
from chaml_core.ranking.ranker import RankingConfig
from chaml_core.runtime.config_layers import describe_invalid, merged
from chaml_core.runtime.errors import ChamlError
from chaml_core.runtime.settings import suggestion
from chaml_core.storage.files import folder_digests
from chaml_core.storage.manifest import Manifest, read_verified
from chaml_core.storage.tensor_files import group, save_tensors, ungroup
from chaml_core.storage.urls import Location

FORMAT_VERSION = 5
# Settings whose default is not what models from before them were trained with.
EARLIER_SETTINGS = {
    "relational": {"newcomer_weight": 0, "discovery_weight": 0, "feature_dropout": 0},
    "finetune": {"scratch_weight_decay": 0, "scratch_averaging": 0},
}
INITIAL_WEIGHTS = "weights.safetensors"
CITY_FILES = FACTS, PLACES, TENSORS = "city.json", "places.parquet", "tensors.safetensors"

CityWriter = Callable[[Path], None]  # fills a city's empty folder


class SavedCity(BaseModel):
    name: str
    role: Role
    centre: tuple[float, float]  # latitude and longitude of the projection
    last_event_us: int
    own_categories: list[str] = []  # in the order of their numbers


class ModelManifest(Manifest):
    """What an earlier format lacks, settings included, has its default."""

    FILE: ClassVar[str] = "model.json"
    CONTENTS: ClassVar[set[str]] = {INITIAL_WEIGHTS, "cities"}
    DESCRIPTION: ClassVar[str] = "a saved model"

    format: str = "chaml"
    format_version: int = FORMAT_VERSION
    config: dict[str, Any]
    plugins: dict[str, str] = Field(
        default={}
    )  # setting, such as `recommender` -> the package that its value came from
    categories: list[str]
    metrics: dict[str, float] = Field(default={})  # on the target cities' held-out requests
    cities: dict[str, str] = Field(default={})  # name -> folder
    last_event_us: int = 0
    learnt_until_us: int | None = None  # the starting weights were trained only on earlier events
    source_digests: dict[str, str] = Field(default={})  # city -> digest of its events and listed places
    data: DataProfile | None = None  # of the events that its cities were fitted on
    files: dict[str, str] = Field(default={})  # path -> SHA-256


def write_city(model: CityModel, role: Role, folder: Path) -> None:
    catalogue, projection = model.catalogue, model.catalogue.projection
    centre = (projection.lat, projection.lon)
    facts = SavedCity(
        name=model.name,
        role=role,
        centre=centre,
        last_event_us=model.last_event_us,
        own_categories=catalogue.own_categories,
    )
    (folder / FACTS).write_text(facts.model_dump_json(indent=1), encoding="utf-8")
    pq.write_table(catalogue.table, folder / PLACES)
    parts = {"weights": model.weights, "statistics": model.statistics, "counts": model.counts}
    save_tensors(group(parts | {"places": {"vectors": catalogue.vectors}}), folder / TENSORS)


def copy_city(source: Path, folder: Path) -> None:
    for name in CITY_FILES:
        shutil.copyfile(source / name, folder / name)


def write_model(
    folder: Path, manifest: ModelManifest, initial_weights: Weights, cities: Mapping[str, CityWriter]
) -> None:
    """Fill the empty `folder`. The manifest's cities and files are those that are written here."""
    save_tensors(initial_weights, folder / INITIAL_WEIGHTS)
    # A city's name is the user's text, so it is never part of a path.
    folders = {name: f"cities/{number:04}" for number, name in enumerate(cities)}
    last_events = []
    for name, write in cities.items():
        (folder / folders[name]).mkdir(parents=True)
        write(folder / folders[name])
        last_events.append(SavedCity.model_validate_json((folder / folders[name] / FACTS).read_bytes()).last_event_us)
    contents = {"cities": folders, "last_event_us": max(last_events), "files": folder_digests(folder)}
    manifest.model_copy(update=contents | {"format_version": FORMAT_VERSION}).write(folder)


class SavedModel:
    """Cities are read when first asked for. Every file is checked against its digest."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.manifest = folder, ModelManifest.read(folder)
        if any(Path(name).is_absolute() or ".." in Path(name).parts for name in self.manifest.files):
            raise ChamlError(f"{folder / ModelManifest.FILE} names a file outside the model's folder.")
        self.settings = merged(EARLIER_SETTINGS, self.manifest.config)
        try:
            RECOMMENDERS.require(self.settings["recommender"], self.manifest.plugins.get("recommender"))
            self.recommender = RecommenderSpec.of(self.settings).build(len(self.manifest.categories))
            self.signals = SignalConfig.model_validate(self.settings.get("signals", {}))
            self._ranking = RankingConfig.model_validate(self.settings["ranking"])
        except (KeyError, ValidationError) as error:
            cause = describe_invalid(error) if isinstance(error, ValidationError) else f"{error} is missing."
            raise ChamlError(f"The settings in {folder / ModelManifest.FILE} cannot be used: {cause}") from None
        self._cities: dict[str, CityModel] = {}
        self._facts: dict[str, SavedCity] = {}

    def load_all(self) -> None:
        """Read everything now, so that the folder may be replaced or deleted while the model serves."""
        _ = self.initial_weights, self.known_places, [self.city(name) for name in self.manifest.cities]

    @cached_property
    def initial_weights(self) -> Weights:
        """The weights from which a city is adapted."""
        return load(self._read(INITIAL_WEIGHTS))

    @cached_property
    def known_places(self) -> pa.Table:
        tables = {name: self.places(name).select([*PLACE_COLUMNS, "closed"]) for name in self.manifest.cities}
        return pa.concat_tables(
            table.append_column("city", pa.repeat(name, len(table))) for name, table in tables.items()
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
        facts, parts = self.facts(name), ungroup(load(self._read(f"{self.manifest.cities[name]}/{TENSORS}")))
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
        )

    def facts(self, city: str) -> SavedCity:
        if city not in self._facts:
            self._facts[city] = SavedCity.model_validate_json(self._read(f"{self.manifest.cities[city]}/{FACTS}"))
        return self._facts[city]

    def role_of(self, city: str) -> Role:
        """A city that is added later is a target."""
        return self.facts(city).role if city in self.manifest.cities else "target"

    def places(self, city: str) -> pa.Table:
        if city in self._cities:
            return self._cities[city].catalogue.table
        content = self._read(f"{self.manifest.cities[city]}/{PLACES}")
        stored = pq.ParquetFile(pa.BufferReader(content)).read()
        return with_place_signals(with_all_columns(stored), [stored])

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
            (folder / file).write_bytes(self._read(f"{self.manifest.cities[name]}/{file}"))

    def _read(self, name: str) -> bytes:
        return read_verified(self.folder / name, self.manifest.files.get(name))
