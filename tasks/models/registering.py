"""Registers a saved model in MLflow's pyfunc format, with the code and requirements that it needs to stand alone."""

import tempfile
import warnings
from pathlib import Path

import pyarrow as pa
from filelock import FileLock
from mlflow.entities.model_registry import ModelVersion
from mlflow.exceptions import MlflowException
from mlflow.models import ModelSignature
from mlflow.types import ColSpec, ParamSchema, ParamSpec, Schema

from chaml.tasks.home.folder import HOME_TAG, Home
from chaml.tasks.models.carried_code import carry_code
from chaml.tasks.models.folders import WEIGHTS_TAG, link_tree, new_model_folder
from chaml.tasks.models.registry import LOGGED_MODEL_TAG, OUTCOME_TAG, Outcome, is_loadable, registered_model
from chaml.tasks.tracking.runs import (
    KIND_TAG,
    TrackedRun,
    experiment_id,
    local_artifacts,
    mlflow_errors,
    open_client,
)
from chaml_core.runtime.environment import default_variables
from chaml_core.runtime.errors import ChamlError
from chaml_core.serving.details import DETAILS
from chaml_core.serving.model_format import INITIAL_WEIGHTS
from chaml_core.serving.recommending import LISTS
from chaml_core.serving.saved_model import SavedModel

MODELS_EXPERIMENT = "chaml-registered-models"
NOT_JUDGED = "Not judged: its run is at the gate, or was stopped there. The same run, started again, judges it."
MLFLOW_TYPES = {pa.string(): "string", pa.int64(): "long", pa.float64(): "double"}


def signature() -> ModelSignature:
    """With any input schema, MLflow would drop unknown columns, and a misspelt control would go unnoticed."""
    from chaml.tasks.models.pyfunc_model import NO_CONTROLS  # mlflow.pyfunc is slow to import

    outputs = [ColSpec(MLFLOW_TYPES[kind], name, required=name in LISTS) for name, kind in (LISTS | DETAILS).items()]
    params = [ParamSpec("k", "long", 10), ParamSpec("details", "boolean", False)]
    for name, default in NO_CONTROLS.items():  # MLflow drops a param that is not declared
        kind = {list: "string", float: "double", bool: "boolean"}[type(default)]
        params.append(ParamSpec(name, kind, default, (-1,) if kind == "string" else None))
    return ModelSignature(outputs=Schema([*outputs]), params=ParamSchema(params))


def save_pyfunc(model: SavedModel, folder: Path) -> None:
    import mlflow.pyfunc

    with (
        tempfile.TemporaryDirectory(prefix="chaml-") as scratch,
        warnings.catch_warnings(),
        # MLflow would log a uv project in the working folder, which may name chaml, and restore from it.
        default_variables({"MLFLOW_UV_AUTO_DETECT": "false"}),
    ):
        warnings.filterwarnings("ignore", ".*An input example was not provided")  # one would store a user's history
        saved, code = Path(scratch, "model"), Path(scratch, "code")
        model.export(saved)
        requirements = carry_code(code, model.manifest.plugins.get("recommender"))
        mlflow.pyfunc.save_model(
            folder,
            python_model=str(Path(__file__).with_name("pyfunc_model.py")),
            # Not `code_paths`, which on loading replace the modules of an installed chaml.
            artifacts={"model": str(saved), "code": str(code)},
            signature=signature(),
            pip_requirements=requirements,
        )


@mlflow_errors()
def require_model_storage(home: Home) -> None:
    """Find out before the training, and not after it, that a server cannot keep a version's files."""
    client = open_client(home)
    if home.tracking_uri.startswith("http"):
        try:
            client.search_logged_models([experiment_id(client, home, MODELS_EXPERIMENT)], max_results=1)
        except MlflowException as error:
            if error.error_code != "ENDPOINT_NOT_FOUND":
                raise
            raise ChamlError("The MLflow server has no logged models, so it is older than 3.0. Upgrade it.") from None


def register(run: TrackedRun, home: Home, model: Path, name: str) -> ModelVersion:
    """Log the saved model as a pyfunc and make it a version of `name`, unless this run has one that loads.

    The version's files are kept apart from the run's, which `mlflow gc` deletes whatever is registered.
    """
    client = run.client
    with FileLock(home.lock("models")):
        if registered_model(client, name) is None:
            client.create_registered_model(name, description="Next-place recommender, trained by chaml.")
    for earlier in client.search_model_versions(f"name = '{name}' AND run_id = '{run.id}'"):
        if is_loadable(client, earlier):
            return earlier
    saved = SavedModel(model)
    tags = {WEIGHTS_TAG: saved.manifest.files[INITIAL_WEIGHTS], KIND_TAG: run.tags().get(KIND_TAG, "train")}
    tags |= {HOME_TAG: home.id, OUTCOME_TAG: Outcome.NOT_JUDGED.value}
    create = _create_in_home if home.uses_own_store else _create_on_server
    return create(run, home, saved, name, tags)


def _create_in_home(run: TrackedRun, home: Home, model: SavedModel, name: str, tags: dict[str, str]) -> ModelVersion:
    with new_model_folder(home) as folder:
        save_pyfunc(model, folder)
        if artifacts := local_artifacts(run.run):
            link_tree(folder, artifacts / "model")
        else:
            run.folder("model", folder)
        return run.client.create_model_version(name, folder.as_uri(), run.id, tags, description=NOT_JUDGED)


def _create_on_server(run: TrackedRun, home: Home, model: SavedModel, name: str, tags: dict[str, str]) -> ModelVersion:
    """A server registers only the files of a run or of a logged model. The latter outlive the run."""
    # With a database and no server, an experiment's files lie in the home that made it.
    is_server, client = home.tracking_uri.startswith("http"), run.client
    experiment = experiment_id(client, home, MODELS_EXPERIMENT if is_server else f"{MODELS_EXPERIMENT}-{home.id[:8]}")
    with tempfile.TemporaryDirectory(prefix="chaml-") as scratch:
        folder = Path(scratch, "pyfunc")
        save_pyfunc(model, folder)
        run.folder("model", folder)
        logged = client.create_logged_model(experiment, "model", run.id, {HOME_TAG: home.id})
        client.log_model_artifacts(logged.model_id, str(folder))
    client.finalize_logged_model(logged.model_id, "READY")
    tags = tags | {LOGGED_MODEL_TAG: logged.model_id}
    return client.create_model_version(
        name, logged.artifact_location, run.id, tags, description=NOT_JUDGED, model_id=logged.model_id
    )
