"""MAML's local step and meta-gradient (Eq. 5 and 6)."""

from typing import Literal

import torch
from pydantic import Field
from torch import Tensor

from chaml_core.data.city import City
from chaml_core.models.base import RATE_PREFIX, Batch, Recommender, Weights
from chaml_core.runtime.randomness import make_rng
from chaml_core.runtime.settings import Settings
from chaml_core.transfer.base import Adaptation
from chaml_core.transfer.weights import require_finite, trainable

RATE_SETTINGS = "meta.rate or adapt.rate"


class AdaptConfig(Settings):
    """Local steps fit the starting weights to one city. Meta-training rehearses them."""

    steps: int = Field(default=1, ge=0, description="Local steps; 0 leaves the starting weights as they are.")
    rate: float = Field(default=0.02, gt=0, description="Local learning rate.")  # α
    scope: Literal["all", "head", "city"] = Field(
        default="head", description="What adapts: every weight, the last layer, or one vector for the city."
    )
    learn_rates: bool = Field(default=True, description="Meta-learn a local rate for each parameter.")
    support_loss: bool = Field(
        default=True, description="Meta-training also learns from samples that are only ever support, as others do."
    )


class LocalSteps(Adaptation):
    """MAML's own way to adapt: a few steps of gradient descent on one large batch of the city."""

    adapt: AdaptConfig = AdaptConfig()

    def adapt_to(self, city: City, recommender: Recommender, weights: Weights) -> Weights:
        rng = make_rng(self.seed, "adapt", city.name)
        support = recommender.adaptation_batch(city, rng) if self.adapt.steps else None
        return local_steps(recommender, trainable(weights), support, self.adapt)[0]


def with_learned_rates(recommender: Recommender, weights: Weights, config: AdaptConfig) -> Weights:
    """Add, for each parameter that adapts, the log of a factor on its local rate."""
    names = recommender.adapted_names(config.scope) if config.learn_rates else []
    return weights | {RATE_PREFIX + name: torch.zeros_like(weights[name]) for name in names}


def local_steps(
    recommender: Recommender,
    weights: Weights,
    support: Batch | None,
    config: AdaptConfig,
    second_order: bool = False,
    rng: torch.Generator | None = None,
) -> tuple[Weights, list[Tensor]]:
    """Eq. 5: return θ', still attached to θ, and the loss before each step. At first order gradients are constants."""
    if support is None:
        return weights, []
    names, losses = recommender.adapted_names(config.scope), []
    for _ in range(config.steps):
        loss = recommender.loss(recommender.scores(weights, support.inputs, rng), support)
        losses.append(require_finite(loss, RATE_SETTINGS))
        gradients = torch.autograd.grad(
            loss,
            [weights[name] for name in names],
            create_graph=second_order,
            retain_graph=second_order or config.support_loss,
        )
        weights = descent_step(weights, dict(zip(names, gradients, strict=True)), config)
    return weights, losses


def support_share(recommender: Recommender, support: Batch | None, query: Batch, config: AdaptConfig) -> float:
    """Return the support set's share of a task's loss. Eq. 6 gives it none, so 2 samples in 5 would go unused."""
    if support is None or not (config.steps and config.support_loss) or recommender.queries_cover_support:
        return 0.0
    return len(support) / (len(support) + len(query))


def descent_step(weights: Weights, gradients: Weights, config: AdaptConfig) -> Weights:
    weights = dict(weights)
    for name, gradient in gradients.items():
        log_factor = weights.get(RATE_PREFIX + name)
        learning_rate = config.rate if log_factor is None else config.rate * log_factor.exp()
        weights[name] = weights[name] - learning_rate * gradient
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
    """Return one city's term of Eq. 6, whose gradient at `weights` is the meta-gradient, and the query's scores."""
    adapted, support_losses = local_steps(recommender, weights, support, config, second_order, rng)
    scores = recommender.scores(adapted, query.inputs, rng)
    loss = require_finite(recommender.loss(scores, query), RATE_SETTINGS)
    if share := support_share(recommender, support, query, config):
        loss = loss.lerp(support_losses[0], share)
    return loss, scores.detach()
