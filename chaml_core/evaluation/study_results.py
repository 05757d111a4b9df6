"""The figures of a study, as its `results.json` holds them."""

from typing import Literal

from pydantic import BaseModel

from chaml_core.evaluation.intervals import Difference

VALID, TARGET = "valid", "target"
HEADLINE = "full/ndcg_at_10"
TRAFFIC = "traffic/{}/ndcg_at_10"
SAMPLED = ["sampled/hr_at_5", "sampled/hr_at_10", "sampled/ndcg_at_5", "sampled/ndcg_at_10"]

Verdict = Literal["better", "worse", "cannot tell"]


class Estimate(BaseModel):
    """One metric of a row. `difference` is this row minus the reference, over the seeds that both finished."""

    mean: float
    spread: float | None  # standard deviation over seeds
    by_seed: list[float]
    difference: Difference | None = None
    verdict: Verdict | None = None
    over_users_alone: bool = False  # one seed, so the interval leaves out how much another would change


class StudyRow(BaseModel):
    name: str
    seeds: list[int] = []  # those that finished
    settings: dict[str, str] = {}  # those that differ within the study
    figures: dict[str, dict[str, Estimate]] = {}  # valid or target -> metric
    seconds: float | None = None  # of a run, on average
    curves: list[dict[int, float]] = []  # for each seed, step -> NDCG@10 on the validation cities


class Failure(BaseModel):
    row: str
    seed: int
    error: str


class PartSize(BaseModel):
    cities: list[str]
    requests: int
    users: int


class Sensitivity(BaseModel):
    """What the study could have found in NDCG@10, going by the row whose difference has the median noise."""

    detectable: float  # the least true difference that it shows four times in five
    seeds_for_half: int | None  # None if there was one seed, or if no study may have enough


class Results(BaseModel):
    format_version: int = 1
    study: str
    description: str
    reference: str
    seeds: list[int]
    settings: dict[str, str]  # those that all rows share
    parts: dict[str, PartSize]
    rows: list[StudyRow]
    rules: list[StudyRow]
    best: str | None  # on the validation cities, among the rows that finished every seed
    as_good: list[str]  # rows that the validation cities cannot tell from the best
    identical: list[str] = []  # those of them that scored as the best does on every validation request
    sensitivity: dict[str, Sensitivity] = {}  # by part; none where every row equals the reference
    failures: list[Failure]
