"""Which cities and users each meta-step sees: hardness-aware sampling (Eq. 8 and 9) from the curriculum's pool."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from chaml_core.models.base import Episode
from chaml_core.pipeline.config import TrainConfig
from chaml_core.runtime.randomness import draw_index
from chaml_core.transfer.config import TRANSFERS
from chaml_core.transfer.curriculum import pool_size


@dataclass(frozen=True)
class Task:
    city: int  # its place in the curriculum's order
    episode: int
    users: Tensor


@dataclass(frozen=True)
class Hardness:
    """How a task went: for each of its users, in the task's order, and for the whole city."""

    users: Tensor
    city: float

    @classmethod
    def of(cls, task: Task, user: Tensor, hardness: Tensor) -> "Hardness":
        """Average each request's `hardness` over its `user`."""
        sums = torch.bincount(user, hardness)[task.users]
        return cls(sums / torch.bincount(user)[task.users], float(hardness.mean()))


def shuffled(values: Tensor, rng: torch.Generator) -> Tensor:
    return values[torch.randperm(len(values), generator=rng)]


def keep_hardest(
    batch: Tensor, hardness: Tensor, share: float, everyone: Tensor, size: int, rng: torch.Generator
) -> Tensor:
    """Keep the hardest `share` of `batch`, and fill up to `size` from outside it: from within, if none are left."""
    ranked = batch[hardness.argsort(descending=True, stable=True)]
    kept = int(share * len(batch))
    outside = shuffled(everyone[~torch.isin(everyone, batch)], rng)
    return torch.cat([ranked[:kept], outside, shuffled(ranked[kept:], rng)])[:size]


class TaskSampler:
    """`episodes` holds each base city's episodes, in the curriculum's order."""

    def __init__(self, episodes: Sequence[Sequence[Episode]], config: TrainConfig) -> None:
        self._episodes, self._config, self._transfer = episodes, config, TRANSFERS[config.transfer]

    def pool(self, step: int) -> int:
        return pool_size(len(self._episodes), step, self._config)

    def random_tasks(self, step: int, rng: torch.Generator) -> list[Task]:
        cities = shuffled(torch.arange(self.pool(step)), rng)[: self._city_batch(step)]
        return [self._task(city, rng) for city in cities.tolist()]

    def is_user_stage(self, step: int) -> bool:
        """Whether the tasks of `step` come from stage 1 of Algorithm 1, which keeps the cities."""
        return self._transfer.hard_users and step % 2 == 1

    def next_tasks(
        self, step: int, tasks: list[Task], hardness: Sequence[Hardness], rng: torch.Generator
    ) -> list[Task]:
        """The tasks of `step`, given those of the step before and how they went."""
        shares = self._config.hardness
        if self.is_user_stage(step):
            harder = []
            for task, found in zip(tasks, hardness, strict=True):
                everyone = self._episodes[task.city][task.episode].users
                users = keep_hardest(task.users, found.users, shares.keep_users, everyone, len(task.users), rng)
                harder.append(Task(task.city, task.episode, users))
            return harder
        if not self._transfer.hard_cities:
            return self.random_tasks(step, rng)
        batch, found_by_city = torch.tensor([task.city for task in tasks]), torch.tensor([h.city for h in hardness])
        pool = torch.arange(self.pool(step))
        cities = keep_hardest(batch, found_by_city, shares.keep_cities, pool, self._city_batch(step), rng)
        return [self._task(city, rng) for city in cities.tolist()]

    def _city_batch(self, step: int) -> int:
        return min(self._config.meta.city_batch, max(self.pool(step) - self._config.meta.cap_batches, 1))

    def _task(self, city: int, rng: torch.Generator) -> Task:
        episode = draw_index(len(self._episodes[city]), rng)
        users, meta = self._episodes[city][episode].users, self._config.meta
        size = min(meta.user_batch, math.ceil(len(users) / 3)) if meta.cap_batches else meta.user_batch
        return Task(city, episode, shuffled(users, rng)[:size])
