"""Lists for requests and a history that come as files or DataFrames."""

from collections.abc import Sequence

from chaml_core.ingest.config import ReadConfig
from chaml_core.ingest.findings import all_notes
from chaml_core.ingest.history import History, clean_history
from chaml_core.ingest.history_rows import read_rows
from chaml_core.ingest.requests import read_requests
from chaml_core.ingest.sources import Source
from chaml_core.ingest.staging import Staging
from chaml_core.ranking.controls import NO_CONTROLS, Controls
from chaml_core.runtime.errors import ChamlError
from chaml_core.serving.batch import RequestBatch, make_batch
from chaml_core.serving.control_cells import read_controls
from chaml_core.serving.model_index import index_of
from chaml_core.serving.reading import city_names
from chaml_core.serving.recommending import Recommendations, check_length, rank_batch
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
    names = city_names(model, table.requests)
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


def recommend(
    model: SavedModel,
    history: Sequence[Source],
    requests: Source,
    k: int,
    reading: ReadConfig,
    controls: Controls = NO_CONTROLS,
    details: bool = False,
) -> Recommendations:
    """`controls` hold for every request, together with its own."""
    check_length(k)
    return rank_batch(read_tables(model, history, requests, reading, controls), k, details)
