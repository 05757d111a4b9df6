"""Scores a saved model on events later than those that it was fitted on."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
from pydantic import BaseModel

from chaml_core.data.clock import to_iso
from chaml_core.data.samples import city_histories
from chaml_core.evaluation.ranks import METHODS, rank_answers
from chaml_core.evaluation.summary import Summary, summarise
from chaml_core.ingest.config import ReadConfig
from chaml_core.ingest.events import read_history
from chaml_core.ingest.sources import Source
from chaml_core.ranking.metrics import ndcg
from chaml_core.runtime.errors import ChamlError
from chaml_core.runtime.randomness import make_seed
from chaml_core.serving.saved_model import SavedModel

MAX_REQUESTS = 1000  # of a city, at the gate and in monitoring


def requests_after(histories: pa.Table, time_us: int) -> np.ndarray:
    """[N] which events are later than `time_us` and have a history."""
    return (histories["time_us"].to_numpy() > time_us) & (histories["earlier"].to_numpy() > 0)


def requests_a_city(cities: int, in_all: int, at_least: int) -> int:
    """How many to rank in each, so that a hundred cities take little longer than twenty."""
    return min(max(in_all // max(cities, 1), at_least), MAX_REQUESTS)


def sampled_requests(city: str, histories: pa.Table, time_us: int, most: int) -> np.ndarray:
    """[N] `requests_after`, thinned at random to `most`, so that a large city takes no longer than that."""
    asked = requests_after(histories, time_us)
    rows = np.random.default_rng(make_seed("requests", city)).permutation(np.flatnonzero(asked))
    asked[rows[most:]] = False
    return asked


class CityScore(BaseModel):
    """NDCG@10 on the whole catalogue, of the model and of the rule that did best on the same requests."""

    requests: int
    ndcg: float
    best_rule: float

    @classmethod
    def of(cls, ranks: pd.DataFrame) -> "CityScore":
        model, *rules = (ndcg(ranks[f"{method}/full"].to_numpy(), 10).mean() for method in METHODS)
        return cls(requests=len(ranks), ndcg=model, best_rule=max(rules))


def city_scores(ranks: pd.DataFrame) -> dict[str, CityScore]:
    return {city: CityScore.of(rows) for city, rows in ranks.groupby("city")}


def evaluate_model(model: SavedModel, events: Sequence[Source], reading: ReadConfig) -> tuple[Summary, list[str]]:
    """Events up to a city's last fitted one serve as history only. Returns the figures and what was left out."""
    ranks, strangers, seen, first_events = [], [], 0, 0
    with read_history(events, reading, model.known_places) as log:
        notes = log.report.notes()
        for name, histories in city_histories(log.connection):
            if name not in model.manifest.cities:
                strangers.append(name)
                continue
            city = model.city(name)
            asked = requests_after(histories, city.last_event_us)
            old = int((histories["time_us"].to_numpy() <= city.last_event_us).sum())
            seen, first_events = seen + old, first_events + len(histories) - old - int(asked.sum())
            if asked.any():
                ranks.append(rank_answers(city, histories, asked))
    if seen:
        notes.append(
            f"Not tested: {seen:,} events from the time that the model was trained on, "
            f"which ends at {to_iso(model.manifest.last_event_us)}. They serve as history."
        )
    if first_events:
        notes.append(f"Not tested: {first_events:,} events that are a user's first in their city.")
    if strangers:
        notes.append(f"Not tested: cities that the model lacks ({len(strangers)}), such as {strangers[0]!r}.")
    if not ranks:
        raise ChamlError(" ".join(["There is no later event with a history to test on.", *notes]))
    return summarise(ranks), notes
