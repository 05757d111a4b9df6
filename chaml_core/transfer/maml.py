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
    learning_rate: float = Field(default=0.02, alias="rate", gt=0, description="Local learning rate.")  # α
    scope: Literal["all", "head", "city"] = Field(
        default="head", description="What adapts: every weight, the last layer, or one vector for the city."
    )
    learn_rates: bool = Field(default=True, description="Meta-learn a local rate for each parameter.")


class LocalSteps(Adaptation):
    """MAML's own way to adapt: a few steps of gradient descent on one large batch of the city."""

    adapt: AdaptConfig = AdaptConfig()

    def adapt_to(self, city: City, recommender: Recommender, weights: Weights) -> Weights:
        rng = make_rng(self.seed, "adapt", city.name)
        support = recommender.adaptation_batch(city, rng) if self.adapt.steps else None
        return local_steps(recommender, trainable(weights), support, self.adapt)


def with_learned_rates(recommender: Recommender, weights: Weights, config: AdaptConfig) -> Weights:
    """Add, for each parameter that adapts, the log of a factor on its local rate."""
    names = recommender.adapted_names(config.scope) if config.learn_rates else []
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
    names = recommender.adapted_names(config.scope)
    for _ in range(config.steps):
        loss = recommender.loss(recommender.scores(weights, support.inputs, rng), support)
        gradients = torch.autograd.grad(
            require_finite(loss, RATE_SETTINGS),
            [weights[name] for name in names],
            create_graph=second_order,
        )
        weights = descent_step(weights, dict(zip(names, gradients, strict=True)), config)
    return weights


def descent_step(weights: Weights, gradients: Weights, config: AdaptConfig) -> Weights:
    weights = dict(weights)
    for name, gradient in gradients.items():
        log_factor = weights.get(RATE_PREFIX + name)
        learning_rate = config.learning_rate if log_factor is None else config.learning_rate * log_factor.exp()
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
    """One city's term of Eq. 6, whose gradient at `weights` is the meta-gradient; and the query's scores."""
    adapted = local_steps(recommender, weights, support, config, second_order=second_order, rng=rng)
    scores = recommender.scores(adapted, query.inputs, rng)
    return require_finite(recommender.loss(scores, query), RATE_SETTINGS), scores.detach()
