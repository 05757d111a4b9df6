"""s2Meta (Du et al., KDD 2019): meta-learns the starting weights and both controllers, and adapts a city with them."""

from collections.abc import Sequence
from functools import lru_cache

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from chaml_core.data.city import City
from chaml_core.models.base import Batch, Episode, Recommender, Weights
from chaml_core.pipeline.config import TrainConfig
from chaml_core.runtime.progress import progress
from chaml_core.runtime.randomness import draw_index, make_rng
from chaml_core.transfer.config import S2MetaConfig
from chaml_core.transfer.controllers import (
    RATE_SETTINGS,
    STOP,
    Adaptation,
    controlled,
    controlled_steps,
    hinge,
    initial_controllers,
)
from chaml_core.transfer.course import Course
from chaml_core.transfer.maml import require_finite, trainable
from chaml_core.transfer.meta_state import StepRecord
from chaml_core.transfer.sampler import shuffled
from chaml_core.transfer.single_city import training_episodes

ROUND = 20  # steps between checkpoints, which take turns among the same few cities so that each is loaded once
STOP_RATE_SHARE = 0.5
WEIGHT_DECAY = 1e-5
MAX_GRADIENT = 0.25


def objective(recommender: Recommender, adaptation: Adaptation, query: Batch) -> tuple[Tensor, float]:
    """Q − Σ log(1 − p_t)(Q_t − Q), and Q. The sum is REINFORCE: going on earns the improvement that followed."""
    loss = require_finite(hinge(recommender.scores(adaptation.weights, query.inputs), query), RATE_SETTINGS)
    total = loss
    for logit, weights in adaptation.went_on:
        with torch.no_grad():
            improvement = hinge(recommender.scores(weights, query.inputs), query) - loss
        total = total - logsigmoid(-logit) * improvement
    return total, loss.item()


def train_s2meta(recommender: Recommender, cities: Sequence[City], config: TrainConfig, course: Course) -> None:
    """Run the steps that `course` has not seen. A step is one task, and `meta.city_batch` cities are held at a time."""
    settings, rng = config.s2meta, make_rng(config.seed, "weights")
    initial = recommender.initial_weights(rng) | initial_controllers(len(controlled(recommender)), settings, rng)
    weights = trainable({name: course.kept.get("weights", initial)[name] for name in initial})
    groups = [{"params": [weights[n] for n in weights if n.startswith(STOP) == stops]} for stops in (False, True)]
    optimiser = torch.optim.Adam(groups, weight_decay=WEIGHT_DECAY, foreach=True)
    for name, value in weights.items():
        optimiser.state[value] = course.kept.get(f"moments of {name}", {})

    @lru_cache(config.meta.city_batch)
    def episodes_of(city: int) -> Sequence[Episode]:
        return training_episodes(recommender, cities[city], config.seed)

    for step in progress(range(len(course.record.steps), config.steps), "s2Meta"):
        rng = make_rng(config.seed, "s2meta", step)
        turns = shuffled(torch.arange(len(cities)), make_rng(config.seed, "round", step // ROUND))
        city = int(turns[step % min(config.meta.city_batch, len(cities))])
        episode = episodes_of(city)[draw_index(len(episodes_of(city)), rng)]
        optimiser.zero_grad()
        loss, users = _learn(recommender, weights, episode, settings, rng)
        torch.nn.utils.clip_grad_value_(list(weights.values()), MAX_GRADIENT)
        rate = settings.rate * (1 - (1 - config.meta.final_rate_share) * step / config.steps)
        optimiser.param_groups[0]["lr"], optimiser.param_groups[1]["lr"] = rate, STOP_RATE_SHARE * rate
        optimiser.step()

        course.record.steps.append(StepRecord(loss=loss, pool=len(cities), cities=[city], users=users))
        validate = course.passes_validation(step, step + 1)
        if validate or (step + 1) % ROUND == 0:
            moments = {f"moments of {name}": optimiser.state[value] for name, value in weights.items()}
            course.keep(weights, moments, validate=validate)


def _learn(
    recommender: Recommender, weights: Weights, episode: Episode, config: S2MetaConfig, rng: torch.Generator
) -> tuple[float, int]:
    """Put one task's gradients on `weights`. Returns its query loss and the number of users in its query."""

    def support() -> Batch | None:
        return episode.support(shuffled(episode.users, rng)[: config.support_users], rng)

    users = shuffled(episode.users, rng)[: config.query_users]
    adaptation = controlled_steps(recommender, weights, support, config, rng)
    total, loss = objective(recommender, adaptation, episode.query(users, rng))
    total.backward()
    return loss, len(users)


def adapt_s2meta(recommender: Recommender, start: Weights, city: City, config: TrainConfig) -> Weights:
    """The inner loop on batches from all of the city's samples. The seed and the city's name decide where it stops."""
    rng, episodes = make_rng(config.seed, "adapt", city.name), recommender.episodes(city, config.seed)

    def support() -> Batch | None:
        episode = episodes[draw_index(len(episodes), rng)]
        users = shuffled(episode.users, rng)[: config.s2meta.support_users]
        return episode.mixed(users, rng) if len(users) else None

    return controlled_steps(recommender, start, support, config.s2meta, rng).weights if episodes else start
