"""The two ways in: tables of requests and history, and parsed JSON. They differ only in how cells are decoded."""

from collections.abc import Sequence
from typing import Any

from chaml_core.ingest.config import ReadConfig
from chaml_core.ingest.findings import all_notes
from chaml_core.ingest.history import History, clean_history
from chaml_core.ingest.history_rows import read_rows
from chaml_core.ingest.records import name_request, read_history_records, read_request_records
from chaml_core.ingest.requests import Request, read_requests
from chaml_core.ingest.sources import Source
from chaml_core.ingest.staging import Staging
from chaml_core.ranking.controls import NO_CONTROLS, Controls
from chaml_core.runtime.errors import ChamlError
from chaml_core.runtime.settings import suggestion
from chaml_core.serving.batch import RequestBatch, make_batch
from chaml_core.serving.control_cells import read_controls
from chaml_core.serving.model_index import index_of
from chaml_core.serving.saved_model import SavedModel


def read_tables(
    model: SavedModel,
    history: Sequence[Source],
    requests: Source,
    reading: ReadConfig,
    defaults: Controls = NO_CONTROLS,
) -> RequestBatch:
    """Read paths or DataFrames. `defaults` apply to every request, together with its own controls."""
    index = index_of(model)
    table = read_requests(requests, reading, index.known, model.signals)
    names = _city_names(model, table.requests)
    if "" in names:
        first = table.requests[names.index("")].request_id
        raise ChamlError(f"Request {first!r} has no city, and the model has several. Give a city column, or --city.")
    cities, controls = [model.city(name) for name in names], read_controls(table, defaults)
    with Staging(reading, model.signals) as staging:
        visits = clean_history(staging, read_rows(staging, history, index.known), index.known)
        notes = all_notes(staging, visits.losses) + (
            _news_in_place_table(staging, visits) if reading.place_tables else []
        )
    return make_batch(index, table, cities, controls, visits, notes)


def _news_in_place_table(staging: Staging, history: History) -> list[str]:
    """Here a place table only lends its coordinates to the history, though the caller may expect more of it."""
    notes, remedy = [], "`chaml adapt --places` brings the model up to date."
    if lacking := history.rows.poi.texts(history.listed[history.place[history.listed] < 0]):
        notes.append(
            f"The place table lists places that the model lacks, and does not offer: {len(lacking):,}, "
            f"such as {lacking[0]!r}. {remedy}"
        )
    staging.connection.register("known_places", history.known.table)
    ((count, example),) = staging.run("newly_closed")
    if count:
        notes.append(
            f"The place table closes places that the model still offers: {count:,}, such as {example!r}. {remedy}"
        )
    return notes


def read_records(model: SavedModel, records: Any, defaults: Controls = NO_CONTROLS) -> RequestBatch:
    """Read parsed JSON: a list of requests, each with its own `history`, which no other request sees."""
    index = index_of(model)
    table, histories = read_request_records(records, index.known, model.signals)
    names = _city_names(model, table.requests)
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


def _city_names(model: SavedModel, requests: Sequence[Request]) -> list[str]:
    """Each request's city, or the model's only one, or else an empty name."""
    only = next(iter(model.manifest.cities)) if len(model.manifest.cities) == 1 else ""
    return [request.city or only for request in requests]
