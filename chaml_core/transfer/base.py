"""The two halves of a transfer method, which are chosen apart."""

import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Literal

from pydantic import Field

from chaml_core.data.city import City
from chaml_core.models.base import Recommender, Weights
from chaml_core.runtime.settings import Part, Settings
from chaml_core.transfer.checkpointer import Checkpointer, TrainingHistory, Validate

PoolSize = Callable[[int], int]  # step -> how many of the first cities may be drawn


class MetaConfig(Settings):
    """Training on the base cities."""

    rate: float = Field(default=0.012, gt=0, description="Adam's learning rate.")  # β
    final_rate_share: float = Field(default=0.05, ge=0, le=1, description="The rate falls linearly to this share.")
    weight_decay: float = Field(default=0.3, ge=0, description="Decoupled weight decay.")
    second_order: bool = Field(default=True, description="Differentiate through the local steps.")
    city_batch: int = Field(default=4, ge=1, description="Cities in a step.")  # B_c
    user_batch: int = Field(default=256, ge=1, description="Users of each city in a step.")  # B_u
    cap_batches: bool = Field(
        default=True, description="Draw at most a third of a city's users, and leave a city of the pool out."
    )
    rich_episodes_share: float = Field(
        default=0,
        ge=0,
        le=1,
        description="Share of the steps that favour episodes with many users, less and less.",
    )
    averaging: float = Field(
        default=0.1, ge=0, le=1, description="Keep a moving average of the weights over this share of the steps."
    )
    validations: int = Field(default=8, ge=1, description="Checkpoints scored on the validation cities.")
    patience: int = Field(default=0, ge=0, description="Stop after this many of them with no gain; 0 never stops.")
    select_by: Literal["ndcg", "likelihood"] = Field(
        default="likelihood", description="The validation figure that picks the checkpoint."
    )
    select_margin: float = Field(
        default=0.01, ge=0, description="A later checkpoint is kept unless it trails by more than this share of it."
    )

    def rate_share(self, step: int, steps: int) -> float:
        return 1 - (1 - self.final_rate_share) * step / steps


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
        meta = self.meta
        return Checkpointer(
            cities,
            self.steps,
            meta.validations,
            meta.select_by,
            validate,
            path,
            on_validation,
            meta.patience,
            meta.select_margin,
        )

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
        """`weights` must be left as they are."""


@dataclass(frozen=True)
class TransferMethod:
    """A preset: the names of a pretraining and of an adaptation."""

    pretraining: str
    adaptation: str
