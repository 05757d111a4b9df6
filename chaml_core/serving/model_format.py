"""The files of a saved model, and how they are written. docs/reference.md describes them."""

import shutil
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

import pyarrow.parquet as pq
from pydantic import BaseModel, Field, model_validator

from chaml_core.data.config import Role
from chaml_core.data.profile import DataProfile
from chaml_core.models.base import Weights
from chaml_core.ranking.city_model import CityModel
from chaml_core.ranking.probability import Calibration
from chaml_core.storage.files import folder_digests
from chaml_core.storage.manifest import Manifest
from chaml_core.storage.tensor_files import group, save_tensors

FORMAT_VERSION = 6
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
    FILE: ClassVar[str] = "model.json"
    CONTENTS: ClassVar[set[str]] = {INITIAL_WEIGHTS, "cities"}
    DESCRIPTION: ClassVar[str] = "a saved model"

    format: str = "chaml"
    format_version: int = FORMAT_VERSION
    config: dict[str, Any]
    plugins: dict[str, str] = Field(default={})  # a setting, such as `recommender` -> its value's package
    categories: list[str]
    features: Mapping[str, Sequence[str]] = Field(default={})  # see `Recommender.feature_names`
    metrics: dict[str, float] = Field(default={})  # on the target cities' held-out requests
    calibration: Calibration = Calibration()
    cities: dict[str, str] = Field(default={})  # name -> folder
    last_event_us: int = 0
    learnt_until_us: int = 0  # the starting weights were trained only on earlier events
    training_users: str = ""  # one digest of the set of users whom the starting weights were trained on
    forgotten_at_training: int = 0  # how many users the home had forgotten by then
    forgotten_users: int = 0  # and by the time that the cities were counted
    source_digests: dict[str, str] = Field(default={})  # city -> digest of its events and listed places
    data: DataProfile = DataProfile(cities={})  # of the events that its cities were fitted on
    files: dict[str, str] = Field(default={})  # path -> SHA-256

    @model_validator(mode="before")
    @classmethod
    def _null_is_absent(cls, entries: dict[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in entries.items() if value is not None}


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
    contents = {"cities": folders, "last_event_us": max(last_events, default=0), "files": folder_digests(folder)}
    manifest.model_copy(update=contents | {"format_version": FORMAT_VERSION}).write(folder)
