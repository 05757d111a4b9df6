"""Model versions in MLflow's registry, and the alias `champion`."""

import json
import re
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from enum import StrEnum
from functools import partial
from pathlib import Path

from mlflow import MlflowClient
from mlflow.artifacts import download_artifacts, list_artifacts
from mlflow.entities.model_registry import ModelVersion, RegisteredModel
from mlflow.exceptions import MlflowException
from mlflow.utils.file_utils import local_file_uri_to_path

from chaml.tasks.home.folder import Home
from chaml.tasks.models.folders import ROLLED_BACK_WEIGHTS_TAG, WEIGHTS_TAG, link_tree
from chaml.tasks.tracking.runs import (
    all_pages,
    mlflow_errors,
    open_client,
)
from chaml_core.runtime.errors import ChamlError
from chaml_core.serving.model_format import ModelManifest
from chaml_core.serving.saved_model import SavedModel
from chaml_core.storage.digests import digest_of
from chaml_core.storage.files import file_digest
from chaml_core.storage.urls import without_secrets

CHAMPION = "champion"
CHAMPION_AT_TAG = "chaml.champion_at"  # when it was last known to be champion, in microseconds since 1970
LOGGED_MODEL_TAG = "chaml.logged_model"  # holds the version's files on a server
OUTCOME_TAG = "gate"
DROPPED_CITY_TAG = "chaml.dropped_city."  # of the registered model, followed by a digest of the city's name
WOULD_DROP_TAG = "chaml.would_drop"  # of a held version: the cities that are dropped if it is promoted by hand


class Outcome(StrEnum):
    """The values of a version's tag `gate`."""

    NOT_JUDGED = "not judged"
    PROMOTED = "promoted"
    NOT_PROMOTED = "not promoted"
    HELD = "held"  # for its data, and so judged again when they are no longer at fault
    PROMOTED_BY_HAND = "promoted by hand"
    ROLLED_BACK = "rolled back"


class DamagedVersionError(ChamlError):
    """The registry answers, but the version's files are missing or damaged."""


def registered_model(client: MlflowClient, name: str) -> RegisteredModel | None:
    try:
        return client.get_registered_model(name)
    except MlflowException as error:
        if error.error_code != "RESOURCE_DOES_NOT_EXIST":
            raise
        return None


def _model_tags(client: MlflowClient, name: str) -> dict[str, str]:
    model = registered_model(client, name)
    return model.tags if model else {}


@mlflow_errors()
def dropped_cities(client: MlflowClient, name: str) -> dict[str, tuple[float, float]]:
    """Return each dropped city's centre. They are kept with the registered model, so that they outlast a rollback."""
    rows = [json.loads(value) for key, value in _model_tags(client, name).items() if key.startswith(DROPPED_CITY_TAG)]
    return {city: (lat, lon) for city, lat, lon in rows}


@mlflow_errors()
def set_dropped_cities(client: MlflowClient, name: str, dropped: Mapping[str, tuple[float, float]]) -> None:
    for city in dropped.keys() ^ dropped_cities(client, name).keys():
        tag = DROPPED_CITY_TAG + digest_of(city)[:16]
        if city in dropped:
            client.set_registered_model_tag(name, tag, json.dumps([city, *dropped[city]], ensure_ascii=False))
        else:
            client.delete_registered_model_tag(name, tag)


def versions_of(client: MlflowClient, name: str) -> list[ModelVersion]:
    """Newest first."""
    versions = all_pages(partial(client.search_model_versions, f"name = '{name}'"))
    return sorted(versions, key=lambda version: -int(version.version))


def champion_of(client: MlflowClient, name: str) -> ModelVersion | None:
    model = registered_model(client, name)
    number = model.aliases.get(CHAMPION) if model else None
    return None if number is None else client.get_model_version(name, number)


def promote(client: MlflowClient, challenger: ModelVersion, champion: ModelVersion | None) -> None:
    """The caller holds the home's lock `registry`."""
    name, now = challenger.name, time.time_ns() // 1000
    if champion:  # which may have got the alias in MLflow's UI
        client.set_model_version_tag(name, champion.version, CHAMPION_AT_TAG, now - 1)
    client.set_registered_model_alias(name, CHAMPION, challenger.version)
    client.set_model_version_tag(name, challenger.version, CHAMPION_AT_TAG, now)


def weights_were_rolled_back(client: MlflowClient, name: str, digest: str) -> bool:
    """Whether a rollback gave up these starting weights, and nobody has brought them back. It outlives versions."""
    if ROLLED_BACK_WEIGHTS_TAG + digest not in _model_tags(client, name):
        return False
    champion = champion_of(client, name)
    return champion is None or champion.tags.get(WEIGHTS_TAG) != digest


def version_at(client: MlflowClient, uri: str) -> ModelVersion:
    """Resolved here, because MLflow's own download looks in the process's global registry and not the client's."""
    match = re.fullmatch(r"models:/(\w[\w.-]*)(?:@([\w-]+)|/(\d+))", uri)
    if match is None:
        raise ChamlError(f"Give a registered model as models:/NAME@ALIAS or models:/NAME/VERSION, not {uri!r}.")
    name, alias, number = match.groups()
    try:
        if alias != CHAMPION:
            return client.get_model_version_by_alias(name, alias) if alias else client.get_model_version(name, number)
        champion = champion_of(client, name)
    except (MlflowException, OSError) as error:
        raise ChamlError(f"{uri} cannot be loaded: {without_secrets(str(error))}") from None
    if champion is None:
        raise ChamlError(
            f"No version of {name!r} has passed the gate in this registry. "
            f"Check --home, or name a version: models:/{name}/1."
        )
    return champion


@contextmanager
def fetched(home: Home, uri: str) -> Iterator[SavedModel]:
    """The saved model inside a registered version, in a temporary folder."""
    client = open_client(home)
    with downloaded(client, version_at(client, uri)) as model:
        yield model


@contextmanager
def downloaded(client: MlflowClient, version: ModelVersion) -> Iterator[SavedModel]:
    """Yield the version's model, with every file checked. A server that fails raises no `DamagedVersionError`."""
    with tempfile.TemporaryDirectory(prefix="chaml-") as scratch:
        with mlflow_errors():
            source = client.get_model_version_download_uri(version.name, version.version)
            if source.startswith("file:"):  # MLflow would copy the carried code too, which takes far longer
                if (folder := _model_within(Path(local_file_uri_to_path(source)))).exists():
                    link_tree(folder, Path(scratch, "model"))
            elif list_artifacts(source, tracking_uri=client.tracking_uri):
                download_artifacts(source, dst_path=scratch, tracking_uri=client.tracking_uri)
        folder = _model_within(Path(scratch))
        if damaged := _damaged_file(folder):
            uri = f"models:/{version.name}/{version.version}"
            raise DamagedVersionError(f"{uri} cannot be loaded: its file {damaged} is missing or damaged.")
        yield SavedModel(folder)


def _damaged_file(model: Path) -> str | None:
    try:
        digests = json.loads((model / ModelManifest.FILE).read_bytes())["files"]
    except (FileNotFoundError, ValueError, KeyError):
        return ModelManifest.FILE
    for name, digest in digests.items():
        if not (model / name).is_file() or file_digest(model / name) != digest:
            return name
    return None


def _model_within(folder: Path) -> Path:
    """The shallowest, since the carried code of a plug-in may hold a file named as a manifest is."""
    found = (path.parent for path in folder.rglob(ModelManifest.FILE))
    return min(found, key=lambda path: len(path.parts), default=folder)


def is_loadable(client: MlflowClient, version: ModelVersion) -> bool:
    try:
        with downloaded(client, version):
            return True
    except DamagedVersionError:
        return False
