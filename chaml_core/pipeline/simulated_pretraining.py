"""Pretrains starting weights on simulated cities. The weights that chaml ships are made so."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from chaml_core.data.catalogue import Catalogue, PlaceVectors, build_city
from chaml_core.data.city import City
from chaml_core.data.clock import END_OF_TIME_US
from chaml_core.data.config import SampleConfig
from chaml_core.data.samples import city_histories, mark_samples
from chaml_core.pipeline.config import RANDOM, TrainConfig
from chaml_core.pipeline.parts import Parts
from chaml_core.pipeline.training import model_manifest
from chaml_core.runtime.cores import in_parallel, one_thread
from chaml_core.runtime.errors import ChamlError
from chaml_core.runtime.progress import progress
from chaml_core.serving.model_format import ModelManifest, write_model
from chaml_core.simulation.logs import simulate_city
from chaml_core.storage.database import connect
from chaml_core.storage.urls import Location
from chaml_core.transfer.checkpointer import TrainingHistory
from chaml_core.transfer.curriculum import CityProfile
from chaml_core.transfer.model_spec import Validator

CITIES, VALIDATION_CITIES = 400, 10
# Half of the episodes count few users or none, as in a city that has just begun.
SETTINGS = {
    "start_from": RANDOM,
    "transfer": "maml",
    "steps": 3000,
    "meta": {"rate": 0.006, "weight_decay": 0.1, "validations": 4},
    "teachers": {"budget": 0.025},
    "relational": {"day_zero_share": 1},
}


class PreparedSimulation(NamedTuple):
    city: City
    catalogue: Catalogue
    samples: pa.Table


def prepared_simulation(number: int, seed: int, test_share: float = 0) -> PreparedSimulation:
    """The simulator gives typed tables, so the reader is not needed. No category gets a weight of its own."""
    simulated = simulate_city(number, seed)
    with connect() as connection:
        connection.from_arrow(simulated.events).create("events")
        histories = dict(city_histories(connection))[simulated.name]
    cut_us = int(np.quantile(histories["time_us"], 1 - test_share)) if test_share else END_OF_TIME_US
    samples = mark_samples(histories, SampleConfig(), cut_us, is_base=False)
    return PreparedSimulation(
        *build_city(simulated.name, samples, simulated.listed_places, PlaceVectors.none(), []), samples
    )


def _in_curriculum_order(cities: list[City], parts: Parts) -> list[City]:
    if parts.curriculum is None:
        return cities

    def profile(city: City) -> CityProfile:
        score = parts.teacher.train(city, parts.model.recommender.build(0)).score if parts.teacher else np.nan
        return CityProfile(city.name, len(city.visits), len(city.visits.user.unique()), len(city.visits.places), score)

    profiles = [one for _, one in zip(progress(cities, "teachers"), in_parallel(profile, cities), strict=True)]
    by_name = {city.name: city for city in cities}
    return [by_name[name] for name in parts.curriculum.order.sort(profiles)]


@one_thread()
def pretrain(
    config: TrainConfig, cities: int, export: Location, on_validation: Callable[[TrainingHistory], object]
) -> None:
    """Write a model with starting weights and no city. Further simulated cities choose the checkpoint."""
    parts = config.parts
    if config.recommender != "relational" or config.signals.columns or parts.model.recommender.vector_width:
        raise ChamlError("Only the recommender relational can be pretrained, with no place vectors and no own columns.")
    ModelManifest.check_export(export)
    simulated = in_parallel(lambda number: prepared_simulation(number, config.seed).city, range(cities))
    base = [city for _, city in zip(progress(range(cities), "simulating"), simulated, strict=True)]
    base = _in_curriculum_order(base, parts)
    held_out = partial(prepared_simulation, seed=config.seed, test_share=config.samples.test_share)
    validator = Validator(parts.model, list(in_parallel(held_out, range(cities, cities + VALIDATION_CITIES))))
    checkpointer = parts.pretraining.checkpointer([city.name for city in base], validator, None, on_validation)
    pool_size = partial(parts.curriculum.pool_size, cities) if parts.curriculum else lambda step: cities
    weights = parts.pretraining.train(parts.model.recommender.build(0), base, pool_size, checkpointer)
    with ModelManifest.replacing(export) as draft:
        write_model(draft, model_manifest(config, [], {}), weights, {})
