"""Model versions in MLflow's registry, and the alias `champion`."""

import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock
from mlflow import MlflowClient
from mlflow.artifacts import download_artifacts
from mlflow.entities.model_registry import ModelVersion
from mlflow.exceptions import MlflowException

from chaml.tasks.home import Home
from chaml.tasks.logged_model import save_pyfunc
from chaml.tasks.tracking import TrackedRun, open_client
from chaml_core.runtime.errors import ChamlError
from chaml_core.serving.saved_model import ModelManifest, SavedModel

CHAMPION = "champion"
REPLACED_TAG = "chaml.replaced"  # the version that was champion before this one


def register(run: TrackedRun, home: Home, model: Path, name: str) -> ModelVersion:
    """Log the saved model as a pyfunc and make it a version of `name`, unless this run already has one."""
    client = run.client
    with FileLock(home.lock("registry")):
        if not _exists(client, name):
            client.create_registered_model(name, description="Next-place recommender, trained by chaml.")
    if earlier := client.search_model_versions(f"name = '{name}' AND run_id = '{run.id}'"):
        return earlier[0]
    with tempfile.TemporaryDirectory(prefix="chaml-") as scratch:
        save_pyfunc(SavedModel(model), Path(scratch, "pyfunc"))
        run.folder("model", Path(scratch, "pyfunc"))
    return client.create_model_version(name, f"{run.run.info.artifact_uri}/model", run.id)


def _exists(client: MlflowClient, name: str) -> bool:
    return bool(client.search_registered_models(f"name = '{name}'"))


def champion_of(client: MlflowClient, name: str) -> ModelVersion | None:
    number = client.get_registered_model(name).aliases.get(CHAMPION) if _exists(client, name) else None
    return None if number is None else client.get_model_version(name, number)


def promote(client: MlflowClient, challenger: ModelVersion, champion: ModelVersion | None) -> None:
    if champion:
        client.set_model_version_tag(challenger.name, challenger.version, REPLACED_TAG, champion.version)
    client.set_registered_model_alias(challenger.name, CHAMPION, challenger.version)


def roll_back(home: Home, name: str) -> tuple[str, str]:
    """Give the alias back to the version that the champion replaced. Returns both version numbers."""
    client = open_client(home)
    with FileLock(home.lock("registry")):
        champion = champion_of(client, name)
        if champion is None:
            raise ChamlError(f"The model {name!r} has no champion in this registry. Check --home and the name.")
        if REPLACED_TAG not in champion.tags:
            raise ChamlError(
                f"Version {champion.version} is the first champion of {name!r}: there is none to go back to."
            )
        previous = champion.tags[REPLACED_TAG]
        try:
            client.set_registered_model_alias(name, CHAMPION, previous)
        except MlflowException as error:
            raise ChamlError(
                f"Version {previous}, the previous champion, cannot be restored: {error.message}"
            ) from None
        client.set_model_version_tag(name, champion.version, "gate", "rolled back")
    return str(champion.version), previous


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
        raise ChamlError(f"{uri} cannot be loaded: {error}") from None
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
    found = version_at(client, uri)
    with tempfile.TemporaryDirectory(prefix="chaml-") as scratch:
        try:
            source = client.get_model_version_download_uri(found.name, found.version)
            folder = Path(download_artifacts(source, dst_path=scratch, tracking_uri=client.tracking_uri))
        except (MlflowException, OSError) as error:
            raise ChamlError(f"{uri} cannot be loaded: {error}") from None
        yield SavedModel(next((path.parent for path in folder.rglob(ModelManifest.FILE)), folder))
