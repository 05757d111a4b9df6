"""The two halves of a transfer method, which are chosen apart, and a control for each that does nothing."""

import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from chaml_core.data.city import City
from chaml_core.models.base import Recommender, Weights
from chaml_core.runtime.randomness import make_rng
from chaml_core.runtime.settings import Part
from chaml_core.transfer.checkpointer import Checkpointer, MetaConfig, TrainingHistory, Validate

PoolSize = Callable[[int], int]  # step -> how many of the first cities may be drawn


class TrainingPart(Part):
    """A part that trains: its budget scales with `steps`, and its random streams are named by `seed`."""

    steps: int
    seed: int

    def share_of_steps(self, budget: float) -> int:
        return math.ceil(budget * self.steps)


class Pretraining(TrainingPart):
    """How base cities become starting weights."""

    title: ClassVar[str] = "pretraining"  # of its task in Prefect
    uses_base_cities: ClassVar[bool] = True
    uses_curriculum: ClassVar[bool] = False  # else `cities` go by name, and the pool is always whole

    meta: MetaConfig = MetaConfig()

    def checkpointer(
        self,
        cities: Sequence[str],
        validate: Validate,
        path: Path | None = None,
        on_validation: Callable[[TrainingHistory], object] = lambda history: None,
    ) -> Checkpointer:
        return Checkpointer(cities, self.steps, self.meta, validate, path, on_validation)

    @abstractmethod
    def train(
        self, recommender: Recommender, cities: Sequence[City], pool_size: PoolSize, checkpointer: Checkpointer
    ) -> Weights:
        """Take `checkpointer.steps_left`, and return `checkpointer.best_weights`.

        Indexing `cities` loads one, so hold only those that are in use.
        """


class Adaptation(TrainingPart):
    """How starting weights become one city's weights (Eq. 2)."""

    needs_pretraining: ClassVar[type] = Pretraining  # if it reads what only one kind learns

    @abstractmethod
    def adapt_to(self, city: City, recommender: Recommender, weights: Weights) -> Weights:
        """Return the city's weights, and leave `weights` as they are."""


@dataclass(frozen=True)
class TransferMethod:
    """A preset: the names of a pretraining and of an adaptation."""

    pretraining: str
    adaptation: str


class NoPretraining(Pretraining):
    """The weights stay as they start: random, or pretrained."""

    title = "starting weights"
    uses_base_cities = False

    def train(
        self, recommender: Recommender, cities: Sequence[City], pool_size: PoolSize, checkpointer: Checkpointer
    ) -> Weights:
        return recommender.initial_weights(make_rng(self.seed, "weights"))


class NoAdaptation(Adaptation):
    def adapt_to(self, city: City, recommender: Recommender, weights: Weights) -> Weights:
        return weights
