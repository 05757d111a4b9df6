"""How well the champion ranked the events that came after it, and whether that is a clear fall."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import pandas as pd
from pydantic import BaseModel

from chaml_core.evaluation.intervals import paired_difference
from chaml_core.evaluation.ranks import MODEL, rank_answers
from chaml_core.evaluation.summary import figures_of
from chaml_core.pipeline.data_checks import Finding
from chaml_core.pipeline.event_tables import EventTables
from chaml_core.pipeline.later_events import CityScore, city_scores, sampled_requests
from chaml_core.ranking.metrics import ndcg
from chaml_core.runtime.cores import in_parallel, one_thread
from chaml_core.serving.saved_model import SavedModel

# A fall is clear if its whole 95% interval lies beyond so much NDCG@10, over at least so many requests.
FALL, FALL_IN_A_CITY, MIN_REQUESTS = 0.05, 0.10, 200
MEMORY = 2000  # a city's usual score is a mean over about so many of its latest requests
REMEDY = (
    "Check the latest events' place ids, user ids and times. If they are right, `chaml train` learns from them, "
    "and `chaml promote VERSION` accepts the lower score."
)


class UsualScore(BaseModel):
    ndcg: float
    requests: int

    def followed_by(self, score: CityScore) -> "UsualScore":
        requests = self.requests + score.requests
        mean = (self.ndcg * self.requests + score.ndcg * score.requests) / requests
        return UsualScore(ndcg=mean, requests=min(requests, MEMORY))


def usual_scores(earlier: Mapping[str, UsualScore], latest: Mapping[str, CityScore]) -> dict[str, UsualScore]:
    nothing = UsualScore(ndcg=0, requests=0)
    return {**earlier} | {city: earlier.get(city, nothing).followed_by(score) for city, score in latest.items()}


@dataclass(frozen=True)
class Monitoring:
    overall: CityScore
    cities: dict[str, CityScore]
    falls: list[Finding]

    def summary(self) -> str:
        score = self.overall
        return (
            f"On {score.requests:,} requests since its last refresh, the champion's NDCG@10 was {score.ndcg:.3f}, "
            f"and the best rule's {score.best_rule:.3f}."
        )


@one_thread()
def monitor(
    champion: SavedModel, tables: EventTables, cities: Iterable[str], usual: Mapping[str, UsualScore]
) -> Monitoring | None:
    """Score the champion in those of `cities` that it has, each after its last event. None if there is no request."""

    def ranks_in(city: str) -> pd.DataFrame | None:
        events = tables.events(city).read()
        asked = sampled_requests(city, events, champion.facts(city).last_event_us)
        return rank_answers(champion.read_city(city), events, asked).requests if asked.any() else None

    known = [city for city in cities if city in champion.manifest.cities]
    found = [table for table in in_parallel(ranks_in, known) if table is not None]
    if not found:
        return None
    ranks = pd.concat(found, ignore_index=True)
    return Monitoring(CityScore.of(ranks), city_scores(ranks), find_falls(ranks, usual))


def find_falls(ranks: pd.DataFrame, usual: Mapping[str, UsualScore]) -> list[Finding]:
    """Each request is set against its own city's usual score, so that a change in the mix of cities is no fall."""
    expected = {city: score.ndcg for city, score in usual.items() if score.requests >= MIN_REQUESTS}
    table = ranks.assign(ndcg=ndcg(ranks[f"{MODEL}/full"].to_numpy(), 10), usual=ranks["city"].map(expected))
    table = table.dropna(subset="usual")
    falls = [_fall(None, table, FALL), *(_fall(city, rows, FALL_IN_A_CITY) for city, rows in table.groupby("city"))]
    return [finding for finding in (*falls, _behind_the_rule(ranks)) if finding]


def _fall(city: str | None, rows: pd.DataFrame, bound: float) -> Finding | None:
    if len(rows) < MIN_REQUESTS:
        return None
    change = paired_difference((rows["ndcg"] - rows["usual"]).to_numpy(), pd.factorize(rows["user_id"])[0])
    if change.high is None or change.high >= -bound:
        return None
    message = (
        f"The champion's NDCG@10 {f'in {city}' if city else 'over all cities'} fell from its usual "
        f"{rows['usual'].mean():.3f} to {rows['ndcg'].mean():.3f}, on {len(rows):,} new requests."
    )
    return Finding(kind="score_fell", city=city, serious=True, message=message, remedy=REMEDY)


def _behind_the_rule(ranks: pd.DataFrame) -> Finding | None:
    figures = figures_of(ranks)
    if len(ranks) < MIN_REQUESTS or figures.lead.high is None or figures.lead.high >= -FALL:
        return None
    message = (
        f"The champion fell behind the rule {figures.best_rule}: its lead in NDCG@10 is {figures.lead}, "
        f"on {len(ranks):,} new requests."
    )
    return Finding(kind="score_fell", city=None, serious=True, message=message, remedy=REMEDY)
