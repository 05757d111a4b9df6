"""The tasks of the flows that use a saved model."""

from collections.abc import Sequence
from typing import Any

from chaml.tasks.home.folder import Home
from chaml.tasks.models.opening import open_model
from chaml.tasks.orchestration.task import uncached_task
from chaml_core.pipeline.adapting import adapt_model
from chaml_core.pipeline.inputs import ReadConfig, controls_of
from chaml_core.pipeline.recommending import recommend_to_file
from chaml_core.storage.urls import Location


@uncached_task(name="adapt", task_run_name="adapt")
def adapt(
    model: str, events: Sequence[str], export: Location, reading: ReadConfig, home: str | None, force: bool
) -> list[str]:
    with open_model(model, home) as saved:
        return adapt_model(saved, events, export, reading, Home.at(home).forgotten(), force=force)


@uncached_task(name="recommend", task_run_name="recommend")
def recommend(
    model: str,
    history: Sequence[str],
    requests: str,
    k: int,
    out: Location,
    reading: ReadConfig,
    home: str | None,
    controls: dict[str, Any],
    details: bool,
) -> list[str]:
    forgotten = Home.at(home).forgotten()
    with open_model(model, home) as saved:
        return recommend_to_file(saved, history, requests, k, out, reading, controls_of(controls), details, forgotten)
