"""Ranks and what is computed from them. A miss, such as an answer outside the catalogue, has the rank infinity."""

from collections.abc import Callable

import numpy as np
import torch
from pydantic import BaseModel
from torch import Tensor

from chaml_core.runtime.errors import ChamlError

RESAMPLES = 2000


def rank_of_answer(scores: Tensor, is_answer: Tensor) -> Tensor:
    """[R] from `scores` and `is_answer` [R, C], where a score of -inf is padding. Ties count against the model."""
    if scores.isnan().any():
        raise ChamlError("A score is not a number, so the places cannot be ranked.")
    answer = scores.masked_fill(~is_answer, -torch.inf).amax(1, keepdim=True)
    return torch.where(answer[:, 0] > -torch.inf, (scores >= answer).sum(1).double(), torch.inf)


def hit(rank: np.ndarray, k: int) -> np.ndarray:
    return (rank <= k).astype(float)


def ndcg(rank: np.ndarray, k: int) -> np.ndarray:
    return (rank <= k) / np.log2(rank + 1)


METRICS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "hr_at_1": lambda rank: hit(rank, 1),
    "hr_at_5": lambda rank: hit(rank, 5),
    "hr_at_10": lambda rank: hit(rank, 10),
    "ndcg_at_5": lambda rank: ndcg(rank, 5),
    "ndcg_at_10": lambda rank: ndcg(rank, 10),
    "mrr": lambda rank: 1 / rank,
}


def mean_metrics(rank: np.ndarray) -> dict[str, float]:
    return {name: float(metric(rank).mean()) for name, metric in METRICS.items()}


class Difference(BaseModel):
    """A mean difference with its 95% interval, which one user alone cannot give."""

    mean: float
    low: float | None
    high: float | None

    def __str__(self) -> str:
        interval = "no interval" if self.low is None else f"95% interval {self.low:+.3f} to {self.high:+.3f}"
        return f"{self.mean:+.3f} ({interval})"


def paired_difference(differences: np.ndarray, user: np.ndarray) -> Difference:
    """Bootstrap the mean of per-request `differences` by resampling users, whose requests are not independent."""
    user = np.unique(user, return_inverse=True)[1]
    sums, counts = np.bincount(user, differences), np.bincount(user)
    if len(counts) < 2:
        return Difference(mean=differences.mean(), low=None, high=None)
    rng = np.random.default_rng(0)
    draws = (rng.integers(len(counts), size=len(counts)) for _ in range(RESAMPLES))
    low, high = np.quantile([sums[drawn].sum() / counts[drawn].sum() for drawn in draws], [0.025, 0.975])
    return Difference(mean=differences.mean(), low=low, high=high)
