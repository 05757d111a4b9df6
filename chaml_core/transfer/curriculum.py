"""The order of the base cities (Eq. 10), and how many of them may be drawn at each step (Eq. 11)."""

import math
from abc import abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Self

from pydantic import Field

from chaml_core.runtime.randomness import make_seed
from chaml_core.runtime.registry import NameIn, Registry
from chaml_core.runtime.settings import Part, Settings


@dataclass(frozen=True)
class CityProfile:
    """The facts that an order may sort by. Counts are of the city's training part."""

    name: str
    events: int
    users: int
    places: int
    teacher_score: float = math.nan  # minus the difficulty δ; only for an order that `needs_teachers`


class CurriculumOrder(Part):
    """Which base cities join the pool first."""

    needs_teachers: ClassVar[bool] = False

    @abstractmethod
    def sort_key(self, city: CityProfile) -> float:
        """Return a city's key. The city with the lowest comes first."""

    def sort(self, cities: Iterable[CityProfile]) -> list[str]:
        """Return the cities' names in order. Ties go by name."""
        return [city.name for city in sorted(cities, key=lambda city: (self.sort_key(city), city.name))]


class EasiestFirst(CurriculumOrder):
    needs_teachers = True

    def sort_key(self, city: CityProfile) -> float:
        return -city.teacher_score


class HardestFirst(CurriculumOrder):
    needs_teachers = True

    def sort_key(self, city: CityProfile) -> float:
        return city.teacher_score


class LargestFirst(CurriculumOrder):
    def sort_key(self, city: CityProfile) -> float:
        return -city.events


class RandomOrder(CurriculumOrder):
    seed: int

    def sort_key(self, city: CityProfile) -> float:
        return make_seed(self.seed, "order", city.name)


class CurriculumPacing(Part):
    """How the pool grows."""

    @abstractmethod
    def share(self, start_share: float, progress: float) -> float:
        """The pool's share of the cities, from ξ and the part of the way to step η, in [0, 1)."""


class SingleStep(CurriculumPacing):
    def share(self, start_share: float, progress: float) -> float:
        return start_share


class Linear(CurriculumPacing):
    def share(self, start_share: float, progress: float) -> float:
        return start_share + (1 - start_share) * progress


class Exponential(CurriculumPacing):
    def share(self, start_share: float, progress: float) -> float:
        return start_share ** (1 - progress)


ORDERS = Registry[type[CurriculumOrder]](
    "curriculum order",
    "chaml.curriculum_orders",
    CurriculumOrder,
    {
        "easiest-first": EasiestFirst,
        "hardest-first": HardestFirst,
        "largest-first": LargestFirst,
        "random": RandomOrder,
    },
)
PACINGS = Registry[type[CurriculumPacing]](
    "curriculum pacing",
    "chaml.curriculum_pacings",
    CurriculumPacing,
    {"single-step": SingleStep, "linear": Linear, "exponential": Exponential},
)


class CurriculumConfig(Settings):
    """Training starts on a few base cities, and the others join later. Only `chaml` and `caml` do this."""

    order: Annotated[str, NameIn(ORDERS)] = Field(
        default="easiest-first",
        description="Which cities come first. A small network is trained on each to see how easy it is.",
    )
    pacing: Annotated[str, NameIn(PACINGS)] = Field(
        default="single-step", description="How the other cities join: all at once (single-step), or bit by bit."
    )
    start_share: float = Field(default=0.5, gt=0, le=1, description="Share of the cities to start with.")  # ξ
    switch_at: float = Field(default=0.15, ge=0, le=1, description="Share of the steps by which all have joined.")


@dataclass(frozen=True)
class Curriculum:
    order: CurriculumOrder
    pacing: CurriculumPacing
    start_share: float
    switch_step: int  # η

    @classmethod
    def of(cls, settings: Mapping[str, Any]) -> Self:
        config = CurriculumConfig.model_validate(settings["curriculum"])
        order, pacing = ORDERS[config.order].of(settings), PACINGS[config.pacing].of(settings)
        return cls(order, pacing, config.start_share, round(config.switch_at * settings["steps"]))

    def pool_size(self, cities: int, step: int) -> int:
        """g(i): how many of the first `cities` may be drawn at `step`, counted from 0. From step η on, all may."""
        if step >= self.switch_step:
            return cities
        share = self.pacing.share(self.start_share, step / self.switch_step)
        return min(max(math.ceil(round(share * cities, 9)), 1), cities)
