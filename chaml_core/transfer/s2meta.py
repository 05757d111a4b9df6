"""s2Meta (Du et al., KDD 2019): meta-learns the starting weights and both controllers, and adapts a city with them."""

from collections.abc import Sequence
from functools import lru_cache

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from chaml_core.data.city import City
from chaml_core.models.base import Batch, Episode, Recommender, Weights
from chaml_core.runtime.randomness import draw_index, make_rng, shuffled
from chaml_core.transfer.base import Adaptation, PoolSize, Pretraining
from chaml_core.transfer.checkpointer import Checkpointer, StepRecord
from chaml_core.transfer.controllers import (
    RATE_SETTINGS,
    STOP,
    InnerLoop,
    S2MetaConfig,
    controlled,
    controlled_steps,
    hinge,
    initial_controllers,
)
from chaml_core.transfer.single_city import training_episodes
from chaml_core.transfer.weights import optimiser_state, require_finite, restore_optimiser, trainable

ROUND = 20  # steps that take turns among the same few cities so that each is loaded once
STOP_RATE_SHARE = 0.5
WEIGHT_DECAY = 1e-5
MAX_GRADIENT = 0.25


def objective(recommender: Recommender, inner: InnerLoop, query: Batch) -> tuple[Tensor, float]:
    """Q − Σ log(1 − p_t)(Q_t − Q), and Q. The sum is REINFORCE: going on earns the improvement that followed."""
    loss = require_finite(hinge(recommender.scores(inner.weights, query.inputs), query), RATE_SETTINGS)
    total = loss
    for logit, weights in inner.declined_stops:
        with torch.no_grad():
            improvement = hinge(recommender.scores(weights, query.inputs), query) - loss
        total = total - logsigmoid(-logit) * improvement
    return total, loss.item()


def _backpropagate(
    recommender: Recommender, weights: Weights, episode: Episode, config: S2MetaConfig, rng: torch.Generator
) -> tuple[float, int]:
    """Put one task's gradients on `weights`. Returns its query loss and the number of users in its query."""

    def support() -> Batch | None:
        return episode.support(shuffled(episode.users, rng)[: config.support_users], rng)

    users = shuffled(episode.users, rng)[: config.query_users]
    inner = controlled_steps(recommender, weights, support, config, rng)
    total, loss = objective(recommender, inner, episode.query(users, rng))
    total.backward()
    return loss, len(users)


class S2Meta(Pretraining):
    """A step is one task, and `meta.city_batch` cities are held at a time."""

    title = "meta-training"
    s2meta: S2MetaConfig = S2MetaConfig()

    def train(
        self, recommender: Recommender, cities: Sequence[City], pool_size: PoolSize, checkpointer: Checkpointer
    ) -> Weights:
        config, rng = self.s2meta, make_rng(self.seed, "weights")
        initial = recommender.initial_weights(rng) | initial_controllers(len(controlled(recommender)), config, rng)
        weights = trainable({name: checkpointer.state.get("weights", initial)[name] for name in initial})
        of_stop = [value for name, value in weights.items() if name.startswith(STOP)]
        others = [value for name, value in weights.items() if not name.startswith(STOP)]
        optimiser = torch.optim.Adam([{"params": others}, {"params": of_stop}], weight_decay=WEIGHT_DECAY, foreach=True)
        restore_optimiser(optimiser, checkpointer.state)

        @lru_cache(self.meta.city_batch)
        def episodes_of(city: int) -> Sequence[Episode]:
            return training_episodes(recommender, cities[city], self.seed)

        for step in checkpointer.steps_left("s2Meta"):
            rng = make_rng(self.seed, "s2meta", step)
            turns = shuffled(torch.arange(len(cities)), make_rng(self.seed, "round", step // ROUND))
            city = int(turns[step % min(self.meta.city_batch, len(cities))])
            episode = episodes_of(city)[draw_index(len(episodes_of(city)), rng)]
            optimiser.zero_grad()
            loss, users = _backpropagate(recommender, weights, episode, config, rng)
            torch.nn.utils.clip_grad_value_(list(weights.values()), MAX_GRADIENT)
            learning_rate = config.rate * self.meta.rate_share(step, self.steps)
            for group, factor in zip(optimiser.param_groups, (1, STOP_RATE_SHARE), strict=True):
                group["lr"] = factor * learning_rate
            optimiser.step()
            record = StepRecord(loss=loss, pool=len(cities), cities=[city], users=users)
            checkpointer.record([record], weights, lambda: {"weights": weights} | optimiser_state(optimiser))
        return checkpointer.best_weights


class ControlledSteps(Adaptation):
    """The inner loop on batches from all of the city's samples. The seed and the city's name decide where it stops."""

    needs_pretraining = S2Meta
    s2meta: S2MetaConfig = S2MetaConfig()

    def adapt_to(self, city: City, recommender: Recommender, weights: Weights) -> Weights:
        rng, episodes = make_rng(self.seed, "adapt", city.name), recommender.episodes(city, self.seed)

        def support() -> Batch | None:
            episode = episodes[draw_index(len(episodes), rng)]
            users = shuffled(episode.users, rng)[: self.s2meta.support_users]
            return episode.mixed(users, rng) if len(users) else None

        return controlled_steps(recommender, weights, support, self.s2meta, rng).weights if episodes else weights
