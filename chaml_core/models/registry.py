"""Recommenders by name."""

from collections.abc import Callable

from chaml_core.config import TrainConfig
from chaml_core.hardware import Hardware
from chaml_core.models.base import Recommender
from chaml_core.models.din import Din
from chaml_core.models.relational.recommender import Relational

RECOMMENDERS: dict[str, Callable[[TrainConfig, int], Recommender]] = {
    "relational": lambda config, categories: Relational(config.relational, categories),
    "din": lambda config, categories: Din(config.din, categories),
}


def make_recommender(config: TrainConfig, categories: int) -> Recommender:
    recommender = RECOMMENDERS[config.recommender](config, categories)
    recommender.hardware = Hardware.at_hand(config.device, config.precision)
    return recommender
