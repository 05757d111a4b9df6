"""The figures of an evaluation: the model beside the rules, overall and in slices."""

from collections.abc import Mapping, Sequence

import pandas as pd
from pydantic import BaseModel

from chaml_core.evaluation.intervals import Difference
from chaml_core.evaluation.ranks import METHODS, MODEL, PROTOCOLS, CityRanks, candidate_digest
from chaml_core.evaluation.traffic import Traffic, compare, flat_traffic, traffic_figures
from chaml_core.models.rules import RULES
from chaml_core.ranking.metrics import mean_metrics

HISTORY_LENGTHS = {"1-2": (1, 2), "3-9": (3, 9), "10-49": (10, 49), "50+": (50, float("inf"))}
WITHOUT = "without: "  # and a signal's name: the model with that column empty


class Figures(BaseModel):
    """`metrics[protocol][method][metric]` are means over requests, so a city counts by its requests."""

    requests: int
    users: int
    metrics: dict[str, dict[str, dict[str, float]]]
    best_rule: str
    lead: Difference  # of the model over the best rule, in NDCG@10 on the whole catalogue

    def ndcg(self, method: str) -> float:
        return self.metrics["full"][method]["ndcg_at_10"]

    @property
    def verdict(self) -> str:
        if self.lead.low is not None and self.lead.low > 0:
            return "The model beats the best simple rule"
        if self.lead.high is not None and self.lead.high < 0:
            return "The model loses to the best simple rule"
        return "No significant difference from the best simple rule"


class Summary(BaseModel):
    overall: Figures
    by_city: dict[str, Figures]
    by_history: dict[str, Figures]
    by_visit: dict[str, Figures]
    by_traffic: dict[str, Traffic] = {}
    signal_gains: dict[str, Difference] = {}  # NDCG@10 of known users that is lost when the column is empty
    answer_coverage: float  # share of answers that any list could hold; the rest count as misses
    catalogue_coverage: dict[str, float]  # method -> share of the places that are in any of its top tens
    mean_negatives: float  # below 100 where a catalogue is small
    candidate_digest: str
    sampled_from: dict[str, int] = {}  # city -> its held-out requests, where only a sample of them was ranked

    def flat(self) -> dict[str, float]:
        """Metrics under names that carry their protocol, such as `test/full/ndcg_at_10`."""
        flat = flat_metrics(self.overall) | {"test/full/answer_coverage": self.answer_coverage}
        flat["test/sampled/negatives"] = self.mean_negatives
        for method, share in self.catalogue_coverage.items():
            flat[f"{_prefix(method)}/full/catalogue_coverage"] = share
        lengths = {f"history_{name.replace('+', '_up')}": part for name, part in self.by_history.items()}
        for name, part in (lengths | self.by_visit).items():
            flat[f"test/full/{name}/ndcg_at_10"] = part.ndcg(MODEL)
        return flat | flat_traffic("test", self.by_traffic)


def _prefix(method: str) -> str:
    return "test" if method == MODEL else f"rules/{method}"


def flat_metrics(figures: Figures) -> dict[str, float]:
    flat = {
        f"{_prefix(method)}/{protocol}/{name}": value
        for protocol, methods in figures.metrics.items()
        for method, metrics in methods.items()
        for name, value in metrics.items()
    }
    leads = {f"test/full/lead_over_best_rule/{name}": value for name, value in figures.lead if value is not None}
    return flat | leads | {"test/requests": figures.requests}


def figures_of(requests: pd.DataFrame) -> Figures:
    """Compute the figures of these requests. The best rule is picked on them too, which favours the rule."""
    metrics = {p: {m: mean_metrics(requests[f"{m}/{p}"].to_numpy()) for m in METHODS} for p in PROTOCOLS}
    best = max(RULES, key=lambda rule: metrics["full"][rule]["ndcg_at_10"])
    ahead = compare(requests, f"{MODEL}/full", f"{best}/full")
    return Figures(
        requests=len(requests), users=requests["user_id"].nunique(), metrics=metrics, best_rule=best, lead=ahead
    )


def summarise(cities: Sequence[CityRanks], rivals: Mapping[str, str] = {}) -> Summary:
    """Summarise the cities' ranks. `rivals` maps each rival's name to the prefix of its columns."""
    cities = sorted(cities, key=lambda city: city.facts.name)
    requests = pd.concat([city.requests for city in cities], ignore_index=True)

    def slices(masks: dict[str, pd.Series]) -> dict[str, Figures]:
        return {name: figures_of(requests[mask]) for name, mask in masks.items() if mask.any()}

    places = sum(city.facts.places for city in cities)
    return Summary(
        overall=figures_of(requests),
        by_city={city.facts.name: figures_of(city.requests) for city in cities},
        by_history=slices({name: requests["history"].between(*bounds) for name, bounds in HISTORY_LENGTHS.items()}),
        by_visit=slices({"revisits": requests["is_revisit"], "first_visits": ~requests["is_revisit"]}),
        by_traffic=traffic_figures(cities, rivals),
        signal_gains={
            name.removeprefix(WITHOUT).removesuffix("/full"): compare(requests, f"{MODEL}/full", name)
            for name in requests
            if name.startswith(WITHOUT) and name.endswith("/full")
        },
        answer_coverage=requests["reachable"].mean(),
        catalogue_coverage={m: sum(city.facts.recommended[m] for city in cities) / places for m in METHODS},
        mean_negatives=requests["negatives"].mean(),
        candidate_digest=candidate_digest(cities),
        sampled_from={city.facts.name: city.facts.sampled_from for city in cities if city.facts.sampled_from},
    )
