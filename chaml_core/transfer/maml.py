"""MAML's local step and meta-gradient (Eq. 5 and 6)."""

import torch
from torch import Tensor

from chaml_core.models.base import RATE_PREFIX, Batch, Recommender, Weights
from chaml_core.runtime.errors import ChamlError
from chaml_core.transfer.config import AdaptConfig


def trainable(weights: Weights) -> Weights:
    return {name: value.detach().clone().requires_grad_() for name, value in weights.items()}


def frozen(weights: Weights) -> Weights:
    return {name: value.detach().clone() for name, value in weights.items()}


def require_finite(loss: Tensor, setting: str) -> Tensor:
    if not loss.isfinite():
        raise ChamlError(f"Training diverged: the loss is {loss.item()}. Lower {setting}.")
    return loss


def with_learned_rates(recommender: Recommender, weights: Weights, config: AdaptConfig) -> Weights:
    """Add, for each parameter that adapts, the log of a factor on its local rate."""
    names = recommender.adapting(config.scope) if config.learn_rates else []
    return weights | {RATE_PREFIX + name: torch.zeros_like(weights[name]) for name in names}


def local_steps(
    recommender: Recommender,
    weights: Weights,
    support: Batch | None,
    config: AdaptConfig,
    *,
    second_order: bool = False,
    rng: torch.Generator | None = None,
) -> Weights:
    """Eq. 5: θ' from θ, still attached to θ. Without `second_order` the local gradients count as constants."""
    if support is None:
        return weights
    names = recommender.adapting(config.scope)
    for _ in range(config.steps):
        loss = recommender.loss(recommender.scores(weights, support.inputs, rng), support)
        gradients = torch.autograd.grad(
            require_finite(loss, "meta.rate or adapt.rate"),
            [weights[name] for name in names],
            create_graph=second_order,
        )
        weights = descended(weights, dict(zip(names, gradients, strict=True)), config)
    return weights


def descended(weights: Weights, gradients: Weights, config: AdaptConfig) -> Weights:
    weights = dict(weights)
    for name, gradient in gradients.items():
        rate = config.rate * weights[RATE_PREFIX + name].exp() if config.learn_rates else config.rate
        weights[name] = weights[name] - rate * gradient
    return weights


def query_loss(
    recommender: Recommender,
    weights: Weights,
    support: Batch | None,
    query: Batch,
    config: AdaptConfig,
    *,
    second_order: bool,
    rng: torch.Generator | None = None,
) -> tuple[Tensor, Tensor]:
    """One city's term of Eq. 6, whose gradient at `weights` is the meta-gradient; and the query's scores."""
    adapted = local_steps(recommender, weights, support, config, second_order=second_order, rng=rng)
    scores = recommender.scores(adapted, query.inputs, rng)
    return require_finite(recommender.loss(scores, query), "meta.rate or adapt.rate"), scores.detach()
