"""A saved model in MLflow's pyfunc format, with the code and the requirements that it needs to stand alone."""

import tempfile
import warnings
from pathlib import Path

import pyarrow as pa
from mlflow.models import ModelSignature
from mlflow.types import ColSpec, ParamSchema, ParamSpec, Schema

from chaml.tasks.carried_code import carry_code
from chaml_core.runtime.environment import default_variables
from chaml_core.serving.details import DETAILS
from chaml_core.serving.recommending import LISTS
from chaml_core.serving.saved_model import SavedModel

MLFLOW_TYPES = {pa.string(): "string", pa.int64(): "long", pa.float64(): "double"}


def signature() -> ModelSignature:
    """With any input schema, MLflow would drop unknown columns, and a misspelt control would go unnoticed."""
    from chaml.tasks.pyfunc_model import NO_CONTROLS  # mlflow.pyfunc is slow to import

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
