"""Requests and their histories become lists of places, in the caller's own ids."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch

from chaml_core.data.catalogue import index_in
from chaml_core.ingest.config import ReadConfig
from chaml_core.ingest.sources import Source
from chaml_core.runtime.cores import one_thread
from chaml_core.runtime.errors import ChamlError
from chaml_core.runtime.progress import progress
from chaml_core.serving.batch import CityRequests, RequestBatch
from chaml_core.serving.reading import read_tables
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
    return rank_batch(read_tables(model, history, requests, reading), k)


def rank_batch(batch: RequestBatch, k: int) -> Recommendations:
    tables = [_lists(group, k) for group in progress(batch.cities, "recommending")]
    table, notes = pa.concat_tables([LISTS.empty_table(), *tables]), list(batch.notes)
    if len(batch) > 1:
        request_ids = pa.array(batch.request_ids, pa.string())
        table = table.take(np.argsort(index_in(table["request_id"], request_ids), kind="stable"))
    if cold := len(pc.unique(table["request_id"].filter(pc.not_equal(table["source"], "model")))):
        notes.append(
            f"Requests with no earlier visit in their city: {cold:,} of {len(batch):,}. They get the fallback."
        )
    return Recommendations(table, notes)


def _lists(group: CityRequests, k: int) -> pa.Table:
    city, encoded, requests = group.city, group.encoded, group.requests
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
    request_ids = pa.array(group.request_ids, pa.string()).take(request)
    return pa.table([request_ids, position, encoded.place_ids.take(place), score, source], schema=LISTS)
