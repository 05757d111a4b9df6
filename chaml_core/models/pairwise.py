"""The paper's training samples (Eq. 1): each answer with one negative, under binary cross-entropy."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import softplus

from chaml_core.data.city import City
from chaml_core.data.history import RowsByUser, ragged
from chaml_core.models.base import Batch, Episode, Recommender, Statistics, Weights

NEGATIVE_TRIES = 8
MAX_ADAPTATION_SAMPLES = 4096
FULL_TASK_USERS = 256  # the paper's B_u


def draw_negatives(city: City, rows: Tensor, rng: torch.Generator) -> tuple[Tensor, Tensor]:
    """Draw a place for each sample that is neither its answer nor in its history, and say whether one was found.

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
        """Start embeddings at a place vector's variance of 1. At Xavier's scale the place vectors drown them out."""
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
        return self.training_batch(city, self.statistics(city), rows, rng) if len(rows) else None

    def training_batch(self, city: City, statistics: Statistics, rows: Tensor, rng: torch.Generator) -> Batch:
        """Pair the answer of each of the events `rows` with one negative."""
        visits, ones = city.visits, torch.ones(len(rows))
        negative, found = draw_negatives(city, rows, rng)
        inputs = self.inputs(statistics, visits, visits.requests[rows], torch.stack([visits.place[rows], negative], 1))
        return Batch(inputs, visits.user[rows], ones, torch.stack([ones, found.float()], 1))

    def loss(self, scores: Tensor, batch: Batch) -> Tensor:
        """Cross-entropy, as the mean over positive and negative rows."""
        counts = batch.importance_weight * batch.weight[:, None]
        return (softplus(-_margins(scores)) * counts).sum() / counts.sum()

    def hardness(self, scores: Tensor, batch: Batch) -> Tensor:
        """One minus the accuracy (section 3.3.2)."""
        return ((_margins(scores) <= 0) * batch.importance_weight).sum(1) / batch.importance_weight.sum(1)

    def task_weight(self, query: Batch) -> float:
        """Weigh a task by its samples. A tiny city that counted as much as a large one would be memorised."""
        return len(query) / (FULL_TASK_USERS * self.query_samples)


def _margins(scores: Tensor) -> Tensor:
    return torch.cat([scores[:, :1], -scores[:, 1:]], 1)


class SampleEpisode:
    """A whole city, with each user's samples split into support and query."""

    def __init__(self, recommender: PairwiseRecommender, city: City) -> None:
        self._recommender = recommender
        self._batch = partial(recommender.training_batch, city, recommender.statistics(city))
        # Under the paper's split a target city has only support samples, and trains on those.
        is_query = city.is_query if city.is_query.any() else city.is_support
        self._support, self._query = (RowsByUser(city.visits, rows) for rows in (city.is_support, is_query))
        self.users = self._query.counts.nonzero()[:, 0]

    def support(self, users: Tensor, rng: torch.Generator) -> Batch | None:
        rows = self._draw(self._support, users, self._recommender.support_samples, rng)
        return self._batch(rows, rng) if len(rows) else None

    def query(self, users: Tensor, rng: torch.Generator) -> Batch:
        return self._batch(self._draw(self._query, users, self._recommender.query_samples, rng), rng)

    def mixed(self, users: Tensor, rng: torch.Generator) -> Batch:
        support = self._draw(self._support, users, self._recommender.support_samples, rng)
        query = self._draw(self._query, users, self._recommender.query_samples, rng)
        return self._batch(torch.cat([support, query]), rng)

    def _draw(self, rows: RowsByUser, users: Tensor, count: int, rng: torch.Generator) -> Tensor:
        """Draw up to `count` of each user's `rows`, as a run that starts at random and wraps around."""
        have = rows.counts[users]
        user, within = ragged(have.clamp(max=count))
        start = torch.randint(2**31, (len(users),), generator=rng)
        return rows.at(users[user], (start[user] + within) % have[user])
