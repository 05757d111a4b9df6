"""The MLflow model, logged as this source file and so with no pickle. One input row is one request with its history.

chaml may not be importable until `load_context` has run, so it is imported inside the methods. A logged version
keeps this file for ever, so it imports only the public API.
"""

import sys
from datetime import date
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from mlflow.exceptions import MlflowException
from mlflow.models import set_model
from mlflow.pyfunc import PythonModel, PythonModelContext

# MLflow gives every param a default, which cannot be None, so these values stand for "not given".
NO_CONTROLS = {"candidates": ["*"], "exclude": [], "only_categories": ["*"], "within_km": 40075.0, "new_only": False}


def _is_missing(value: Any) -> bool:
    return value is pd.NA or value is pd.NaT or (isinstance(value, float) and value != value)


def _as_json(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _as_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_as_json(item) for item in value]
    if isinstance(value, np.ndarray | np.generic):
        return _as_json((value.astype(str) if value.dtype.kind == "M" else value).tolist())
    if _is_missing(value):
        return None
    return value.isoformat() if isinstance(value, date) else value


def _records(model_input: Any) -> Any:
    """From a DataFrame, a list of requests, one request, or a dict of columns."""
    if isinstance(model_input, pd.DataFrame):
        # pandas fills in the keys that a request left out, and a missing history must not pass for an empty one.
        rows = model_input.to_dict("records")
        return [{key: _as_json(cell) for key, cell in row.items() if not _is_missing(cell)} for row in rows]
    given = _as_json(model_input)
    if not isinstance(given, dict):
        return given
    if not given or not all(isinstance(column, list) for column in given.values()):
        return [given]
    if len(set(map(len, given.values()))) > 1:
        raise MlflowException.invalid_parameter_value("The columns of the requests differ in length.")
    return [dict(zip(given, row, strict=True)) for row in zip(*given.values(), strict=True)]


class Recommender(PythonModel):
    def load_context(self, context: PythonModelContext) -> None:
        # A process has one chaml: its own if it has any, and else the one that this model carries.
        if find_spec("chaml_core") is None:
            sys.path.append(str(Path(context.artifacts["code"]).absolute()))
        from chaml_core.api import load_model

        self._model = load_model(context.artifacts["model"])

    def predict(self, context: Any, model_input: pd.DataFrame, params: dict[str, Any] | None = None) -> pd.DataFrame:
        """Lists and dicts are taken too, but MLflow would try to make an input schema of a hint that said so."""
        from chaml_core.api import ChamlError

        given = {name: value for name, value in _as_json(params or {}).items() if value != NO_CONTROLS.get(name)}
        try:
            lists = self._model.recommend_records(_records(model_input), **given)
        except ChamlError as error:
            raise MlflowException.invalid_parameter_value(str(error)) from None
        for name in lists.columns[lists.isna().any()]:  # MLflow's server would write NaN, which is not JSON
            lists[name] = lists[name].astype(object).where(lists[name].notna(), None)
        return lists


set_model(Recommender())
