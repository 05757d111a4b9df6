"""Algorithm 1: base cities become starting weights. Without local steps and hard sampling it is pooled training."""

import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import torch

from chaml_core.data.city import City
from chaml_core.models.base import RATE_PREFIX, Episode, Recommender, Weights
from chaml_core.pipeline.config import TrainConfig
from chaml_core.runtime.cores import one_thread
from chaml_core.runtime.progress import progress
from chaml_core.runtime.randomness import make_rng
from chaml_core.transfer.config import TRANSFERS
from chaml_core.transfer.maml import frozen, trainable, with_learned_rates
from chaml_core.transfer.meta_gradient import TaskBatch, cities_together, city_by_city
from chaml_core.transfer.meta_state import MetaRecord, MetaState, StepRecord, Validation
from chaml_core.transfer.on_demand import EpisodesOnDemand
from chaml_core.transfer.sampler import Hardness, Task, TaskSampler

SECONDS_BETWEEN_CHECKPOINTS = 2
MAX_GRADIENT_NORM = 5.0
LEARNED_RATE_SPEEDUP = 5  # they are logarithms, with far to go

Validate = Callable[[Weights], tuple[float, float]]


@one_thread()
def meta_train(
    recommender: Recommender,
    cities: Sequence[City],
    config: TrainConfig,
    validate: Validate,
    checkpoint: Path | None = None,
    on_validation: Callable[[MetaRecord], None] = lambda record: None,
) -> tuple[Weights, MetaRecord]:
    """Train on `cities`, easiest first, and return the weights that `validate` (NDCG, likelihood) scores best."""
    episodes = EpisodesOnDemand(recommender, cities, config.seed)
    sampler = TaskSampler(episodes, config)
    state = initial_state(recommender, episodes.names, sampler, config)
    if checkpoint:
        state.restore(checkpoint)
    count = config.meta.validations
    validated_steps = {-(-config.steps * part // count) for part in range(1, count + 1)}
    saved = time.monotonic()
    for step in progress(range(len(state.record.steps), config.steps), "meta-training"):
        meta_step(recommender, episodes, sampler, state, step, config)
        if step + 1 in validated_steps:
            _validate(state, validate, config)
        if checkpoint and (step + 1 in validated_steps or time.monotonic() - saved > SECONDS_BETWEEN_CHECKPOINTS):
            state.save(checkpoint)
            saved = time.monotonic()
        if step + 1 in validated_steps:
            on_validation(state.record)
    return state.best, state.record


def initial_state(recommender: Recommender, names: list[str], sampler: TaskSampler, config: TrainConfig) -> MetaState:
    weights = recommender.initial_weights(make_rng(config.seed, "weights"))
    if TRANSFERS[config.transfer].meta:
        weights = with_learned_rates(recommender, weights, config.adapt)
    weights = trainable(weights)
    rates = [value for name, value in weights.items() if name.startswith(RATE_PREFIX)]
    network = [value for name, value in weights.items() if not name.startswith(RATE_PREFIX)]
    groups = [{"params": network, "weight_decay": config.meta.weight_decay}, {"params": rates, "weight_decay": 0}]
    tasks = sampler.random_tasks(0, make_rng(config.seed, "first tasks"))
    optimiser = torch.optim.AdamW(groups, fused=True)
    return MetaState(MetaRecord(cities=names), weights, frozen(weights), frozen(weights), optimiser, tasks, [])


def meta_step(
    recommender: Recommender,
    episodes: Sequence[Sequence[Episode]],
    sampler: TaskSampler,
    state: MetaState,
    step: int,
    config: TrainConfig,
) -> None:
    """Eq. 6: one update from the tasks in `state`, and the choice of the next ones."""
    rng, meta = make_rng(config.seed, "meta", step), config.meta
    draws = [
        partial(_draw, episodes[task.city][task.episode], task, make_rng(config.seed, "task", step, task.city), config)
        for task in state.tasks
    ]
    learn = city_by_city if recommender.hardware.device == "cpu" else cities_together
    outcomes, gradients = learn(recommender, state.weights, draws, config)
    for value, gradient in zip(state.weights.values(), gradients, strict=True):
        value.grad = gradient
    losses = [outcome.loss for outcome in outcomes]
    hardness = [Hardness.of(task, one.user, one.hardness) for task, one in zip(state.tasks, outcomes, strict=True)]

    rate = meta.rate * (1 - (1 - meta.final_rate_share) * step / config.steps)
    for group, factor in zip(state.optimiser.param_groups, (1, LEARNED_RATE_SPEEDUP), strict=True):
        group["lr"] = rate * factor
    torch.nn.utils.clip_grad_norm_(list(state.weights.values()), MAX_GRADIENT_NORM)
    state.optimiser.step()
    span = max(min(meta.averaging * config.steps, (step + 1) / 3), 1)
    for name, value in state.weights.items():
        state.average[name].lerp_(value.detach(), 1 / span)

    state.record.steps.append(_describe(state, sampler, step, sum(losses) / len(losses)))
    state.previous_tasks, state.tasks = state.tasks, sampler.next_tasks(step + 1, state.tasks, hardness, rng)


def _draw(episode: Episode, task: Task, rng: torch.Generator, config: TrainConfig) -> TaskBatch:
    if not TRANSFERS[config.transfer].meta:
        return TaskBatch(None, episode.mixed(task.users, rng), rng)
    return TaskBatch(
        episode.support(task.users, rng) if config.adapt.steps else None, episode.query(task.users, rng), rng
    )


def _describe(state: MetaState, sampler: TaskSampler, step: int, loss: float) -> StepRecord:
    tasks, before = state.tasks, state.previous_tasks
    cities = [task.city for task in tasks]
    record = StepRecord(loss=loss, pool=sampler.pool(step), cities=cities, users=sum(len(t.users) for t in tasks))
    if sampler.is_user_stage(step):
        pairs = zip(tasks, before, strict=True)
        record.new_users = sum(int((~torch.isin(task.users, old.users)).sum()) for task, old in pairs)
    elif before:
        record.new_cities = len(set(cities) - {task.city for task in before})
    return record


def _validate(state: MetaState, validate: Validate, config: TrainConfig) -> None:
    record = state.record
    ndcg, likelihood = validate(state.average)
    record.validations.append(Validation(step=len(record.steps), ndcg=ndcg, likelihood=likelihood))
    # Among equals, the latest.
    record.best_step = max(reversed(record.validations), key=lambda v: getattr(v, config.meta.select_by)).step
    if record.best_step == len(record.steps):
        state.best = frozen(state.average)
