"""Ranks and what is computed from them. A miss, such as an answer outside the catalogue, has the rank infinity."""

from collections.abc import Callable, Iterable

import numpy as np
import torch
from torch import Tensor

from chaml_core.ranking.ranker import Scored
from chaml_core.runtime.errors import ChamlError

LIST_LENGTH = 10


def rank_of_answer(scores: Tensor, is_answer: Tensor) -> Tensor:
    """Rank each answer [R] from `scores` and `is_answer` [R, C]. A score of -inf is padding, and ties count against."""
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


def full_ranks(ranked: Iterable[Scored], answer: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """From what `Ranker.rank` yields: each answer's rank and log-softmax, and the places of all the top tens."""
    ranks, likelihoods, recommended = [], [], []
    for part, places, scores in ranked:
        is_answer = places == answer[part, None]
        ranks.append(rank_of_answer(scores, is_answer))
        likelihoods.append(scores.masked_fill(~is_answer, -torch.inf).amax(1) - scores.logsumexp(1))
        best = scores.topk(min(LIST_LENGTH, places.shape[1]))
        recommended.append(places.gather(1, best.indices)[best.values.isfinite()].unique())
    return torch.cat(ranks), torch.cat(likelihoods), torch.cat(recommended).unique()
