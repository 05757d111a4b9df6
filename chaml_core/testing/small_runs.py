"""Five small simulated cities, and quick runs on them."""

import tempfile
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import TypeVar

import pandas as pd
import pyarrow as pa
import torch

from chaml_core.data.catalogue import Catalogue, PlaceVectors, build_city
from chaml_core.data.city import City
from chaml_core.data.clock import END_OF_TIME_US
from chaml_core.data.samples import mark_samples
from chaml_core.data.simulator import CATEGORIES, CitySpec, simulate
from chaml_core.models.base import Recommender, Weights
from chaml_core.pipeline.config import TrainConfig, make_config
from chaml_core.pipeline.dataset import read_dataset
from chaml_core.pipeline.event_tables import read_event_tables
from chaml_core.pipeline.stage import Runner
from chaml_core.pipeline.training import Pipeline
from chaml_core.runtime.config_layers import parse_assignments
from chaml_core.runtime.randomness import make_rng
from chaml_core.runtime.tensor_trees import map_tensors
from chaml_core.storage.cache import Cache
from chaml_core.transfer.checkpointer import TrainingHistory
from chaml_core.transfer.meta_gradient import TaskBatch

Tree = TypeVar("Tree")
CUT = "2024-04-05T00:00:00Z"
BASE, VALID, TARGET = ["Simulated 1", "Simulated 2", "Simulated 3"], "Simulated 4", "Simulated 5"
SMALL_RUN = [
    *("steps=6", "meta.validations=2", f"samples.cut={CUT}", "relational.episodes=4", "relational.hidden=16"),
    *("teachers.budget=0.1", "s2meta.min_updates=1", "s2meta.max_updates=3"),
    *(f"roles.base={BASE}", f"roles.valid=[{VALID}]", f"roles.target=[{TARGET}]"),
]


def small_cities() -> pd.DataFrame:
    sizes = [(40, 0.5), (36, 1.5), (32, 0.9), (24, 0.8), (24, 0.8)]
    return simulate([CitySpec(users, 60, noise, events_a_user=16) for users, noise in sizes])


def small_config(*assignments: str) -> TrainConfig:
    """Return a quick config with `assignments`, which are written as for `--set`."""
    return make_config(parse_assignments([*SMALL_RUN, *assignments]))


def open_pipeline(
    folder: Path,
    events: pd.DataFrame | Path,
    config: TrainConfig,
    on_validation: Callable[[TrainingHistory], object] = lambda history: None,
) -> Pipeline:
    """Open a pipeline whose cache is in `folder`."""
    folder.mkdir(exist_ok=True)
    if not isinstance(events, Path):
        events.to_parquet(folder / "events.parquet")
        events = folder / "events.parquet"
    runner = Runner(Cache(folder / "cache"))
    return Pipeline(runner, read_dataset(runner, [events], config), config, on_validation)


def visits_of(*rows: tuple[str, str, float]) -> pd.DataFrame:
    """Events in one town from (user, place, hour) rows. A place's first letter sets where it lies."""
    table = pd.DataFrame(rows, columns=["user_id", "poi_id", "timestamp"])
    table["timestamp"] = pd.Timestamp("2024-01-01", tz="UTC") + pd.to_timedelta(table["timestamp"], unit="h")
    return table.assign(lat=[48.0 + 0.001 * ord(place[0]) for place in table["poi_id"]], lon=2.0, city="Town")


def samples_of(
    events: pd.DataFrame, config: TrainConfig | None = None, cut_us: int | None = END_OF_TIME_US, is_base: bool = False
) -> tuple[pa.Table, pa.Table]:
    """The samples and listed places of the one city in `events`."""
    config = config or TrainConfig()
    with tempfile.TemporaryDirectory(prefix="chaml-") as scratch:
        tables = read_event_tables(Runner(Cache(Path(scratch))), [events], config.reading)
        (name,) = tables.cities
        histories, listed = tables.events(name).read(), tables.listed(name).read()
    return mark_samples(histories, config.samples, cut_us, is_base=is_base), listed


@cache
def _simulated_samples(name: str) -> tuple[pa.Table, pa.Table]:
    events = small_cities()
    return samples_of(events[events["city"] == name], cut_us=pd.Timestamp(CUT).value // 1000)


def simulated_city(
    recommender: Recommender, name: str = BASE[0], categories: Sequence[str] = tuple(CATEGORIES)
) -> tuple[City, Catalogue, pa.Table]:
    """One of `small_cities` with no stage run: its training part, catalogue and samples."""
    samples, listed = _simulated_samples(name)
    return *build_city(name, samples, listed, PlaceVectors.hashed(recommender.vector_width), categories), samples


def nonzero_weights(weights: Weights) -> Weights:
    rng = make_rng("untrained")
    return {name: value + 0.05 * torch.randn(value.shape, generator=rng) for name, value in weights.items()}


def in_float64(tree: Tree) -> Tree:
    return map_tensors(lambda tensor: tensor.double() if tensor.is_floating_point() else tensor, tree)


def unequal_tasks(recommender: Recommender) -> list[Callable[[], TaskBatch]]:
    """A task of each base city, of different sizes, the first with no support set. Nothing is dropped out."""
    rng, tasks = make_rng("step"), []
    for number, name in enumerate(BASE):
        episode = recommender.episodes(simulated_city(recommender, name)[0], 1)[-1]
        users = episode.users[: 2 + 3 * number]
        tasks.append(TaskBatch(episode.support(users, rng) if number else None, episode.query(users, rng), None))
    return [partial(replace, task) for task in tasks]
