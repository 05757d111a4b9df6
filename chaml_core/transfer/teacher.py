"""Teachers, which measure each base city's difficulty (Eq. 10)."""

from collections.abc import Collection
from dataclasses import replace
from typing import Literal

import numpy as np
import torch
from pydantic import BaseModel, Field
from scipy.stats import spearmanr
from torch import Tensor

from chaml_core.data.city import City
from chaml_core.models.base import Recommender, Weights
from chaml_core.ranking.ranker import chunks
from chaml_core.runtime.cores import one_thread
from chaml_core.runtime.randomness import make_rng, shuffled
from chaml_core.runtime.settings import Settings
from chaml_core.transfer.base import TrainingPart
from chaml_core.transfer.single_city import Schedule, train_until_level
from chaml_core.transfer.weights import require_finite

MAX_REQUESTS = 1000
NEGATIVES = 30  # the same number in every city, or a small catalogue would look easy
LEAST_GAIN = 0.005
RATE_SETTING = "teachers.rate"


class TeacherConfig(Settings):
    """A teacher is a network trained on one base city until its score levels off. A high score is an easy city."""

    metric: Literal["auc", "ndcg"] = Field(default="ndcg", description="Score on the held-out samples.")  # Φ
    budget: float = Field(default=0.5, gt=0, description="A teacher's most steps, as a share of `steps`.")
    valid_share: float = Field(default=0.25, gt=0, lt=1, description="Share of the samples, the latest, held out.")
    rate: float = Field(default=0.005, gt=0, description="Adam's learning rate.")


class TeacherResult(BaseModel):
    curve: dict[int, float]  # step -> score
    halves: tuple[float, float]  # the best step's score on each half of the users
    levelled_off: bool

    @property
    def score(self) -> float:
        """Minus the city's difficulty δ."""
        return max(self.curve.values())


class OrderStability(BaseModel):
    """How far the teachers' order can be trusted."""

    agreement: float | None  # Spearman's ρ between the orders from two halves of the users; None under three cities
    teachers: int
    levelled_off: int

    @classmethod
    def of(cls, results: Collection[TeacherResult]) -> "OrderStability":
        halves = np.array([result.halves for result in results])
        can_differ = len(halves) >= 3 and np.ptp(halves, axis=0).all()
        agreement = float(spearmanr(*halves.T).statistic) if can_differ else None
        return cls(agreement=agreement, teachers=len(halves), levelled_off=sum(one.levelled_off for one in results))

    def __str__(self) -> str:
        text = f"{self.levelled_off} of {self.teachers} teachers levelled off"
        text += "." if self.levelled_off == self.teachers else "; raise teachers.budget for the others."
        if self.agreement is not None:
            text += f" Two halves of the users agree on the order at {self.agreement:.2f} (Spearman; 1 is the same)."
        return text


def auc(scores: Tensor, is_negative: Tensor) -> Tensor:
    """[R] the share of its negatives that each answer, in column 0 of `scores` [R, 1 + N], beats. A tie counts half."""
    wins = ((scores[:, :1] - scores[:, 1:]).sign() + 1) / 2
    return ((wins * is_negative).sum(1) / is_negative.sum(1)).nan_to_num(0.5)


def ndcg(scores: Tensor, is_negative: Tensor) -> Tensor:
    """Return each answer's NDCG [R] with no cut-off. Ties count against the answer."""
    return 1 / (2 + ((scores[:, 1:] >= scores[:, :1]) & is_negative).sum(1)).log2()


def split_latest(city: City, share: float) -> tuple[City, Tensor]:
    """Return the city as it was before the latest `share` of its samples, and the rows of those samples."""
    time, is_sample = city.visits.time, city.is_support | city.is_query
    times = time[is_sample].sort().values
    before = time < times[min(int((1 - share) * len(times)), len(times) - 1)]
    masks = {name: getattr(city, name) & before for name in ("seen", "is_support", "is_query")}
    return replace(city, **masks), (is_sample & ~before).nonzero()[:, 0]


class Teacher(TrainingPart):
    teachers: TeacherConfig = TeacherConfig()

    @one_thread()
    def train(self, city: City, recommender: Recommender) -> TeacherResult:
        """The seed draws the weights and the batches. What is held out depends on the city alone."""
        config, visits, rng = self.teachers, city.visits, make_rng("held out", city.name)
        earlier, rows = split_latest(city, config.valid_share)
        rows = shuffled(rows, rng)[:MAX_REQUESTS].sort().values
        answer = visits.place[rows, None]
        negatives = torch.randint(len(visits.places), (len(rows), NEGATIVES), generator=rng)
        lists, statistics = torch.cat([answer, negatives], 1), recommender.statistics(earlier)
        inputs = [
            recommender.inputs(statistics, visits, visits.requests[rows[part]], lists[part])
            for part in chunks(len(rows), NEGATIVES, recommender.pairs_at_once)
        ]

        def by_request(weights: Weights) -> Tensor:
            scores = torch.cat(list(map(recommender.scorer(weights), inputs)))
            require_finite(scores.sum(), RATE_SETTING)
            return {"auc": auc, "ndcg": ndcg}[config.metric](scores, negatives != answer)

        fit = train_until_level(
            recommender,
            recommender.initial_weights(make_rng(self.seed, "teacher")),
            [(episode, episode.users) for episode in recommender.episodes(earlier, self.seed)],
            lambda weights: float(by_request(weights).mean()),
            Schedule(self.share_of_steps(config.budget), config.rate, RATE_SETTING, least_gain=LEAST_GAIN),
            make_rng(self.seed, "teach", city.name),
        )
        best, in_first = by_request(fit.weights), visits.user[rows] % 2 == 0
        first, second = (float(best[half].mean().nan_to_num(float(best.mean()))) for half in (in_first, ~in_first))
        return TeacherResult(curve=fit.curve, halves=(first, second), levelled_off=fit.levelled_off)
