"""The MLflow model, logged as this source file and so with no pickle. One input row is one request with its history."""

from typing import Any

import pandas as pd
from mlflow.exceptions import MlflowException
from mlflow.models import set_model
from mlflow.pyfunc import PythonModel, PythonModelContext

from chaml_core.api import ChamlError, load_model

HISTORY_COLUMNS = ["user_id", "city", "poi_id", "timestamp", "lat", "lon", "category", "user_lat", "user_lon"]


class Recommender(PythonModel):
    # MLflow would read type hints on `predict` as a schema, and the logged signature is the schema.
    _skip_type_hint_validation = True

    def load_context(self, context: PythonModelContext) -> None:
        self._model = load_model(context.artifacts["model"])

    def predict(self, context: Any, model_input: pd.DataFrame, params: dict[str, Any] | None = None) -> pd.DataFrame:
        # Each row stands for its own user, so no request sees another's history.
        requests = model_input.assign(user_id=[str(row) for row in range(len(model_input))])
        visits = [
            visit | {"user_id": request["user_id"], "city": request.get("city")}
            for request in requests.to_dict("records")
            for visit in request["history"]
        ]
        history = pd.DataFrame(visits, columns=HISTORY_COLUMNS)
        requests = requests.drop(columns="history")
        try:
            return self._model.recommend(history, requests, (params or {}).get("k", 10))
        except ChamlError as error:
            raise MlflowException.invalid_parameter_value(str(error)) from None


set_model(Recommender())
