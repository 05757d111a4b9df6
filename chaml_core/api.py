"""The Python API: train, load, recommend, evaluate and adapt. It starts no server and no process.

What only training needs is imported when it is called for, so that serving starts sooner, and so that a plug-in may
import this module.
"""

import logging
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd
from pydantic import ValidationError

from chaml_core.ingest.config import FrameReadConfig, ReadConfig
from chaml_core.ingest.controls import controls_of
from chaml_core.ingest.sources import Source
from chaml_core.pipeline.recommending import read_tables
from chaml_core.ranking.controls import CONTROLS
from chaml_core.runtime.config_layers import describe_invalid, merged, nested
from chaml_core.runtime.cores import worker_count
from chaml_core.runtime.environment import torch_variables_removed
from chaml_core.runtime.errors import ChamlError
from chaml_core.runtime.settings import suggestion
from chaml_core.serving.recommending import check_length, rank_batch, recommend_records
from chaml_core.serving.saved_model import ModelManifest, SavedModel
from chaml_core.serving.schema import read_params
from chaml_core.storage.urls import absolute_location, location

__all__ = ["ChamlError", "Model", "load_model", "simulated_events", "train"]

_log = logging.getLogger("chaml")


class Model:
    """A trained model, in memory. Tables are DataFrames or paths; `reading` takes the settings of that section.

    What was assumed or dropped goes to the logger `chaml` as warnings.
    """

    def __init__(self, folder: str | Path) -> None:
        with ModelManifest.fetched(absolute_location(folder)) as local:
            self._saved = SavedModel(local)
            self._saved.load_all()

    @property
    def cities(self) -> list[str]:
        return list(self._saved.manifest.cities)

    @property
    def metrics(self) -> dict[str, float]:
        """The test figures of its training, such as `test/full/ndcg_at_10`. Empty if it has been adapted since."""
        return dict(self._saved.manifest.metrics)

    def save(self, folder: str | Path) -> None:
        """The folder is replaced whole. It must be new, empty, or an earlier model's."""
        self._saved.export(location(folder))

    def recommend(
        self,
        history: Source | Sequence[Source],
        requests: Source,
        k: int = 10,
        *,
        details: bool = False,
        **options: Any,
    ) -> pd.DataFrame:
        """Return `request_id`, `rank`, `poi_id`, `score` and `source`, with up to `k` rows for each request.

        `details` adds `name`, `category`, `lat`, `lon`, `distance_km`, `reason` and `probability`. `options` are
        reading settings, and controls for all requests: `candidates`, `exclude`, `only_categories`, `within_km` and
        `new_only`.
        """
        known = [*CONTROLS, "details", *ReadConfig.model_fields]
        for name in options.keys() - known:
            raise ChamlError(f"There is no option {name!r}. {suggestion(name, known)}")
        controls = controls_of({name: options.pop(name) for name in CONTROLS if name in options})
        check_length(k)
        batch = read_tables(self._saved, _listed(history), requests, _read_config(options), controls)
        lists = rank_batch(batch, k, details)
        _warn(lists.notes)
        return lists.table.to_pandas(use_threads=False)

    def recommend_records(self, records: list[dict[str, Any]], **params: Any) -> pd.DataFrame:
        """Like `recommend`, for requests and `params` in the HTTP server's form, each with its own `history`."""
        given = read_params(params)
        lists = recommend_records(self._saved, records, given.k, given.controls, given.details)
        _warn(lists.notes)
        return lists.table.to_pandas(use_threads=False)

    def evaluate(self, events: Source | Sequence[Source], **reading: Any) -> dict[str, float]:
        """Score the events that are later than the model's. The keys are MLflow's, such as `test/full/ndcg_at_10`."""
        from chaml_core.pipeline.later_events import evaluate_model

        evaluation = evaluate_model(self._saved, _listed(events), _read_config(reading))
        _warn(evaluation.notes)
        return evaluation.summary.flat()

    def adapt(
        self,
        events: Source | Sequence[Source] | None = None,
        export: str | Path | None = None,
        *,
        force: bool = False,
        **reading: Any,
    ) -> "Model":
        """Return this model with the cities of `events`, or with a place table `places`, or both.

        It is also saved to the folder `export`, if that is given. `force` goes on despite serious findings.
        """
        from chaml_core.pipeline.adapting import adapt_model

        with torch_variables_removed(), tempfile.TemporaryDirectory(prefix="chaml-") as scratch:
            folder = location(export) if export else Path(scratch, "model")
            sources = [] if events is None else _listed(events)
            _warn(adapt_model(self._saved, sources, folder, _read_config(reading), force=force))
            return Model(str(folder))


def load_model(folder: str | Path) -> Model:
    """Load a folder written by `Model.save`, `chaml train --export` or `chaml adapt`."""
    return Model(folder)


def train(events: Source | Sequence[Source] | None = None, **settings: Any) -> Model:
    """Train as `chaml train` does, with no home folder, registry or gate. With `places`, no events are needed.

    `settings` are those of a config file, such as `steps=200` or `curriculum={"pacing": "linear"}`. As with the
    command's flags, `base`, `valid`, `target` and the reading settings, such as `places`, may be given by themselves.
    """
    from chaml_core.pipeline.config import make_config
    from chaml_core.pipeline.dataset import read_dataset
    from chaml_core.pipeline.stage import Runner
    from chaml_core.pipeline.training import Pipeline
    from chaml_core.storage.cache import Cache

    reading = {name: settings.pop(name) for name in ReadConfig.model_fields if name in settings}
    roles = {role: _listed(settings.pop(role)) for role in ("base", "valid", "target") if role in settings}
    settings = {name: str(value) if isinstance(value, Path) else value for name, value in settings.items()}
    settings = merged(nested(settings), {"roles": roles, "reading": reading})
    config = make_config(settings | {"reading": _read_config(settings["reading"])})
    with torch_variables_removed(), tempfile.TemporaryDirectory(prefix="chaml-") as scratch:
        runner = Runner(Cache(Path(scratch)), worker_count())
        dataset = read_dataset(runner, [] if events is None else _listed(events), config)
        _warn(dataset.tables.index.report.notes())
        pipeline = Pipeline(runner, dataset, config)
        for note in [*dataset.plan.notes(dataset.small_cities), *pipeline.start_notes()]:
            _log.info("%s", note)
        return Model(pipeline.saved_model.folder)


def simulated_events() -> pd.DataFrame:
    """The map searches of `chaml demo`, in nine simulated cities, to try things on."""
    from chaml_core.data.simulator import demo_cities, simulate

    return simulate(demo_cities())


def _listed(values: Any) -> Sequence[Any]:
    return values if isinstance(values, list | tuple) else [values]


def _read_config(values: dict[str, Any]) -> ReadConfig:
    values = {name: str(value) if isinstance(value, Path) else value for name, value in values.items()}
    try:
        if isinstance(values.get("places"), pd.DataFrame):
            return FrameReadConfig(frame=values.pop("places"), **values)
        return ReadConfig(**values)
    except ValidationError as error:
        raise ChamlError(describe_invalid(error)) from None


def _warn(notes: list[str]) -> None:
    for note in notes:
        _log.warning("%s", note)
