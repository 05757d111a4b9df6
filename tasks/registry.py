"""Model versions in MLflow's registry, and the alias `champion`."""

import re
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock
from mlflow import MlflowClient
from mlflow.artifacts import download_artifacts
from mlflow.entities.model_registry import ModelVersion
from mlflow.exceptions import MlflowException
from mlflow.utils.file_utils import local_file_uri_to_path

from chaml.tasks.home import Home
from chaml.tasks.logged_model import save_pyfunc
from chaml.tasks.model_folders import ROLLED_BACK_WEIGHTS_TAG, WEIGHTS_TAG, link_tree, new_model_folder
from chaml.tasks.tracking import KIND_TAG, TrackedRun, experiment_id, local_artifacts, open_client
from chaml_core.runtime.errors import ChamlError
from chaml_core.serving.saved_model import INITIAL_WEIGHTS, ModelManifest, SavedModel
from chaml_core.storage.files import file_digest

CHAMPION = "champion"
REPLACED_TAG = "chaml.replaced"  # the version that was champion before this one
CHAMPION_AT_TAG = "chaml.champion_at"  # when it was last known to be champion, in microseconds since 1970
LOGGED_MODEL_TAG = "chaml.logged_model"  # holds the version's files on a server
MODELS_EXPERIMENT = "chaml-registered-models"


def register(run: TrackedRun, home: Home, model: Path, name: str) -> ModelVersion:
    """Log the saved model as a pyfunc and make it a version of `name`, unless this run has one that loads.

    The version's files are kept apart from the run's, which `mlflow gc` deletes whatever is registered.
    """
    client = run.client
    with FileLock(home.lock("models")):
        if not _exists(client, name):
            client.create_registered_model(name, description="Next-place recommender, trained by chaml.")
    for earlier in client.search_model_versions(f"name = '{name}' AND run_id = '{run.id}'"):
        if is_loadable(client, earlier):
            return earlier
    saved = SavedModel(model)
    tags = {WEIGHTS_TAG: saved.manifest.files[INITIAL_WEIGHTS], KIND_TAG: run.tags().get(KIND_TAG, "train")}
    create = _create_in_home if home.uses_own_store else _create_on_server
    return create(run, home, saved, name, tags)


def _create_in_home(run: TrackedRun, home: Home, model: SavedModel, name: str, tags: dict[str, str]) -> ModelVersion:
    with new_model_folder(home) as folder:
        save_pyfunc(model, folder)
        if artifacts := local_artifacts(run.run):
            link_tree(folder, artifacts / "model")
        else:
            run.folder("model", folder)
        return run.client.create_model_version(name, folder.as_uri(), run.id, tags)


def _create_on_server(run: TrackedRun, home: Home, model: SavedModel, name: str, tags: dict[str, str]) -> ModelVersion:
    """A server registers only the files of a run or of a logged model. The latter outlive the run."""
    client = run.client
    with tempfile.TemporaryDirectory(prefix="chaml-") as scratch:
        folder = Path(scratch, "pyfunc")
        save_pyfunc(model, folder)
        run.folder("model", folder)
        logged = client.create_logged_model(experiment_id(client, home, MODELS_EXPERIMENT), "model", run.id)
        client.log_model_artifacts(logged.model_id, str(folder))
    client.finalize_logged_model(logged.model_id, "READY")
    tags = tags | {LOGGED_MODEL_TAG: logged.model_id}
    return client.create_model_version(name, logged.artifact_location, run.id, tags, model_id=logged.model_id)


def _exists(client: MlflowClient, name: str) -> bool:
    return bool(client.search_registered_models(f"name = '{name}'"))


def versions_of(client: MlflowClient, name: str) -> list[ModelVersion]:
    """Newest first."""
    page = client.search_model_versions(f"name = '{name}'")
    versions = list(page)
    while page.token:
        page = client.search_model_versions(f"name = '{name}'", page_token=page.token)
        versions += page
    return sorted(versions, key=lambda version: -int(version.version))


def champion_of(client: MlflowClient, name: str) -> ModelVersion | None:
    number = client.get_registered_model(name).aliases.get(CHAMPION) if _exists(client, name) else None
    return None if number is None else client.get_model_version(name, number)


def promote(client: MlflowClient, challenger: ModelVersion, champion: ModelVersion | None) -> None:
    """The caller holds the home's lock `registry`."""
    name, now = challenger.name, time.time_ns() // 1000
    if champion:  # which may have got the alias in MLflow's UI
        client.set_model_version_tag(name, champion.version, CHAMPION_AT_TAG, now - 1)
        client.set_model_version_tag(name, challenger.version, REPLACED_TAG, champion.version)
    client.set_registered_model_alias(name, CHAMPION, challenger.version)
    client.set_model_version_tag(name, challenger.version, CHAMPION_AT_TAG, now)


def weights_were_rolled_back(client: MlflowClient, name: str, digest: str) -> bool:
    """Whether a rollback gave up these starting weights, and nobody has brought them back. It outlives versions."""
    if not _exists(client, name) or ROLLED_BACK_WEIGHTS_TAG + digest not in client.get_registered_model(name).tags:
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
    with _downloaded(client, version_at(client, uri), uri) as model:
        yield model


@contextmanager
def _downloaded(client: MlflowClient, version: ModelVersion, uri: str) -> Iterator[SavedModel]:
    with tempfile.TemporaryDirectory(prefix="chaml-") as scratch:
        try:
            source = client.get_model_version_download_uri(version.name, version.version)
            if source.startswith("file:"):  # MLflow would copy the carried code too, which takes far longer
                link_tree(_model_within(Path(local_file_uri_to_path(source))), Path(scratch, "model"))
            else:
                download_artifacts(source, dst_path=scratch, tracking_uri=client.tracking_uri)
        except (MlflowException, OSError) as error:
            raise ChamlError(f"{uri} cannot be loaded: {error}") from None
        yield SavedModel(_model_within(Path(scratch)))


def _model_within(folder: Path) -> Path:
    """The shallowest, since the carried code of a plug-in may hold a file named as a manifest is."""
    found = (path.parent for path in folder.rglob(ModelManifest.FILE))
    return min(found, key=lambda path: len(path.parts), default=folder)


def require_loadable(client: MlflowClient, version: ModelVersion) -> None:
    uri = f"models:/{version.name}/{version.version}"
    with _downloaded(client, version, uri) as model:
        for name, digest in model.manifest.files.items():
            if not (model.folder / name).is_file() or file_digest(model.folder / name) != digest:
                raise ChamlError(f"{uri} cannot be loaded: its file {name} is missing or damaged.")


def is_loadable(client: MlflowClient, version: ModelVersion) -> bool:
    try:
        require_loadable(client, version)
    except ChamlError:
        return False
    return True
