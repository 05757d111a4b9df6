"""A saved model in MLflow's pyfunc format."""

import tempfile
import warnings
from importlib.metadata import version
from pathlib import Path

from mlflow.models import ModelSignature
from mlflow.types import ColSpec, ParamSchema, ParamSpec, Schema
from mlflow.types.schema import Array, Object, Property

from chaml_core.serving.saved_model import SavedModel


def signature() -> ModelSignature:
    text = [Property("poi_id", "string"), Property("timestamp", "string"), Property("category", "string", False)]
    visit = Object(text + [Property(name, "double", False) for name in ("lat", "lon", "user_lat", "user_lon")])
    inputs = [ColSpec("string", "request_id"), ColSpec("string", "timestamp"), ColSpec("string", "city", False)]
    inputs += [
        ColSpec(Array(visit), "history"),
        *(ColSpec("double", n, False) for n in ("user_lat", "user_lon")),
    ]
    outputs = {"request_id": "string", "rank": "long", "poi_id": "string", "score": "double", "source": "string"}
    return ModelSignature(
        Schema([*inputs]),
        Schema([ColSpec(kind, name) for name, kind in outputs.items()]),
        ParamSchema([ParamSpec("k", "long", 10)]),
    )


def save_pyfunc(model: SavedModel, folder: Path) -> None:
    import mlflow.pyfunc

    with tempfile.TemporaryDirectory(prefix="chaml-") as scratch, warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*An input example was not provided")  # one would store a user's history
        model.export(Path(scratch, "model"))
        mlflow.pyfunc.save_model(
            folder,
            python_model=str(Path(__file__).with_name("pyfunc_model.py")),
            artifacts={"model": str(Path(scratch, "model"))},
            signature=signature(),
            # chaml itself is not on PyPI, and its name there could be a stranger's. Serve where it is installed.
            pip_requirements=[f"mlflow=={version('mlflow')}"],
        )
