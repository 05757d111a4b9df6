"""The parts that do nothing, as controls."""

from collections.abc import Sequence

from chaml_core.data.city import City
from chaml_core.models.base import Recommender, Weights
from chaml_core.runtime.randomness import make_rng
from chaml_core.transfer.base import Adaptation, PoolSize, Pretraining
from chaml_core.transfer.checkpointer import Checkpointer


class RandomWeights(Pretraining):
    title = "random weights"
    uses_base_cities = False

    def train(
        self, recommender: Recommender, cities: Sequence[City], pool_size: PoolSize, checkpointer: Checkpointer
    ) -> Weights:
        return recommender.initial_weights(make_rng(self.seed, "weights"))


class NoAdaptation(Adaptation):
    def adapt_to(self, city: City, recommender: Recommender, weights: Weights) -> Weights:
        return weights
