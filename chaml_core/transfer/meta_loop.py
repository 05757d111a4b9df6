"""Algorithm 1. Without local steps and hard sampling it is pooled training."""

from functools import partial

import torch

from chaml_core.models.base import RATE_PREFIX, Episode, Recommender, network_weights
from chaml_core.runtime.randomness import make_rng
from chaml_core.transfer.checkpointer import State, StepRecord
from chaml_core.transfer.maml import AdaptConfig, with_learned_rates
from chaml_core.transfer.meta_gradient import TaskBatch, batched_gradient, parallel_gradient
from chaml_core.transfer.sampler import Hardness, Task, TaskSampler
from chaml_core.transfer.weights import (
    decay_toward,
    frozen,
    optimiser_state,
    restore_optimiser,
    trainable,
    update_average,
)

MAX_GRADIENT_NORM = 5.0
LEARNED_RATE_SPEEDUP = 5  # they are logarithms, with far to go
_NO_LOCAL_STEPS = AdaptConfig(steps=0, learn_rates=False)


class MetaLearner:
    """With no `adapt`, a task has no support set, and its query holds samples of both kinds."""

    def __init__(
        self, recommender: Recommender, sampler: TaskSampler, adapt: AdaptConfig | None, steps: int, seed: int
    ) -> None:
        self._recommender, self._sampler, self._meta, self._adapt = recommender, sampler, sampler.meta, adapt
        self._steps, self._seed = steps, seed
        initial = recommender.initial_weights(make_rng(seed, "weights"))
        self.weights = trainable(with_learned_rates(recommender, initial, adapt or _NO_LOCAL_STEPS))
        self.average = frozen(self.weights)  # what is validated and kept
        network = {"params": list(network_weights(self.weights).values()), "weight_decay": self._meta.weight_decay}
        rates = [value for name, value in self.weights.items() if name.startswith(RATE_PREFIX)]
        self._optimiser = torch.optim.AdamW([network, {"params": rates, "weight_decay": 0}], fused=True)
        self._tasks = sampler.random_tasks(0, make_rng(seed, "first tasks"))  # of the next step
        self._previous_tasks: list[Task] = []

    def step(self, step: int) -> StepRecord:
        """Eq. 6: one update from the current tasks, and the choice of the next ones."""
        draws = [
            partial(self._draw, self._sampler.episodes[task.city][task.episode], task, step) for task in self._tasks
        ]
        gradient_of = parallel_gradient if self._recommender.hardware.device == "cpu" else batched_gradient
        results, gradients = gradient_of(
            self._recommender, self.weights, draws, self._adapt or _NO_LOCAL_STEPS, self._meta.second_order
        )
        self._update(gradients, step)
        record = self._describe(step, sum(result.loss for result in results) / len(results))
        hardness = [Hardness.of(task, one.user, one.hardness) for task, one in zip(self._tasks, results, strict=True)]
        next_tasks = self._sampler.next_tasks(step + 1, self._tasks, hardness, make_rng(self._seed, "meta", step))
        self._previous_tasks, self._tasks = self._tasks, next_tasks
        return record

    def _draw(self, episode: Episode, task: Task, step: int) -> TaskBatch:
        rng = make_rng(self._seed, "task", step, task.city)
        if self._adapt is None:
            return TaskBatch(None, episode.mixed(task.users, rng), rng)
        support = episode.support(task.users, rng) if self._adapt.steps else None
        return TaskBatch(support, episode.query(task.users, rng), rng)

    def _update(self, gradients: list[torch.Tensor], step: int) -> None:
        for value, gradient in zip(self.weights.values(), gradients, strict=True):
            value.grad = gradient
        learning_rate = self._meta.rate * self._meta.rate_share(step, self._steps)
        learning_rate *= self._meta.pretrained_rate_share if self._recommender.pretrained else 1
        for group, factor in zip(self._optimiser.param_groups, (1, LEARNED_RATE_SPEEDUP), strict=True):
            group["lr"] = learning_rate * factor
        torch.nn.utils.clip_grad_norm_(list(self.weights.values()), MAX_GRADIENT_NORM)
        self._optimiser.step()
        decay_toward(self._recommender.pretrained, self.weights, learning_rate * self._meta.weight_decay)
        update_average(self.average, self.weights, min(self._meta.averaging * self._steps, (step + 1) / 3))

    def _describe(self, step: int, loss: float) -> StepRecord:
        tasks, before = self._tasks, self._previous_tasks
        cities, users = [task.city for task in tasks], sum(len(task.users) for task in tasks)
        record = StepRecord(loss=loss, pool=self._sampler.pool_size(step), cities=cities, users=users)
        if self._sampler.is_user_stage(step):
            pairs = zip(tasks, before, strict=True)
            record.new_users = sum(int((~torch.isin(task.users, old.users)).sum()) for task, old in pairs)
        elif before:
            record.new_cities = len(set(cities) - {task.city for task in before})
        return record

    def state(self) -> State:
        tasks = {"tasks": _as_tensors(self._tasks), "previous_tasks": _as_tensors(self._previous_tasks)}
        return {"weights": self.weights, "average": self.average} | tasks | optimiser_state(self._optimiser)

    def restore(self, state: State) -> None:
        for name, value in self.weights.items():
            value.detach().copy_(state["weights"][name])
        restore_optimiser(self._optimiser, state)
        self.average = state["average"]
        self._tasks, self._previous_tasks = _as_tasks(state["tasks"]), _as_tasks(state["previous_tasks"])


def _as_tensors(tasks: list[Task]) -> dict[str, torch.Tensor]:
    return {str(n): torch.cat([torch.tensor([task.city, task.episode]), task.users]) for n, task in enumerate(tasks)}


def _as_tasks(tensors: dict[str, torch.Tensor]) -> list[Task]:
    rows = [tensors[str(number)] for number in range(len(tensors))]
    return [Task(int(row[0]), int(row[1]), row[2:]) for row in rows]
