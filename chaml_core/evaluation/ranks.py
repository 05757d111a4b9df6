"""Where the model and the rules rank each request's answer, on the whole catalogue and among 1 + 100."""

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import torch
from pydantic import BaseModel
from torch import Tensor

from chaml_core.data.catalogue import Catalogue, Encoded
from chaml_core.data.city import Visits
from chaml_core.data.history import History, own_places
from chaml_core.models.base import Statistics
from chaml_core.models.rules import HISTORY, NEWCOMER_RULES, RULES
from chaml_core.ranking.city_model import CityModel
from chaml_core.ranking.metrics import full_ranks, rank_of_answer
from chaml_core.ranking.ranker import Ranker, RuleRanker, Scored, chunks
from chaml_core.runtime.cores import one_thread
from chaml_core.runtime.progress import progress
from chaml_core.runtime.randomness import make_seed

MODEL = "model"
METHODS = [MODEL, *RULES]
PROTOCOLS = ["full", "sampled"]
DISCOVERY = "discovery"  # a third kind of rank, of a first visit among the places that are new to the user
NEGATIVES = 100
# A target city is tested on so many pairs of a request and a place, within these bounds on the requests.
TEST_PAIRS, FEWEST_REQUESTS, MOST_REQUESTS = 100_000_000, 2000, 20_000


class CityFacts(BaseModel):
    name: str
    places: int
    recommended: dict[str, int]  # method -> places of the catalogue that are in any of its top tens
    candidate_digest: str  # of the 1 + 100 lists
    sampled_from: int | None = None  # the city's held-out requests, if only a sample of them was ranked


@dataclass(frozen=True)
class CityRanks:
    """`requests` has a row a request, and a column of ranks such as `model/full` for each method and protocol.

    Those are the requests with a history. `newcomers` has the others, ranked on the whole catalogue alone.
    """

    facts: CityFacts
    requests: pd.DataFrame
    newcomers: pd.DataFrame = field(default_factory=pd.DataFrame)

    def write(self, folder: Path) -> None:
        self.requests.to_parquet(folder / "ranks.parquet")
        self.newcomers.to_parquet(folder / "newcomers.parquet")
        (folder / "facts.json").write_text(self.facts.model_dump_json(), encoding="utf-8")

    @classmethod
    def read(cls, folder: Path) -> "CityRanks":
        facts = CityFacts.model_validate_json((folder / "facts.json").read_bytes())
        return cls(
            facts, *(pd.read_parquet(folder / f"{name}.parquet", partitioning=None) for name in ("ranks", "newcomers"))
        )


class TestCases(NamedTuple):
    """What every method is tested on. It depends on the city's events alone."""

    rows: Tensor  # [R] the events that are asked about
    lists: Tensor  # [R, 101] the answer and its sampled negatives
    is_real: Tensor  # [R, 101]
    reachable: Tensor  # [R] whether the answer could be offered at all


def most_requests(places: int) -> int:
    """The rules rank the whole catalogue for each request, so a larger city is tested on fewer."""
    return min(max(TEST_PAIRS // places, FEWEST_REQUESTS), MOST_REQUESTS)


def thinned(city: str, asked: np.ndarray, share: float) -> np.ndarray:
    """Keep a random `share` of the events that are `asked` [N]. Every model and seed gets the same ones."""
    rows = np.random.default_rng(make_seed("test sample", city)).permutation(np.flatnonzero(asked))
    kept = np.zeros(len(asked), bool)
    kept[rows[: round(share * len(rows))]] = True
    return kept


def sampled_lists(city: str, size: int, encoded: Encoded, rows: Tensor) -> tuple[Tensor, Tensor]:
    """The answer and up to 100 distinct places from outside the history, [R, 101]; and which of them are real.

    The draw depends on the request and the catalogue's `size` alone, so every model and seed gets the same.
    """
    visits = encoded.visits
    place, users = visits.place.numpy(), encoded.user_ids.to_pylist()
    first_row = torch.searchsorted(visits.user, visits.user[rows])
    lists = np.repeat(place[rows.numpy(), None], NEGATIVES + 1, axis=1)
    lengths = np.empty(len(rows), dtype=np.int64)
    facts = torch.stack([visits.user[rows], visits.time[rows], first_row, visits.requests.end[rows]], 1)
    for index, (user, time, start, end) in enumerate(facts.tolist()):
        barred = {*place[start:end].tolist(), int(lists[index, 0])}
        rng = np.random.default_rng(make_seed(city, users[user], time))
        drawn = rng.choice(size, min(size, NEGATIVES + len(barred)), replace=False).tolist()
        negatives = [candidate for candidate in drawn if candidate not in barred][:NEGATIVES]
        lists[index, 1 : len(negatives) + 1], lengths[index] = negatives, len(negatives) + 1
    return torch.from_numpy(lists), torch.arange(NEGATIVES + 1) < torch.from_numpy(lengths)[:, None]


@one_thread()
def rank_in_full(ranker: Ranker, visits: Visits, rows: Tensor) -> tuple[dict[str, np.ndarray], Tensor]:
    """The ranks of the events `rows` on the whole catalogue and in discovery, and the places of all the top tens."""
    requests, answer, own_ahead = visits.requests[rows], visits.place[rows], np.zeros(len(rows))
    is_first_visit, is_own = (visits.visit_number[rows] == 0).numpy(), np.zeros(len(visits.places), bool)

    def counting_own_places(ranked: Iterable[Scored]) -> Iterator[Scored]:
        for scored in ranked:
            places, scores = scored.places.numpy(), scored.scores.numpy()
            for row, own in enumerate(own_places(visits, requests[scored.rows])):
                if is_first_visit[at := scored.rows.start + row]:
                    of_answer = scores[row, places[row] == int(answer[at])].max(initial=-np.inf)
                    is_own[own] = True
                    own_ahead[at] = np.count_nonzero(scores[row, is_own[places[row]]] >= of_answer)
                    is_own[own] = False
            yield scored

    full, _, recommended = full_ranks(counting_own_places(ranker.rank(visits, requests)), answer)
    return {"full": full.numpy(), DISCOVERY: np.where(is_first_visit, full.numpy() - own_ahead, np.inf)}, recommended


def _rank_cases(ranker: Ranker, visits: Visits, cases: TestCases) -> tuple[dict[str, np.ndarray], int]:
    """The answers' ranks under each protocol, and how many places of the catalogue are in any top ten."""
    ranks, recommended = rank_in_full(ranker, visits, cases.rows)
    scores = ranker.score_lists(visits, visits.requests[cases.rows], cases.lists).masked_fill(
        ~cases.is_real, -torch.inf
    )
    sampled = rank_of_answer(scores, (torch.arange(NEGATIVES + 1) == 0) & cases.reachable[:, None])
    return ranks | {"sampled": sampled.numpy()}, int((recommended < len(ranker.catalogue)).sum())


def _rank_newcomers(model: CityModel, visits: Visits, events: pa.Table, asked: np.ndarray | None) -> pd.DataFrame:
    rows = np.empty(0, np.int64) if asked is None else np.flatnonzero(asked)
    table = pd.DataFrame({"city": model.name, "row": rows, "user_id": events["user_id"].take(rows).to_pandas()})
    rankers: dict[str, Ranker] = {MODEL: model.for_newcomers}
    rankers |= {name: RuleRanker(model.catalogue, model.counts, rule) for name, rule in NEWCOMER_RULES.items()}
    for name, ranker in rankers.items() if len(rows) else ():
        table[f"{name}/full"] = rank_in_full(ranker, visits, torch.from_numpy(rows))[0]["full"]
    return table


@one_thread()
def rank_with_rules(
    city: str, catalogue: Catalogue, counts: Statistics, events: pa.Table, asked: np.ndarray
) -> tuple[CityRanks, TestCases]:
    """Rank the answers of the `events` that are `asked` [N] by each rule, each from its own history."""
    encoded, rows = catalogue.encode(events), torch.from_numpy(np.flatnonzero(asked))
    visits, size = encoded.visits, len(catalogue)
    requests, answer = visits.requests[rows], visits.place[rows]
    in_history = [
        (History.of(visits, requests[part], HISTORY).own == answer[part, None]).any(1)
        for part in chunks(len(rows), HISTORY, pairs=65_536)
    ]
    is_revisit, row = visits.visit_number[rows] > 0, answer.clamp(max=size - 1).numpy()
    is_offered = torch.from_numpy(np.where(is_revisit, catalogue.is_open[row], catalogue.is_public[row]))
    reachable = torch.where(answer < size, is_offered, torch.cat(in_history))
    cases = TestCases(rows, *sampled_lists(city, size, encoded, rows), reachable)
    table = pd.DataFrame(
        {
            "city": city,
            "row": rows.numpy(),
            "user_id": events["user_id"].take(rows.numpy()).to_pandas(),
            "time_us": requests.time.numpy(),
            "history": requests.length.numpy(),
            "is_revisit": is_revisit.numpy(),
            "reachable": cases.reachable.numpy(),
            "negatives": (cases.is_real.sum(1) - 1).numpy(),
        }
    )
    recommended = {}
    for name in progress(list(RULES), f"rules in {city}"):
        ranks, recommended[name] = _rank_cases(RuleRanker(catalogue, counts, RULES[name]), visits, cases)
        table = table.assign(**{f"{name}/{protocol}": rank for protocol, rank in ranks.items()})
    digest = hashlib.sha256(cases.lists.numpy().tobytes()).hexdigest()
    return CityRanks(CityFacts(name=city, places=size, recommended=recommended, candidate_digest=digest), table), cases


@one_thread()
def rank_with_model(
    model: CityModel, events: pa.Table, of_rules: CityRanks, cases: TestCases, newcomers: np.ndarray | None = None
) -> CityRanks:
    """Add the model's ranks to what `rank_with_rules` gave, and rank the `events` that are `newcomers` [N]."""
    visits = model.catalogue.encode(events).visits
    ranks, recommended = _rank_cases(model, visits, cases)
    facts = of_rules.facts.model_copy(update={"recommended": {MODEL: recommended} | of_rules.facts.recommended})
    requests = of_rules.requests.assign(**{f"{MODEL}/{name}": rank for name, rank in ranks.items()})
    return CityRanks(facts, requests, _rank_newcomers(model, visits, events, newcomers))


def rank_answers(
    model: CityModel, events: pa.Table, asked: np.ndarray, newcomers: np.ndarray | None = None
) -> CityRanks:
    of_rules, cases = rank_with_rules(model.name, model.catalogue, model.counts, events, asked)
    return rank_with_model(model, events, of_rules, cases, newcomers)


def with_rival(ranks: CityRanks, name: str, model: CityModel, events: pa.Table) -> CityRanks:
    """Add another model's ranks of the same requests, on the whole catalogue and in discovery."""
    visits = model.catalogue.encode(events).visits

    def added(table: pd.DataFrame, ranker: Ranker, protocols: list[str]) -> pd.DataFrame:
        if not len(table):
            return table
        found = rank_in_full(ranker, visits, torch.tensor(table["row"].to_numpy()))[0]
        return table.assign(**{f"{name}/{protocol}": found[protocol] for protocol in protocols})

    requests = added(ranks.requests, model, ["full", DISCOVERY])
    return replace(ranks, requests=requests, newcomers=added(ranks.newcomers, model.for_newcomers, ["full"]))


def candidate_digest(cities: Iterable[CityRanks]) -> str:
    """Return a digest that is equal for two runs if they had the same 1 + 100 lists."""
    return hashlib.sha256("".join(city.facts.candidate_digest for city in cities).encode()).hexdigest()
