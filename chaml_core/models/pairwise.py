"""The paper's training samples (Eq. 1): each answer with one negative, under binary cross-entropy."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import softplus

from chaml_core.data.city import City
from chaml_core.data.history import RowsByUser, ragged
from chaml_core.models.base import Batch, Episode, Recommender, Weights

NEGATIVE_TRIES = 8
MAX_ADAPTATION_SAMPLES = 4096
FULL_TASK_USERS = 256  # the paper's B_u


def draw_negatives(city: City, rows: Tensor, rng: torch.Generator) -> tuple[Tensor, Tensor]:
    """One place of the city for each sample, neither its answer nor in its history, and whether one was found.

    The tries are counted, so a user who has been everywhere costs a negative and not an endless loop.
    """
    visits = city.visits
    tries = torch.randint(len(visits.places), (len(rows), NEGATIVE_TRIES), generator=rng)
    allowed = ~visits.visited_before(rows, tries) & (tries != visits.place[rows, None])
    first = allowed.byte().argmax(1, keepdim=True)
    return tries.gather(1, first)[:, 0], allowed.any(1)


class PairwiseRecommender(Recommender):
    support_samples = 2  # of each user of a task
    query_samples = 3
    queries_cover_support = False
    embedding_tables: tuple[str, ...] = ()  # weights whose rows are read beside the place vectors

    def initial_weights(self, rng: torch.Generator) -> Weights:
        """Embeddings start with a place vector's variance of 1. At Xavier's, its squared norm is 50 times theirs."""
        weights = super().initial_weights(rng)
        for name in self.embedding_tables:
            if name in weights:
                weights[name].normal_(generator=rng)
        return weights

    def episodes(self, city: City, seed: int) -> Sequence[Episode]:
        episode = SampleEpisode(self, city)
        return [episode] if len(episode.users) else []

    def adaptation_batch(self, city: City, rng: torch.Generator) -> Batch | None:
        rows = (city.seen & (city.is_support | city.is_query)).nonzero()[:, 0]
        rows = rows[torch.randperm(len(rows), generator=rng)[:MAX_ADAPTATION_SAMPLES]]
        return SampleEpisode(self, city).batch(rows, rng) if len(rows) else None

    def loss(self, scores: Tensor, batch: Batch) -> Tensor:
        """Cross-entropy, as the mean over positive and negative rows."""
        counts = batch.importance_weight * batch.weight[:, None]
        return (softplus(-_margins(scores)) * counts).sum() / counts.sum()

    def hardness(self, scores: Tensor, batch: Batch) -> Tensor:
        """One minus the accuracy (section 3.3.2)."""
        return ((_margins(scores) <= 0) * batch.importance_weight).sum(1) / batch.importance_weight.sum(1)

    def task_weight(self, query: Batch) -> float:
        """Every sample counts alike, as in the relay. A tiny city that counted as much would be learnt by heart."""
        return len(query) / (FULL_TASK_USERS * self.query_samples)


def _margins(scores: Tensor) -> Tensor:
    return torch.cat([scores[:, :1], -scores[:, 1:]], 1)


class SampleEpisode:
    """A whole city, with each user's samples split into support and query."""

    def __init__(self, recommender: PairwiseRecommender, city: City) -> None:
        self._recommender, self._city = recommender, city
        self._statistics = recommender.statistics(city)
        # Under the paper's split a target city has only support samples, and trains on those.
        is_query = city.is_query if city.is_query.any() else city.is_support
        self._support, self._query = (RowsByUser(city.visits, rows) for rows in (city.is_support, is_query))
        self.users = self._query.counts.nonzero()[:, 0]

    def support(self, users: Tensor, rng: torch.Generator) -> Batch | None:
        rows = self._draw(self._support, users, self._recommender.support_samples, rng)
        return self.batch(rows, rng) if len(rows) else None

    def query(self, users: Tensor, rng: torch.Generator) -> Batch:
        return self.batch(self._draw(self._query, users, self._recommender.query_samples, rng), rng)

    def mixed(self, users: Tensor, rng: torch.Generator) -> Batch:
        support = self._draw(self._support, users, self._recommender.support_samples, rng)
        return self.batch(
            torch.cat([support, self._draw(self._query, users, self._recommender.query_samples, rng)]), rng
        )

    def batch(self, rows: Tensor, rng: torch.Generator) -> Batch:
        visits = self._city.visits
        negative, found = draw_negatives(self._city, rows, rng)
        candidates = torch.stack([visits.place[rows], negative], 1)
        inputs = self._recommender.inputs(self._statistics, visits, visits.requests[rows], candidates)
        ones = torch.ones(len(rows))
        return Batch(inputs, visits.user[rows], ones, torch.stack([ones, found.float()], 1))

    def _draw(self, rows: RowsByUser, users: Tensor, count: int, rng: torch.Generator) -> Tensor:
        """Up to `count` of each user's `rows`: a run that starts anywhere and wraps around."""
        have = rows.counts[users]
        user, within = ragged(have.clamp(max=count))
        start = torch.randint(2**31, (len(users),), generator=rng)
        return rows.at(users[user], (start[user] + within) % have[user])
