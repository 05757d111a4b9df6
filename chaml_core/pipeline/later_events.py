"""Scores a saved model on events later than those that it was fitted on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
from pydantic import BaseModel

from chaml_core.data.clock import to_iso
from chaml_core.data.forgotten import NOBODY, ForgottenUsers
from chaml_core.data.samples import city_histories
from chaml_core.evaluation.ranks import METHODS, rank_answers
from chaml_core.evaluation.summary import Summary, summarise
from chaml_core.ingest.config import ReadConfig
from chaml_core.ingest.history import read_history
from chaml_core.ingest.lists import read_lists
from chaml_core.ingest.sources import Source, named_few
from chaml_core.pipeline.other_lists import exported_requests, rival_column, with_lists
from chaml_core.ranking.metrics import ndcg
from chaml_core.runtime.errors import ChamlError
from chaml_core.runtime.randomness import make_seed
from chaml_core.serving.matching import known_places_of
from chaml_core.serving.saved_model import SavedModel

MAX_REQUESTS = 1000  # of a city, at the gate and in monitoring


def requests_after(histories: pa.Table, time_us: int) -> np.ndarray:
    """[N] which events are later than `time_us` and have a history."""
    return (histories["time_us"].to_numpy() > time_us) & (histories["earlier"].to_numpy() > 0)


def newcomers_after(histories: pa.Table, time_us: int) -> np.ndarray:
    """[N] which events are later than `time_us` and a user's first in the city."""
    return (histories["time_us"].to_numpy() > time_us) & (histories["earlier"].to_numpy() == 0)


def requests_a_city(cities: int, in_all: int, at_least: int) -> int:
    """How many to rank in each, so that a hundred cities take little longer than twenty."""
    return min(max(in_all // max(cities, 1), at_least), MAX_REQUESTS)


def sampled_requests(city: str, histories: pa.Table, time_us: int, most: int) -> tuple[np.ndarray, np.ndarray]:
    """[N] `requests_after`, thinned at random to `most` to bound the time; and `newcomers_after`, thinned as much."""
    known, newcomers = requests_after(histories, time_us), newcomers_after(histories, time_us)
    rng, share = np.random.default_rng(make_seed("requests", city)), most / max(known.sum(), most)
    for asked in (known, newcomers):
        rows = rng.permutation(np.flatnonzero(asked))
        asked[rows[round(share * len(rows)) :]] = False
    return known, newcomers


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


@dataclass(frozen=True)
class Evaluation:
    summary: Summary
    requests: pa.Table | None  # for another recommender to answer
    notes: list[str]


def evaluate_model(
    model: SavedModel,
    events: Sequence[Source],
    reading: ReadConfig,
    lists: Mapping[str, Source] = {},
    exports_requests: bool = False,
    forgotten: ForgottenUsers = NOBODY,
) -> Evaluation:
    """Events up to a city's last fitted one serve as history only. `lists` are others' answers to the requests."""
    ranks, requests, strangers, seen, untested = [], [], [], 0, 0
    ends: list[str] = []
    others = {name: read_lists(source, reading) for name, source in lists.items()}
    with read_history(events, reading, known_places_of(model), model.signals, forgotten) as log:
        notes = log.report.notes()
        for name, histories in city_histories(log.connection):
            if name not in model.manifest.cities:
                strangers.append(name)
                continue
            city = model.city(name)
            asked, newcomers = (find(histories, city.last_event_us) for find in (requests_after, newcomers_after))
            if earlier := len(histories) - int(asked.sum() + newcomers.sum()):
                seen, ends = seen + earlier, [*ends, f"{to_iso(city.last_event_us)} in {name}"]
            if not asked.any():
                untested += int(newcomers.sum())
                continue
            ranks.append(rank_answers(city, histories, asked, newcomers))
            if others or exports_requests:
                requests.append(exported_requests(ranks[-1], histories, model.signals))
                ranks[-1] = with_lists(ranks[-1], histories, others)
    if seen:
        notes.append(
            f"Not tested: {seen:,} events from the time that the model was trained on, "
            f"which ends at {named_few(ends)}. They serve as history."
        )
    if untested:
        notes.append(f"Not tested: {untested:,} events that are a user's first, in cities with no other request.")
    if strangers:
        notes.append(f"Not tested: cities that the model lacks ({len(strangers)}), such as {strangers[0]!r}.")
    if not ranks:
        raise ChamlError(" ".join(["There is no later event with a history to test on.", *notes]))
    table = pa.concat_tables(requests).sort_by("request_id") if requests else None
    for name, rank in others.items():
        notes += _unanswered(name, rank, table)
    return Evaluation(summarise(ranks, {name: rival_column(name) for name in others}), table, notes)


def _unanswered(name: str, ranks: pd.Series, requests: pa.Table) -> list[str]:
    asked = set(requests["request_id"].to_pylist())
    missing = len(asked.difference(ranks.index.get_level_values("request_id")))
    if missing == len(asked):
        raise ChamlError(f"The lists {name!r} answer none of these requests. --export-requests writes their ids.")
    return (
        [f"The lists {name!r} lack {missing:,} of {len(asked):,} requests, which count as misses."] if missing else []
    )
