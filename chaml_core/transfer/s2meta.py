"""s2Meta (Du et al., KDD 2019).

In its inner loop one learned controller makes each update, and another ends them. Meta-training learns both
controllers with the starting weights, and a city adapts with them.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Self

import torch
from pydantic import Field, model_validator
from torch import Tensor, nn
from torch.nn.functional import layer_norm, linear, logsigmoid, relu

from chaml_core.data.city import City
from chaml_core.models.base import RATE_PREFIX, Batch, Episode, Recommender, Weights
from chaml_core.models.layers import lstm_step
from chaml_core.runtime.randomness import draw_index, make_rng, shuffled
from chaml_core.runtime.settings import Settings
from chaml_core.transfer.base import Adaptation, PoolSize, Pretraining
from chaml_core.transfer.checkpointer import Checkpointer, StepRecord
from chaml_core.transfer.single_city import training_episodes
from chaml_core.transfer.weights import optimiser_state, require_finite, restore_optimiser, trainable

# Like learned rates, the controllers travel with the starting weights and are no part of the network.
UPDATE, STOP = RATE_PREFIX + "update.", RATE_PREFIX + "stop."
UPDATE_INPUTS, UPDATE_WIDTH = 3, 16
FORGET_BIAS = 5.0
LOG_RANGE = 10
RATE_SETTINGS = "s2meta.rate or s2meta.local_rate"

LstmState = tuple[Tensor, Tensor]  # an LSTM's output and cell

ROUND = 20  # steps that take turns among the same few cities so that each is loaded once
STOP_RATE_SHARE = 0.5
WEIGHT_DECAY = 1e-5
MAX_GRADIENT = 0.25


class S2MetaConfig(Settings):
    """s2Meta (Du et al., KDD 2019), whose learned controllers make the local updates and decide when to stop."""

    rate: float = Field(default=0.001, gt=0, description="Adam's learning rate; the stop controller gets half of it.")
    local_rate: float = Field(default=0.1, gt=0, lt=1, description="Where the input gates start; the authors use 0.5.")
    min_updates: int = Field(default=4, ge=0, description="Local updates before the stop controller may stop.")
    max_updates: int = Field(default=20, ge=1, description="Most local updates.")
    support_users: int = Field(default=32, ge=1, description="Users drawn afresh for each local update.")
    query_users: int = Field(default=48, ge=1, description="Users in a task's query.")

    @model_validator(mode="after")
    def _leaves_room_to_stop(self) -> Self:
        if self.min_updates > self.max_updates:
            raise ValueError(f"min_updates ({self.min_updates}) must not be above max_updates ({self.max_updates})")
        return self


def controlled(recommender: Recommender) -> list[str]:
    """The P tensors that adapt: the weights and biases of the linear layers."""
    layers = ((path, layer) for path, layer in recommender.network.named_modules() if isinstance(layer, nn.Linear))
    return sorted(name for path, layer in layers for name, _ in layer.named_parameters(path))


def initial_controllers(tensors: int, config: S2MetaConfig, rng: torch.Generator) -> Weights:
    """The update controller has a cell of its own for each tensor, along the first axis."""

    def xavier(*shape: int) -> Tensor:
        return torch.randn(shape, generator=rng) * (2 / (shape[-1] + shape[-2])) ** 0.5

    width, gate_bias = 2 * (tensors + 1), [torch.tensor(config.local_rate).logit().item(), FORGET_BIAS]
    return {
        UPDATE + "state": torch.randn(2, tensors, UPDATE_WIDTH, generator=rng),
        UPDATE + "cell.weight": xavier(tensors, 4 * UPDATE_WIDTH, UPDATE_INPUTS + UPDATE_WIDTH),
        UPDATE + "cell.bias": torch.zeros(tensors, 4 * UPDATE_WIDTH),
        UPDATE + "gates.weight": xavier(tensors, 2, UPDATE_WIDTH),
        UPDATE + "gates.bias": torch.tensor(gate_bias).repeat(tensors, 1),
        STOP + "state": torch.randn(2, width, generator=rng),
        STOP + "cell.weight": xavier(4 * width, tensors + 1 + width),
        STOP + "cell.bias": torch.zeros(4 * width),
        STOP + "out.weight": xavier(1, width),
        STOP + "out.bias": torch.zeros(1),
    }


def hinge(scores: Tensor, batch: Batch) -> Tensor:
    """The mean of max(0, 1 − s⁺ + s⁻), a request's negatives sharing its weight by the places that they stand for."""
    importance_weight = batch.importance_weight[:, 1:]
    weight = batch.weight[:, None] * importance_weight / importance_weight.sum(1, keepdim=True).clamp(min=1e-12)
    return (relu(1 - scores[:, :1] + scores[:, 1:]) * weight).sum() / weight.sum().clamp(min=1e-12)


def log_scale(sizes: Tensor) -> Tensor:
    """φ₁, which brings sizes of very different magnitudes near [-1, 1]."""
    return (sizes.log() / LOG_RANGE).clamp(min=-1)


def stop_logit(weights: Weights, inputs: Tensor, state: LstmState) -> tuple[Tensor, LstmState]:
    """The log-odds of stopping, from `inputs` [P + 1]."""
    logits = linear(torch.cat([inputs, state[0]]), weights[STOP + "cell.weight"], weights[STOP + "cell.bias"])
    state = lstm_step(logits, state[1])
    return linear(state[0], weights[STOP + "out.weight"], weights[STOP + "out.bias"])[0], state


def update_gates(weights: Weights, inputs: Tensor, state: LstmState) -> tuple[Tensor, LstmState]:
    """Each tensor's input gate and forget gate [P, 2], from `inputs` [P, 3]."""

    def layer(name: str, values: Tensor) -> Tensor:
        return (weights[f"{UPDATE}{name}.weight"] @ values[..., None])[..., 0] + weights[f"{UPDATE}{name}.bias"]

    output, cell = lstm_step(layer("cell", torch.cat([inputs, state[0]], 1)), state[1])
    output = layer_norm(output, [UPDATE_WIDTH])
    return layer("gates", output).sigmoid(), (output, cell)


@dataclass(frozen=True)
class InnerLoop:
    weights: Weights  # still attached to the starting weights and the update controller
    declined_stops: list[tuple[Tensor, Weights]]  # the log-odds and the weights at each stop that was not taken


def controlled_steps(
    recommender: Recommender,
    weights: Weights,
    draw_support: Callable[[], Batch | None],
    config: S2MetaConfig,
    rng: torch.Generator,
) -> InnerLoop:
    """θ ← f θ − i g on fresh batches, until the stop controller draws a stop. Gradients count as constants."""
    names, declined_stops = controlled(recommender), []
    updating, stopping = ((weights[part + "state"][0], weights[part + "state"][1]) for part in (UPDATE, STOP))
    for step in range(config.max_updates):
        support = draw_support()
        if support is None:
            break
        local = {name: value.detach().requires_grad_(name in names) for name, value in weights.items()}
        loss = require_finite(hinge(recommender.scores(local, support.inputs, rng), support), RATE_SETTINGS)
        gradients = torch.autograd.grad(loss, [local[name] for name in names], materialize_grads=True)
        loss = loss.detach()

        logit, stopping = stop_logit(weights, log_scale(torch.stack([*map(torch.norm, gradients), loss])), stopping)
        if step >= config.min_updates:
            if torch.rand((), generator=rng).item() < logit.sigmoid().item():
                break
            declined_stops.append((logit, weights))

        clipped = {name: gradient.clamp(-1, 1) for name, gradient in zip(names, gradients, strict=True)}
        sizes = [torch.stack([_rms(clipped[name]), _rms(weights[name]), loss]) for name in names]
        gates, updating = update_gates(weights, log_scale(torch.stack(sizes)), updating)
        weights = weights | {
            name: forget * weights[name] - admit * clipped[name]
            for name, admit, forget in zip(names, gates[:, 0].unbind(), gates[:, 1].unbind(), strict=True)
        }
    return InnerLoop(weights, declined_stops)


def _rms(values: Tensor) -> Tensor:
    return values.detach().norm() / values.numel() ** 0.5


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
