"""Where the model and the rules rank each request's answer, on the whole catalogue and among 1 + 100."""

import hashlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
import torch
from pydantic import BaseModel
from torch import Tensor

from chaml_core.data.catalogue import Encoded
from chaml_core.data.city import Requests, Visits
from chaml_core.data.history import History
from chaml_core.models.rules import HISTORY, RULES
from chaml_core.ranking.city_model import CityModel, chunks
from chaml_core.ranking.metrics import rank_of_answer
from chaml_core.runtime.cores import in_parallel, one_thread
from chaml_core.runtime.progress import progress
from chaml_core.runtime.randomness import make_seed

MODEL = "model"
METHODS = [MODEL, *RULES]
PROTOCOLS = ["full", "sampled"]
NEGATIVES = 100
LIST_LENGTH = 10

Scorer = Callable[[Visits, Requests, Tensor], Tensor]


class CityFacts(BaseModel):
    name: str
    places: int
    recommended: dict[str, int]  # method -> places of the catalogue that are in any of its top tens
    candidate_digest: str  # of the 1 + 100 lists


@dataclass(frozen=True)
class CityRanks:
    """`requests` has a row a request, and a column of ranks such as `model/full` for each method and protocol."""

    facts: CityFacts
    requests: pd.DataFrame


def full_ranks(ranked: Iterable[tuple[slice, Tensor, Tensor]], answer: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """From what `CityModel.rank` yields: each answer's rank and log-softmax, and the places of all the top tens."""
    ranks, likelihoods, recommended = [], [], []
    for part, places, scores in ranked:
        is_answer = places == answer[part, None]
        ranks.append(rank_of_answer(scores, is_answer))
        likelihoods.append(scores.masked_fill(~is_answer, -torch.inf).amax(1) - scores.logsumexp(1))
        recommended.append(places.gather(1, scores.topk(min(LIST_LENGTH, places.shape[1])).indices).unique())
    return torch.cat(ranks), torch.cat(likelihoods), torch.cat(recommended).unique()


def sampled_lists(model: CityModel, encoded: Encoded, rows: Tensor) -> tuple[Tensor, Tensor]:
    """The answer and up to 100 distinct places from outside the history, [R, 101]; and which of them are real.

    The draw depends on the request and the catalogue alone, so every model, seed and order of cities gets the same.
    """
    visits, size = encoded.visits, len(model.catalogue)
    place, users = visits.place.numpy(), encoded.user_ids.to_pylist()
    first_row = torch.searchsorted(visits.user, visits.user[rows])
    lists = np.repeat(place[rows.numpy(), None], NEGATIVES + 1, axis=1)
    lengths = np.empty(len(rows), dtype=np.int64)
    facts = torch.stack([visits.user[rows], visits.time[rows], first_row, visits.requests.end[rows]], 1)
    for index, (user, time, start, end) in enumerate(facts.tolist()):
        barred = {*place[start:end].tolist(), int(lists[index, 0])}
        rng = np.random.default_rng(make_seed(model.name, users[user], time))
        drawn = rng.choice(size, min(size, NEGATIVES + len(barred)), replace=False).tolist()
        negatives = [candidate for candidate in drawn if candidate not in barred][:NEGATIVES]
        lists[index, 1 : len(negatives) + 1], lengths[index] = negatives, len(negatives) + 1
    return torch.from_numpy(lists), torch.arange(NEGATIVES + 1) < torch.from_numpy(lengths)[:, None]


@one_thread()
def rank_answers(model: CityModel, events: pa.Table, asked: np.ndarray) -> CityRanks:
    """Rank the answers of the `events` that are `asked` [N], each from its own history."""
    encoded = model.catalogue.encode(events)
    visits, size = encoded.visits, len(model.catalogue)
    rows = torch.from_numpy(np.flatnonzero(asked))
    requests, answer = visits.requests[rows], visits.place[rows]
    lists, is_real = sampled_lists(model, encoded, rows)
    parts = list(chunks(len(rows), NEGATIVES))
    in_history = [(History.of(visits, requests[part], HISTORY).own == answer[part, None]).any(1) for part in parts]
    reachable = (answer < size) | torch.cat(in_history)

    def whole_catalogue(scorer: Scorer) -> Iterator[tuple[slice, Tensor, Tensor]]:
        for part in chunks(len(rows), size // 8):
            candidates = model.candidates(visits, requests[part], size)
            scores = scorer(visits, requests[part], candidates.places)
            yield part, candidates.places, scores.masked_fill(~candidates.is_real, -torch.inf)

    def among_sampled(scorer: Scorer) -> Tensor:
        return torch.cat(list(in_parallel(lambda part: scorer(visits, requests[part], lists[part]), parts)))

    columns: dict[str, Tensor] = {
        "time_us": requests.time,
        "history": requests.length,
        "is_revisit": visits.visit_number[rows] > 0,
        "reachable": reachable,
        "negatives": is_real.sum(1) - 1,
    }
    recommended = {}
    for method in progress(METHODS, f"ranking in {model.name}"):
        scorer: Scorer = model.score if method == MODEL else partial(RULES[method], model.counts)
        ranked = model.rank(visits, requests) if method == MODEL else whole_catalogue(scorer)
        columns[f"{method}/full"], _, in_lists = full_ranks(ranked, answer)
        recommended[method] = int((in_lists < size).sum())
        scores = model.score_lists(visits, requests, lists) if method == MODEL else among_sampled(scorer)
        is_answer = (torch.arange(NEGATIVES + 1) == 0) & reachable[:, None]
        columns[f"{method}/sampled"] = rank_of_answer(scores.masked_fill(~is_real, -torch.inf), is_answer)

    table = pd.DataFrame({name: values.numpy() for name, values in columns.items()})
    table.insert(0, "user_id", events["user_id"].take(rows.numpy()).to_pandas())
    table.insert(0, "city", model.name)
    digest = hashlib.sha256(lists.numpy().tobytes()).hexdigest()
    return CityRanks(CityFacts(name=model.name, places=size, recommended=recommended, candidate_digest=digest), table)
