"""Requests and their histories become lists of places, in the caller's own ids."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch

from chaml_core.data.catalogue import Encoded, index_in
from chaml_core.data.city import Requests
from chaml_core.data.samples import NO_HISTORY, city_histories
from chaml_core.ingest.config import ReadConfig
from chaml_core.ingest.events import read_history
from chaml_core.ingest.requests import read_requests
from chaml_core.ingest.sources import Source
from chaml_core.ingest.zones import utc_offsets
from chaml_core.ranking.city_model import CityModel
from chaml_core.runtime.cores import one_thread
from chaml_core.runtime.errors import ChamlError
from chaml_core.runtime.progress import progress
from chaml_core.serving.plain_requests import Asked, read_plain
from chaml_core.serving.saved_model import SavedModel

LISTS = pa.schema(
    {"request_id": pa.string(), "rank": pa.int64(), "poi_id": pa.string(), "score": pa.float64(), "source": pa.string()}
)


@dataclass(frozen=True)
class Recommendations:
    table: pa.Table  # LISTS, in the order of the requests
    notes: list[str]


@one_thread()
def recommend(
    model: SavedModel, history: Sequence[Source], requests: Source, k: int, reading: ReadConfig
) -> Recommendations:
    if k < 1:
        raise ChamlError(f"k must be at least 1, not {k}.")
    plain = read_plain(model, history[0], requests) if len(history) == 1 and reading == ReadConfig() else None
    given = plain or _read(model, history, requests, reading)
    asked, histories, notes = given.requests, given.histories, given.notes
    names = pc.unique(asked["city"]).to_pylist()
    cities = {name: model.city(name) for name in names}

    tables, unknown = [LISTS.empty_table()], []
    for name in progress(names, "recommending"):
        rows = asked.filter(pc.equal(asked["city"], name)) if len(names) > 1 else asked
        events = histories.get(name, NO_HISTORY)
        encoded = cities[name].catalogue.encode(
            events.filter(pc.is_in(events["user_id"], rows["user_id"].combine_chunks()))
        )
        unknown += pc.unique(encoded.place_ids[len(cities[name].catalogue) :]).to_pylist()
        tables.append(_lists(cities[name], encoded, rows, k))
    table = pa.concat_tables(tables)
    if len(asked) > 1:
        table = table.take(np.argsort(index_in(table["request_id"], asked["request_id"]), kind="stable"))

    if unknown:
        notes.append(
            f"Places in the history that the model does not know: {len(unknown):,}, such as {unknown[0]!r}. "
            "Each is recommended only to those who have been there."
        )
    if cold := len(pc.unique(table["request_id"].filter(pc.not_equal(table["source"], "model")))):
        notes.append(
            f"Requests with no earlier visit in their city: {cold:,} of {len(asked):,}. They get the fallback."
        )
    return Recommendations(table, notes)


def _read(model: SavedModel, history: Sequence[Source], requests: Source, reading: ReadConfig) -> Asked:
    asked = _with_cities(read_requests(requests, reading, model.known_places), model)
    names = {model.city(name).name for name in pc.unique(asked["city"]).to_pylist()}
    with read_history(history, reading, model.known_places) as log:
        histories = {name: events for name, events in city_histories(log.connection) if name in names}
        return Asked(asked, histories, log.report.notes())


def _with_cities(requests: pa.Table, model: SavedModel) -> pa.Table:
    if not requests["city"].null_count:
        return requests
    if len(model.manifest.cities) > 1:
        first = requests.filter(pc.is_null(requests["city"]))["request_id"][0].as_py()
        raise ChamlError(f"Request {first!r} has no city, and the model has several. Give a city column, or --city.")
    only = next(iter(model.manifest.cities))
    return requests.set_column(requests.column_names.index("city"), "city", requests["city"].fill_null(only))


def _moments(city: CityModel, encoded: Encoded, rows: pa.Table) -> Requests:
    """Give each request its user's visits that are strictly earlier."""
    visits, centre, time = encoded.visits, city.catalogue.projection, rows["time_us"].to_numpy()
    user = index_in(rows["user_id"], encoded.user_ids)
    # Times are replaced by their order, so that a user and a time fit one sortable number.
    order = np.unique(np.concatenate([visits.time.numpy(), time]), return_inverse=True)[1]
    keys = visits.user.numpy() << 32 | order[: len(visits)]
    start, end = (np.searchsorted(keys, wanted) for wanted in (user << 32, user << 32 | order[len(visits) :]))
    offset = pc.coalesce(rows["utc_offset"].cast(pa.int64()), pa.array(utc_offsets(centre.lat, centre.lon, time)))
    rows = rows.set_column(rows.column_names.index("utc_offset"), "utc_offset", offset)
    return city.catalogue.requests(rows, torch.from_numpy(start), torch.from_numpy(end))


def _lists(city: CityModel, encoded: Encoded, rows: pa.Table, k: int) -> pa.Table:
    requests = _moments(city, encoded, rows)
    id_order = city.catalogue.id_order(encoded.place_ids)
    known, cold = (requests.length > 0).nonzero()[:, 0], (requests.length == 0).nonzero()[:, 0]
    rankings = [(known, city.rank(encoded.visits, requests[known], k))]
    if len(cold):
        rankings.append((cold, city.fallback.rank(encoded.visits, requests[cold])))
    pieces = []
    for asked, ranking in rankings:
        for part, candidates, scores in ranking:
            best = torch.from_numpy(np.lexsort((id_order[candidates.numpy()], -scores.numpy()))[:, :k].copy())
            places, scores = candidates.gather(1, best), scores.gather(1, best)
            row, rank = scores.isfinite().nonzero().unbind(1)
            pieces.append((asked[part][row], rank + 1, places[row, rank], scores[row, rank].double()))
    request, position, place, score = (torch.cat(values).numpy() for values in zip(*pieces, strict=True))
    source = np.where(requests.length.numpy()[request] > 0, "model", "fallback")
    return pa.table(
        [rows["request_id"].take(request), position, encoded.place_ids.take(place), score, source], schema=LISTS
    )
