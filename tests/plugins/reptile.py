"""A plug-in's transfer method and pacing, written against the public surface alone."""

import torch
from pydantic import Field

from chaml_core.plugins import Adaptation, CurriculumPacing, Pretraining, Settings, StepRecord, TransferMethod, make_rng


class ReptileConfig(Settings):
    inner_rate: float = Field(default=0.1, gt=0, description="Learning rate of the steps on one city.")


def descend(recommender, weights, batch, learning_rate):
    weights = {name: value.detach().requires_grad_() for name, value in weights.items()}
    loss = recommender.loss(recommender.scores(weights, batch.inputs), batch)
    gradients = torch.autograd.grad(loss, list(weights.values()), materialize_grads=True)
    stepped = {
        name: (value - learning_rate * g).detach() for (name, value), g in zip(weights.items(), gradients, strict=True)
    }
    return stepped, loss.item()


class Reptile(Pretraining):
    uses_curriculum = True
    reptile: ReptileConfig = ReptileConfig()

    def train(self, recommender, cities, pool_size, checkpointer):
        weights = checkpointer.state.get("weights") or recommender.initial_weights(make_rng(self.seed, "weights"))
        for step in range(checkpointer.step, self.steps):
            city, inner = step % pool_size(step), weights
            batch = recommender.adaptation_batch(cities[city], make_rng(self.seed, "reptile", step))
            for _ in range(2):
                inner, loss = descend(recommender, inner, batch, self.reptile.inner_rate)
            weights = {name: value.lerp(inner[name], 0.5) for name, value in weights.items()}
            record = StepRecord(loss=loss, pool=pool_size(step), cities=[city], users=len(batch.user.unique()))
            checkpointer.record([record], weights, {"weights": weights}.copy)
        return checkpointer.best_weights


class OneStep(Adaptation):
    reptile: ReptileConfig = ReptileConfig()

    def adapt_to(self, city, recommender, weights):
        batch = recommender.adaptation_batch(city, make_rng(self.seed, "adapt", city.name))
        return descend(recommender, weights, batch, self.reptile.inner_rate)[0]


class Root(CurriculumPacing):
    def share(self, start_share, progress):
        return (start_share**2 + (1 - start_share**2) * progress) ** 0.5


METHOD = TransferMethod(pretraining="reptile", adaptation="one-step")
