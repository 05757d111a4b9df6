"""The two ways in: tables of requests and history, and parsed JSON. They differ only in how cells are decoded."""

from collections.abc import Sequence
from typing import Any

from chaml_core.ingest.records import name_request, read_history_records, read_request_records
from chaml_core.ingest.requests import Request
from chaml_core.ranking.controls import NO_CONTROLS, Controls
from chaml_core.runtime.errors import ChamlError
from chaml_core.runtime.settings import suggestion
from chaml_core.serving.batch import RequestBatch, make_batch
from chaml_core.serving.control_cells import read_controls
from chaml_core.serving.model_index import index_of
from chaml_core.serving.saved_model import SavedModel


def read_records(model: SavedModel, records: Any, defaults: Controls = NO_CONTROLS) -> RequestBatch:
    """Read parsed JSON: a list of requests, each with its own `history`, which no other request sees."""
    index = index_of(model)
    table, histories = read_request_records(records, index.known, model.signals)
    names = city_names(model, table.requests)
    for position, name in enumerate(names):
        if name not in model.manifest.cities:
            subject = name_request(table.requests[position].request_id, position)
            if not name:
                raise ChamlError(f"{subject} has no city, and the model has several.")
            hint = suggestion(name[:80], model.manifest.cities)
            raise ChamlError(f"{subject}: the model has no city {name[:80]!r}; {hint[0].lower()}{hint[1:]}")
    cities, controls = [model.city(name) for name in names], read_controls(table, defaults)
    visits, notes = read_history_records(table.requests, histories, index.known, model.signals)
    return make_batch(index, table, cities, controls, visits, notes)


def city_names(model: SavedModel, requests: Sequence[Request]) -> list[str]:
    """Each request's city, or the model's only one, or else an empty name."""
    only = next(iter(model.manifest.cities)) if len(model.manifest.cities) == 1 else ""
    return [request.city or only for request in requests]
