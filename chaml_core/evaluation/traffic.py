"""Figures for each kind of traffic: known users, newcomers, discovery, and all visits together."""

from collections.abc import Mapping, Sequence

import pandas as pd
from pydantic import BaseModel

from chaml_core.evaluation.intervals import Difference, paired_difference
from chaml_core.evaluation.ranks import DISCOVERY, MODEL, CityRanks
from chaml_core.models.rules import NEWCOMER_RULES, RULES
from chaml_core.ranking.metrics import ndcg

KNOWN, NEWCOMERS, ALL = "known", "newcomers", "all"
TITLES = {KNOWN: "Known users", NEWCOMERS: "Newcomers", DISCOVERY: "Discovery", ALL: "All visits"}
BEST_RULES = "best of each"
KEYS = ["city", "row", "user_id"]


def traffic_ranks(cities: Sequence[CityRanks]) -> dict[str, pd.DataFrame]:
    """For each kind that has requests, their KEYS and a column of ranks on the whole catalogue for each method.

    Discovery is the known users' first visits to a place, ranked among the places that are new to them.
    """

    def ranks(table: pd.DataFrame, protocol: str) -> pd.DataFrame:
        names = {name: name.rpartition("/")[0] for name in table if name.endswith(f"/{protocol}")}
        return table[[*KEYS, *names]].rename(columns=names).reset_index(drop=True)

    known = pd.concat([city.requests for city in cities])
    kinds = {KNOWN: ranks(known, "full")}
    if newcomers := [city.newcomers for city in cities if len(city.newcomers)]:
        kinds[NEWCOMERS] = ranks(pd.concat(newcomers), "full")
    if not known["is_revisit"].all():
        kinds[DISCOVERY] = ranks(known[~known["is_revisit"]], DISCOVERY)
    parts = [kinds[kind] for kind in (KNOWN, NEWCOMERS) if kind in kinds]
    parts = [part.assign(**{BEST_RULES: part[_best_rule(part)]}).drop(columns=_rules_in(part)) for part in parts]
    return kinds | {ALL: pd.concat(parts, join="inner", ignore_index=True)}


def _rules_in(ranks: pd.DataFrame) -> list[str]:
    return [name for name in ranks if name in {*RULES, *NEWCOMER_RULES, BEST_RULES}]


def _best_rule(ranks: pd.DataFrame) -> str:
    return max(_rules_in(ranks), key=lambda rule: ndcg(ranks[rule].to_numpy(), 10).mean())


def compare(ranks: pd.DataFrame, first: str, second: str) -> Difference:
    """NDCG@10 of one column of ranks minus another's. A user in two cities is one user."""
    gains = [ndcg(ranks[column].to_numpy(), 10) for column in (first, second)]
    return paired_difference(gains[0] - gains[1], pd.factorize(ranks["user_id"], sort=True)[0])


class Rival(BaseModel):
    ndcg: float
    lead: Difference  # of the model over it


class Traffic(BaseModel):
    """NDCG@10 on the whole catalogue. The best rule is picked on these same requests, which favours the rule."""

    requests: int
    ndcg: float
    best_rule: str
    rule: Rival
    rivals: dict[str, Rival] = {}  # the champion, or somebody's lists

    @classmethod
    def of(cls, ranks: pd.DataFrame, rivals: Mapping[str, str]) -> "Traffic":
        """`rivals` maps a name to its column."""

        def rival(column: str) -> Rival:
            return Rival(ndcg=ndcg(ranks[column].to_numpy(), 10).mean(), lead=compare(ranks, MODEL, column))

        best = _best_rule(ranks)
        return cls(
            requests=len(ranks),
            ndcg=ndcg(ranks[MODEL].to_numpy(), 10).mean(),
            best_rule=best,
            rule=rival(best),
            rivals={name: rival(column) for name, column in rivals.items()},
        )


def traffic_figures(cities: Sequence[CityRanks], rivals: Mapping[str, str] = {}) -> dict[str, Traffic]:
    return {kind: Traffic.of(ranks, rivals) for kind, ranks in traffic_ranks(cities).items()}


def flat_traffic(prefix: str, figures: Mapping[str, Traffic]) -> dict[str, float]:
    flat: dict[str, float] = {}
    for kind, one in figures.items():
        values = {"ndcg_at_10": one.ndcg, "requests": one.requests, "lead_over_best_rule": one.rule.lead.mean}
        flat |= {f"{prefix}/traffic/{kind}/{name}": value for name, value in values.items()}
    return flat
