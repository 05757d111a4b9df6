"""s2Meta's inner loop (Du et al., KDD 2019): one learned controller makes each update, and another ends them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import torch
from pydantic import Field, model_validator
from torch import Tensor, nn
from torch.nn.functional import layer_norm, linear, relu

from chaml_core.models.base import RATE_PREFIX, Batch, Recommender, Weights
from chaml_core.models.layers import lstm_step
from chaml_core.runtime.settings import Settings
from chaml_core.transfer.weights import require_finite

# Like learned rates, the controllers travel with the starting weights and are no part of the network.
UPDATE, STOP = RATE_PREFIX + "update.", RATE_PREFIX + "stop."
UPDATE_INPUTS, UPDATE_WIDTH = 3, 16
FORGET_BIAS = 5.0
LOG_RANGE = 10
RATE_SETTINGS = "s2meta.rate or s2meta.local_rate"

State = tuple[Tensor, Tensor]  # an LSTM's output and cell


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


def stop_logit(weights: Weights, inputs: Tensor, state: State) -> tuple[Tensor, State]:
    """The log-odds of stopping, from `inputs` [P + 1]."""
    logits = linear(torch.cat([inputs, state[0]]), weights[STOP + "cell.weight"], weights[STOP + "cell.bias"])
    state = lstm_step(logits, state[1])
    return linear(state[0], weights[STOP + "out.weight"], weights[STOP + "out.bias"])[0], state


def update_gates(weights: Weights, inputs: Tensor, state: State) -> tuple[Tensor, State]:
    """Each tensor's input gate and forget gate [P, 2], from `inputs` [P, 3]."""

    def layer(name: str, values: Tensor) -> Tensor:
        return (weights[f"{UPDATE}{name}.weight"] @ values[..., None])[..., 0] + weights[f"{UPDATE}{name}.bias"]

    output, cell = lstm_step(layer("cell", torch.cat([inputs, state[0]], 1)), state[1])
    output = layer_norm(output, [UPDATE_WIDTH])
    return layer("gates", output).sigmoid(), (output, cell)


@dataclass(frozen=True)
class InnerLoop:
    weights: Weights  # still attached to the starting weights and the update controller
    declined_stops: list[
        tuple[Tensor, Weights]
    ]  # at each chance to stop that was not taken: its log-odds, and the weights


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
