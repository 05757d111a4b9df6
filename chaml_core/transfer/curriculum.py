"""The order of the base cities (Eq. 10), and how many of them may be drawn at each step (Eq. 11)."""

import math
from collections.abc import Callable, Iterable, Mapping

from chaml_core.pipeline.config import TrainConfig
from chaml_core.runtime.randomness import make_seed
from chaml_core.transfer.config import TRANSFERS

# The pool's share of the cities, from the starting share ξ and the part of the way to step η, in [0, 1).
PACINGS: dict[str, Callable[[float, float], float]] = {
    "single-step": lambda start, way: start,
    "linear": lambda start, way: start + (1 - start) * way,
    "exponential": lambda start, way: start ** (1 - way),
}


def needs_teachers(config: TrainConfig) -> bool:
    return TRANSFERS[config.transfer].curriculum and config.curriculum.order in ("easiest-first", "hardest-first")


def city_order(
    names: Iterable[str], scores: Mapping[str, float], size_of: Callable[[str], int], config: TrainConfig
) -> list[str]:
    """The order in which cities join the pool. `scores` are the teachers' best, -δ. Ties go by name."""
    if not TRANSFERS[config.transfer].curriculum:
        return sorted(names)
    positions: dict[str, Callable[[str], float]] = {
        "easiest-first": lambda name: -scores[name],
        "hardest-first": lambda name: scores[name],
        "largest-first": lambda name: -size_of(name),
        "random": lambda name: make_seed(config.seed, "order", name),
    }
    return sorted(sorted(names), key=positions[config.curriculum.order])


def pool_size(cities: int, step: int, config: TrainConfig) -> int:
    """g(i): how many of the first `cities` may be drawn at `step`, counted from 0. From step η on, all may."""
    curriculum = config.curriculum
    eta = round(curriculum.switch_at * config.steps)
    if step >= eta or not TRANSFERS[config.transfer].curriculum:
        return cities
    share = PACINGS[curriculum.pacing](curriculum.start_share, step / eta)
    return max(math.ceil(round(share * cities, 9)), 1)
