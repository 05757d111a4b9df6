"""The Python API. What `chaml_core.api` names in `__all__` is public; every other module is internal."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd
from pydantic import ValidationError

from chaml_core.ingest.config import ReadConfig
from chaml_core.ingest.sources import Source
from chaml_core.pipeline.adapting import adapt_model
from chaml_core.pipeline.config import describe_invalid
from chaml_core.pipeline.later_events import evaluate_model
from chaml_core.runtime.errors import ChamlError
from chaml_core.serving.recommending import recommend
from chaml_core.serving.saved_model import SavedModel

__all__ = ["ChamlError", "Model", "load_model"]

_log = logging.getLogger("chaml")


class Model:
    """A saved model. Events and requests are DataFrames or paths; `reading` takes the settings of that section.

    What was assumed or dropped goes to the logger `chaml` as warnings.
    """

    def __init__(self, folder: str | Path) -> None:
        self._saved = SavedModel(Path(folder).expanduser().absolute())
        self._saved.load_all()

    @property
    def cities(self) -> list[str]:
        return list(self._saved.manifest.cities)

    def recommend(
        self, history: Source | Sequence[Source], requests: Source, k: int = 10, **reading: Any
    ) -> pd.DataFrame:
        """Return `request_id`, `rank`, `poi_id`, `score` and `source`, with up to `k` rows for each request."""
        lists = recommend(self._saved, _listed(history), requests, k, _reading(reading))
        _tell(lists.notes)
        return lists.table.to_pandas(use_threads=False)

    def evaluate(self, events: Source | Sequence[Source], **reading: Any) -> dict[str, float]:
        """Score the events that are later than the model's. The keys are MLflow's, such as `test/full/ndcg_at_10`."""
        summary, notes = evaluate_model(self._saved, _listed(events), _reading(reading))
        _tell(notes)
        return summary.flat()

    def adapt(self, events: Source | Sequence[Source], export: str | Path, **reading: Any) -> "Model":
        """Save this model with the cities of `events` added to the folder `export`, and return it."""
        _tell(adapt_model(self._saved, _listed(events), Path(export).expanduser(), _reading(reading)))
        return Model(export)


def load_model(folder: str | Path) -> Model:
    """Load a folder written by `chaml train --export` or `chaml adapt`."""
    return Model(folder)


def _listed(sources: Source | Sequence[Source]) -> Sequence[Source]:
    return sources if isinstance(sources, list | tuple) else [sources]


def _reading(values: dict[str, Any]) -> ReadConfig:
    try:
        return ReadConfig(**{name: str(value) if isinstance(value, Path) else value for name, value in values.items()})
    except ValidationError as error:
        raise ChamlError(describe_invalid(error)) from None


def _tell(notes: list[str]) -> None:
    for note in notes:
        _log.warning("%s", note)
