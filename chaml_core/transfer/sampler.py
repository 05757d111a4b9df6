"""Which cities and users each meta-step sees: hardness-aware sampling (Eq. 8 and 9) from the curriculum's pool."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from pydantic import Field
from torch import Tensor

from chaml_core.models.base import Episode
from chaml_core.runtime.randomness import draw_index, shuffled
from chaml_core.runtime.settings import Settings
from chaml_core.transfer.base import PoolSize
from chaml_core.transfer.checkpointer import MetaConfig

MOST_EXTRA_EPISODES = 5


class HardnessConfig(Settings):
    """Users and cities that the model finds hard are kept for the next step."""

    keep_users: float = Field(default=0.25, ge=0, le=1, description="Share of a step's users that is kept.")  # k_u
    keep_cities: float = Field(default=0.25, ge=0, le=1, description="Share of a step's cities that is kept.")  # k_c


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


def keep_hardest(
    batch: Tensor, hardness: Tensor, share: float, everyone: Tensor, size: int, rng: torch.Generator
) -> Tensor:
    """Keep the hardest `share` of `batch`, and fill up to `size` from outside it, or from its rest if none are left."""
    ranked = batch[hardness.argsort(descending=True, stable=True)]
    kept = int(share * len(batch))
    outside = shuffled(everyone[~torch.isin(everyone, batch)], rng)
    return torch.cat([ranked[:kept], outside, shuffled(ranked[kept:], rng)])[:size]


@dataclass(frozen=True)
class TaskSampler:
    episodes: Sequence[Sequence[Episode]]  # of each base city, in the curriculum's order
    pool_size: PoolSize
    meta: MetaConfig
    keep_users: float | None = None  # None turns stage 1 off
    keep_cities: float | None = None  # likewise stage 2
    rich_steps: int = 0  # until this step, a task is the richest of a few episodes

    def random_tasks(self, step: int, rng: torch.Generator) -> list[Task]:
        cities = shuffled(torch.arange(self.pool_size(step)), rng)[: self._city_batch(step)]
        return [self._task(city, step, rng) for city in cities.tolist()]

    def is_user_stage(self, step: int) -> bool:
        """Whether the tasks of `step` come from stage 1 of Algorithm 1, which keeps the cities."""
        return self.keep_users is not None and step % 2 == 1

    def next_tasks(
        self, step: int, tasks: list[Task], hardness: Sequence[Hardness], rng: torch.Generator
    ) -> list[Task]:
        """The tasks of `step`, given those of the step before and how they went."""
        if self.keep_users is not None and self.is_user_stage(step):
            harder = []
            for task, found in zip(tasks, hardness, strict=True):
                everyone = self.episodes[task.city][task.episode].users
                users = keep_hardest(task.users, found.users, self.keep_users, everyone, len(task.users), rng)
                harder.append(Task(task.city, task.episode, users))
            return harder
        if self.keep_cities is None:
            return self.random_tasks(step, rng)
        batch, found_by_city = torch.tensor([task.city for task in tasks]), torch.tensor([h.city for h in hardness])
        pool = torch.arange(self.pool_size(step))
        cities = keep_hardest(batch, found_by_city, self.keep_cities, pool, self._city_batch(step), rng)
        return [self._task(city, step, rng) for city in cities.tolist()]

    def _city_batch(self, step: int) -> int:
        return min(self.meta.city_batch, max(self.pool_size(step) - self.meta.cap_batches, 1))

    def _task(self, city: int, step: int, rng: torch.Generator) -> Task:
        draws = 1 + math.ceil(MOST_EXTRA_EPISODES * max(self.rich_steps - step, 0) / max(self.rich_steps, 1))
        drawn = [draw_index(len(self.episodes[city]), rng) for _ in range(draws)]
        episode = max(drawn, key=lambda index: len(self.episodes[city][index].users))
        users, meta = self.episodes[city][episode].users, self.meta
        size = min(meta.user_batch, math.ceil(len(users) / 3)) if meta.cap_batches else meta.user_batch
        return Task(city, episode, shuffled(users, rng)[:size])
