"""Requests and their histories become lists of places, in the caller's own ids."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from chaml_core.ranking.controls import NO_CONTROLS, Controls
from chaml_core.ranking.filtering import ControlFilter
from chaml_core.ranking.ranker import Ranker
from chaml_core.runtime.cores import one_thread
from chaml_core.runtime.errors import ChamlError
from chaml_core.runtime.progress import progress
from chaml_core.serving.batch import CityRequests, RequestBatch
from chaml_core.serving.details import DETAILS, details_of
from chaml_core.serving.notes import control_notes
from chaml_core.serving.reading import read_records
from chaml_core.serving.saved_model import SavedModel

LISTS = {
    "request_id": pa.string(),
    "rank": pa.int64(),
    "poi_id": pa.string(),
    "score": pa.float64(),
    "source": pa.string(),
}

Columns = dict[str, list[Any]]


@dataclass(frozen=True)
class Recommendations:
    columns: Columns  # LISTS, and DETAILS if they were asked for; in the order of the requests
    notes: list[str]

    @property
    def table(self) -> pa.Table:
        return pa.table(self.columns, pa.schema({name: (LISTS | DETAILS)[name] for name in self.columns}))

    def records(self) -> list[dict[str, Any]]:
        return [dict(zip(self.columns, row, strict=True)) for row in zip(*self.columns.values(), strict=True)]


def recommend_records(
    model: SavedModel, records: Any, k: int, controls: Controls = NO_CONTROLS, details: bool = False
) -> Recommendations:
    """Rank for parsed JSON: requests that each hold their `history`. Versions logged by earlier releases call this."""
    check_length(k)
    return rank_batch(read_records(model, records, controls), k, details)


def check_length(k: int) -> None:
    if k < 1:
        raise ChamlError(f"k must be at least 1, not {k}.")


@one_thread()
def rank_batch(batch: RequestBatch, k: int, details: bool = False) -> Recommendations:
    names = [*LISTS, *(DETAILS if details else [])]
    lists: list[Columns] = [{}] * len(batch)
    cold = 0
    for group in progress(batch.cities, "recommending"):
        lengths = group.requests.length.tolist()
        cold += lengths.count(0)
        for ranker, row, places, scores in _best_places(group, lengths, k):
            source = "model" if lengths[row] else "fallback"
            lists[group.positions[row]] = {
                "request_id": [group.request_ids[row]] * len(places),
                "rank": list(range(1, len(places) + 1)),
                "poi_id": [group.place_id(place) for place in places],
                "score": scores,
                "source": [source] * len(places),
            }
            if details:
                lists[group.positions[row]] |= details_of(group, ranker, row, places, scores)

    notes = list(batch.notes)
    if unknown := [place for group in batch.cities for place in dict.fromkeys(group.encoded.extra.ids)]:
        notes.append(
            f"Places in the history that the model does not know: {len(unknown):,}, such as {unknown[0]!r}. "
            "Each is recommended only to those who have been there."
        )
    notes += control_notes(batch)
    if cold:
        notes.append(
            f"Requests with no earlier visit in their city: {cold:,} of {len(batch):,}. Their source is fallback."
        )
    if empty := [name for name, one in zip(batch.request_ids, lists, strict=True) if not one["rank"]]:
        notes.append(f"Requests for which no place qualifies: {len(empty):,}, such as {empty[0]!r}.")
    return Recommendations({name: [value for one in lists for value in one[name]] for name in names}, notes)


def _best_places(
    group: CityRequests, lengths: list[int], k: int
) -> Iterator[tuple[Ranker, int, list[int], list[float]]]:
    """Each request's ranker, its row in `group`, and its best places with their scores. Equal scores go by place id."""
    city, by_kind = group.city, defaultdict(list)
    for row, (length, controls) in enumerate(zip(lengths, group.controls, strict=True)):
        # Candidates that the caller gives are all scored, however many they are.
        given = len(controls.candidates or ())
        by_kind[length > 0, max(given, k) if given > city.shortlist else k].append(row)
    for (has_history, least_scored), rows in by_kind.items():
        ranker = city if has_history else city.for_newcomers
        requests = group.requests if len(by_kind) == 1 else group.requests[torch.tensor(rows)]
        of_rows = [group.controls[row] for row in rows]
        has_controls = any(one != NO_CONTROLS for one in of_rows)
        chosen = ControlFilter(city.catalogue, group.encoded, requests, of_rows) if has_controls else None
        for part, candidates, all_scores in ranker.rank(group.encoded.visits, requests, least_scored, chosen):
            for row, places, scores in zip(rows[part], candidates.numpy(), all_scores.numpy(), strict=True):
                lowest = np.partition(scores, -k)[-k] if k < len(scores) else -np.inf
                contenders = ((scores >= lowest) & (scores > -np.inf)).nonzero()[0]
                pairs = zip(places[contenders].tolist(), scores[contenders].tolist(), strict=True)
                best = sorted(pairs, key=lambda pair: (-pair[1], group.place_id(pair[0])))[:k]
                yield ranker, row, [place for place, _ in best], [score for _, score in best]
