"""The saved model: a folder of JSON, safetensors and Parquet that loads alone. docs/reference.md describes it."""

import hashlib
import json
import shutil
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import BaseModel
from safetensors.torch import load

from chaml_core.data.catalogue import Catalogue
from chaml_core.data.config import Role
from chaml_core.data.geography import Projection
from chaml_core.ingest.config import ReadConfig
from chaml_core.models.base import Weights
from chaml_core.models.registry import make_recommender
from chaml_core.pipeline.config import DaskConfig, TrainConfig
from chaml_core.ranking.city_model import CityModel
from chaml_core.runtime.errors import ChamlError
from chaml_core.runtime.settings import suggestion
from chaml_core.storage.files import atomic_folder, folder_digests
from chaml_core.storage.tensor_files import group, save_tensors, ungroup

FORMAT_VERSION = 2  # 2 added settings and recommenders. A format-1 model reads as it is, with their defaults
MANIFEST = "model.json"
STARTING_WEIGHTS = "weights.safetensors"
CITY_FILES = FACTS, PLACES, TENSORS = "city.json", "places.parquet", "tensors.safetensors"


class SavedCity(BaseModel):
    name: str
    role: Role
    centre: tuple[float, float]  # latitude and longitude of the projection
    last_event_us: int


class Manifest(BaseModel):
    format: str = "chaml"
    format_version: int = FORMAT_VERSION
    config: TrainConfig
    categories: list[str]
    cities: dict[str, str]  # name -> folder
    last_event_us: int
    files: dict[str, str]  # path -> SHA-256


def write_city(model: CityModel, role: Role, folder: Path) -> None:
    catalogue, projection = model.catalogue, model.catalogue.projection
    centre = (projection.lat, projection.lon)
    facts = SavedCity(name=model.name, role=role, centre=centre, last_event_us=model.last_event_us)
    (folder / FACTS).write_text(facts.model_dump_json(indent=1), encoding="utf-8")
    pq.write_table(catalogue.table, folder / PLACES)
    parts = {"weights": model.weights, "statistics": model.statistics, "counts": model.counts}
    save_tensors(group(parts | {"places": {"vectors": catalogue.vectors}}), folder / TENSORS)


def write_model(
    folder: Path, config: TrainConfig, categories: Sequence[str], start: Weights, cities: Iterable[Path]
) -> None:
    """Fill the empty `folder`, copying `cities` from the folders that `write_city` filled."""
    save_tensors(start, folder / STARTING_WEIGHTS)
    folders, last_events = {}, []
    for number, source in enumerate(cities):
        facts = SavedCity.model_validate_json((source / FACTS).read_bytes())
        # A city's name is the user's text, so it is never part of a path.
        folders[facts.name] = f"cities/{number:04}"
        last_events.append(facts.last_event_us)
        (folder / folders[facts.name]).mkdir(parents=True)
        for name in CITY_FILES:
            shutil.copyfile(source / name, folder / folders[facts.name] / name)
    manifest = Manifest(
        config=config.model_copy(update={"reading": ReadConfig(), "dask": DaskConfig()}),
        categories=list(categories),
        cities=folders,
        last_event_us=max(last_events),
        files=folder_digests(folder),
    )
    (folder / MANIFEST).write_text(manifest.model_dump_json(indent=1), encoding="utf-8")


def check_export(target: Path) -> None:
    """An export replaces its folder whole, so the folder must hold nothing but an earlier model."""
    if not target.exists():
        return
    if not target.is_dir():
        raise ChamlError(f"{target} is a file. A model is exported to a folder.")
    names = {path.name for path in target.iterdir()} - {".DS_Store"}
    foreign = names - {MANIFEST, STARTING_WEIGHTS, "cities"} if MANIFEST in names else names
    if foreign:
        raise ChamlError(
            f"{target} holds {min(foreign)!r}, which is no part of a saved model and would be lost. "
            "Export to a new or empty folder."
        )


def export_model(source: Path, target: Path) -> None:
    check_export(target)
    with atomic_folder(target) as draft:
        SavedModel(source).copy_to(draft)


class SavedModel:
    """Cities are read when first asked for. Every file is checked against its digest."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.manifest = folder, _read_manifest(folder)
        self.config = self.manifest.config
        self.recommender = make_recommender(self.config, len(self.manifest.categories))
        self._cities: dict[str, CityModel] = {}

    def load_all(self) -> None:
        """Read everything now, so that the folder may be replaced or deleted while the model serves."""
        _ = self.start, self.known_places, [self.city(name) for name in self.manifest.cities]

    @cached_property
    def start(self) -> Weights:
        """The weights from which a city is adapted."""
        return load(self._read(STARTING_WEIGHTS))

    @cached_property
    def known_places(self) -> pa.Table:
        tables = {name: self._places(name) for name in self.manifest.cities}
        return pa.concat_tables(
            table.append_column("city", pa.repeat(name, len(table))) for name, table in tables.items()
        )

    def knows_any(self, place_ids: pa.Array) -> bool:
        return any((self.city(name).catalogue.find(place_ids) >= 0).any() for name in self.manifest.cities)

    def city(self, name: str) -> CityModel:
        if name not in self.manifest.cities:
            raise ChamlError(
                f"The model has no city {name!r}. {suggestion(name, self.manifest.cities)} `chaml adapt` adds a city."
            )
        if name not in self._cities:
            folder = self.manifest.cities[name]
            facts = SavedCity.model_validate_json(self._read(f"{folder}/{FACTS}"))
            parts = ungroup(load(self._read(f"{folder}/{TENSORS}")))
            projection, categories = Projection(*facts.centre), self.manifest.categories
            self._cities[name] = CityModel(
                name=name,
                recommender=self.recommender,
                weights=parts["weights"],
                catalogue=Catalogue(self._places(name), parts["places"]["vectors"], projection, categories),
                statistics=parts["statistics"],
                counts=parts["counts"],
                last_event_us=facts.last_event_us,
                shortlist=self.config.ranking.shortlist,
            )
        return self._cities[name]

    def copy_to(self, target: Path) -> None:
        for name in self.manifest.files:
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            (target / name).write_bytes(self._read(name))
        (target / MANIFEST).write_text(self.manifest.model_dump_json(indent=1), encoding="utf-8")

    def _places(self, city: str) -> pa.Table:
        return pq.ParquetFile(pa.BufferReader(self._read(f"{self.manifest.cities[city]}/{PLACES}"))).read()

    def _read(self, name: str) -> bytes:
        path = self.folder / name
        content = path.read_bytes() if path.is_file() else b""
        if hashlib.sha256(content).hexdigest() != self.manifest.files.get(name):
            raise ChamlError(f"{path} is missing, damaged or from another model. Export or copy the model again.")
        return content


def _read_manifest(folder: Path) -> Manifest:
    path = folder / MANIFEST
    if not path.is_file():
        raise ChamlError(
            f"{folder} is not a saved model: " + (f"it has no {MANIFEST}." if folder.exists() else "no such folder.")
        )
    try:
        values = json.loads(path.read_bytes())
        if values["format_version"] > FORMAT_VERSION:
            raise ChamlError(
                f"{folder} has format version {values['format_version']}, "
                f"and this chaml reads up to {FORMAT_VERSION}. Upgrade chaml."
            )
        manifest = Manifest.model_validate(values)
    except (ValueError, KeyError, TypeError):
        raise ChamlError(f"{path} is damaged, or is not a chaml model's. Export or copy the model again.") from None
    if any(Path(name).is_absolute() or ".." in Path(name).parts for name in manifest.files):
        raise ChamlError(f"{path} names a file outside the model's folder.")
    return manifest
