"""How well the champion ranked the events that came after it, and whether that is a clear fall."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from pydantic import BaseModel

from chaml_core.evaluation.ranks import MODEL, rank_answers
from chaml_core.pipeline.data_checks import Finding
from chaml_core.pipeline.event_tables import EventTables
from chaml_core.pipeline.later_events import CityScore, requests_a_city, sampled_requests
from chaml_core.ranking.metrics import ndcg
from chaml_core.runtime.cores import in_parallel, one_thread
from chaml_core.serving.saved_model import SavedModel

# A fall is clear if its whole 95% interval lies beyond so much NDCG@10, over at least so many requests.
FALL, FALL_IN_A_CITY, MIN_REQUESTS = 0.05, 0.12, 200
USUAL_FROM, USUAL_OVER = 100, 2000  # a city's usual score needs so many requests, and is a mean of about the latest
REQUESTS_IN_ALL = 6000  # that one refresh scores
ALL_CITIES = ""
REMEDY = (
    "Check the latest events' place ids, user ids and times. If they are right, `chaml train` learns from them, "
    "and `chaml promote VERSION` accepts the lower score."
)


@one_thread()
def rank_new_events(champion: SavedModel, tables: EventTables, cities: Sequence[str]) -> pd.DataFrame | None:
    """Return the table of `CityRanks` for the champion's `cities`, each after its last event there."""
    most = requests_a_city(len(cities), REQUESTS_IN_ALL, at_least=50)

    def ranks_in(city: str) -> pd.DataFrame | None:
        events = tables.events(city).read()
        asked, _ = sampled_requests(city, events, champion.facts(city).last_event_us, most)
        return rank_answers(champion.read_city(city), events, asked).requests if asked.any() else None

    found = [table for table in in_parallel(ranks_in, cities) if table is not None]
    return pd.concat(found, ignore_index=True) if found else None


class UsualScore(BaseModel):
    """A running mean of a city's NDCG@10."""

    ndcg: float = 0
    requests: int = 0

    def updated_with(self, gains: pd.Series) -> "UsualScore":
        requests = self.requests + len(gains)
        mean = (self.ndcg * self.requests + gains.sum()) / requests
        return UsualScore(ndcg=mean, requests=min(requests, USUAL_OVER))


class Change(BaseModel):
    """Sums over users, from which the mean change from the usual score and its interval follow. They hold no id."""

    requests: float = 0
    total: float = 0
    products: tuple[float, float, float] = (0, 0, 0)  # of each user's total and requests: t·t, t·n and n·n

    def updated_with(self, rows: pd.DataFrame) -> "Change":
        total, count = rows.groupby("user_id")["change"].agg(["sum", "size"]).to_numpy(np.float64).T
        products = np.add(self.products, [total @ total, total @ count, count @ count])
        return Change(requests=self.requests + count.sum(), total=self.total + total.sum(), products=tuple(products))

    @property
    def mean(self) -> float:
        return self.total / self.requests

    @property
    def high(self) -> float:
        """The upper end of the 95% interval, with each user's requests taken as one draw."""
        spread = np.dot(self.products, [1, -2 * self.mean, self.mean**2])
        return self.mean + 1.96 * float(np.sqrt(max(spread, 0))) / self.requests


class ScoreWatch(BaseModel):
    """Each city's usual score, and the changes that are still too few to judge: an hour may bring only a handful."""

    usual: dict[str, UsualScore] = {}
    pending: dict[str, Change] = {}  # by city, and for ALL_CITIES

    @classmethod
    def starting_from(cls, scores: Mapping[str, CityScore]) -> "ScoreWatch":
        return cls(usual={city: UsualScore(ndcg=one.ndcg, requests=one.requests) for city, one in scores.items()})

    def after(self, ranks: pd.DataFrame) -> tuple["ScoreWatch", list[Finding]]:
        """Each request is set against its own city's usual score, so that a change in the mix of cities is no fall."""
        table = ranks.assign(gain=ndcg(ranks[f"{MODEL}/full"].to_numpy(), 10))
        expected = {city: one.ndcg for city, one in self.usual.items() if one.requests >= USUAL_FROM}
        judged = table.assign(change=table["gain"] - table["city"].map(expected)).dropna(subset="change")
        pending, falls = dict(self.pending), []
        for city, rows in [(ALL_CITIES, judged), *judged.groupby("city")]:
            change = pending.pop(city, Change()).updated_with(rows)
            if change.requests < MIN_REQUESTS:
                pending[city] = change
            elif change.high < -(FALL_IN_A_CITY if city else FALL):
                falls.append(_fall(city, change))
        usual = {
            city: self.usual.get(city, UsualScore()).updated_with(gains)
            for city, gains in table.groupby("city")["gain"]
        }
        return ScoreWatch(usual=self.usual | usual, pending=pending), falls


def _fall(city: str, change: Change) -> Finding:
    message = (
        f"The champion's NDCG@10 {'here' if city else 'over all cities'} is {-change.mean:.3f} below its usual score, "
        f"on {change.requests:,.0f} new requests."
    )
    return Finding(kind="score_fell", city=city or None, serious=True, message=message, remedy=REMEDY)
