"""Small cities, and the stages of a run without Prefect or MLflow."""

from dataclasses import dataclass, replace
from functools import cache as remembered
from pathlib import Path

import pandas as pd
import pytest
import torch

from chaml_core.data.catalogue import PlaceVectors, build_city
from chaml_core.data.clock import END_OF_TIME_US, to_microseconds
from chaml_core.data.samples import city_histories, listed_places, mark_samples
from chaml_core.data.simulator import CATEGORIES, CitySpec, simulate
from chaml_core.ingest.events import read_events
from chaml_core.models.registry import make_recommender
from chaml_core.pipeline import finishing, learning, preparing
from chaml_core.pipeline.config import make_config, parse_assignments
from chaml_core.runtime.randomness import make_rng
from chaml_core.runtime.tensor_trees import map_tensors
from chaml_core.storage.cache import Cache, Entry
from chaml_core.transfer.curriculum import needs_teachers

ROOT = Path(__file__).parents[1]
CUT = "2024-04-05T00:00:00Z"
BASE, VALID, TARGET = ["Simulated 1", "Simulated 2", "Simulated 3"], "Simulated 4", "Simulated 5"
QUICK = [
    *("steps=6", "meta.validations=2", f"samples.cut={CUT}", "relational.episodes=4", "relational.hidden=16"),
    *("din.width=8", "din.hidden=16", "din.attention_width=8", f"roles.base={BASE}"),
    *(f"{section}.vector_width=8" for section in ("neumf", "hgn", "atst_lstm", "plspl", "imtl")),
    *(f"{section}.category_width=4" for section in ("neumf", "hgn", "atst_lstm", "plspl")),
    *("neumf.width=16", "atst_lstm.width=8", "plspl.width=8", "plspl.user_width=6", "plspl.hour_width=3"),
    *("imtl.width=8", "s2meta.min_updates=1", "s2meta.max_updates=3"),
    *("context_gru.width=8", "context_gru.hidden=16", "context_gru.history=4"),
    *(f"roles.valid=[{VALID}]", f"roles.target=[{TARGET}]"),
]


def shared(path):
    found = ROOT.parent / "shared" / path
    if not found.exists():
        pytest.skip(f"needs the public data in {found}")
    return found


def small_cities():
    sizes = [(40, 0.5), (36, 1.5), (32, 0.9), (24, 0.8), (24, 0.8)]
    return simulate([CitySpec(users, 60, noise, events_a_user=16) for users, noise in sizes])


def quick_config(*assignments):
    return make_config(parse_assignments([*QUICK, *assignments]))


def visits_of(*rows):
    """Events in one town from (user, place, hour) rows. A place's first letter sets where it lies."""
    table = pd.DataFrame(rows, columns=["user_id", "poi_id", "timestamp"])
    table["timestamp"] = pd.Timestamp("2024-01-01", tz="UTC") + pd.to_timedelta(table["timestamp"], unit="h")
    return table.assign(lat=[48.0 + 0.001 * ord(place[0]) for place in table["poi_id"]], lon=2.0, city="Town")


def samples_of(events, config=None, cut_us=END_OF_TIME_US, is_base=False):
    """The samples and listed places of the one city in `events`."""
    config = config or make_config()
    with read_events([events], config.reading) as log:
        ((name, histories),) = city_histories(log.connection)
        return mark_samples(histories, config.samples, cut_us, is_base=is_base), listed_places(log.connection, name)


def city_of(events, categories=(), **options):
    return build_city("Town", *samples_of(events, **options), PlaceVectors.none(), categories)


def in_float64(value):
    return map_tensors(lambda tensor: tensor.double() if tensor.is_floating_point() else tensor, value)


@remembered
def _simulated_samples(name):
    events, config = small_cities(), quick_config()
    return samples_of(events[events["city"] == name], config, to_microseconds(config.samples.cut))


def simulated_city(recommender, name=BASE[0], categories=tuple(CATEGORIES)):
    """One of `small_cities` with no stage run: its training part, catalogue and samples. Place vectors are hashed."""
    samples, listed = _simulated_samples(name)
    vectors = replace(PlaceVectors.none(), values=torch.empty(0, recommender.vector_width))
    return *build_city(name, samples, listed, vectors, categories), samples


def untrained(name, *assignments, categories=tuple(CATEGORIES)):
    """A recommender, and float64 weights of which none is zero."""
    recommender = make_recommender(quick_config(f"recommender={name}", *assignments), len(categories))
    rng = make_rng("untrained")
    weights = recommender.initial_weights(rng)
    return recommender, {k: v.double() + 0.05 * torch.randn(v.shape, generator=rng) for k, v in weights.items()}


@dataclass
class Run:
    config: object
    intake: preparing.Intake
    cities: dict
    teachers: dict
    start: learning.Start
    tests: dict
    refits: dict
    model: Entry


def run_stages(folder, events, config, **meta_options):
    """`events` is a table or a file."""
    folder.mkdir(exist_ok=True)
    path = events if isinstance(events, Path) else folder / "events.parquet"
    if path is not events:
        events.to_parquet(path)
    cache = Cache(folder / "cache")
    read = preparing.read_cities(cache, [str(path)], config)
    intake, cities = preparing.Intake.of(read), {}
    for name in sorted(intake.folders):
        samples = preparing.city_samples(cache, read, name, config)
        vectors = preparing.city_vectors(cache, samples, name, config)
        cities[name] = preparing.PreparedCity(name, preparing.role_of(intake.plan, name), samples, vectors)
    taught = intake.plan.named("base") if needs_teachers(config) else []
    teachers = {name: learning.teacher(cache, cities[name], config) for name in taught}
    scores = {name: max(learning.teacher_curve(entry).values()) for name, entry in teachers.items()}
    start = learning.Start(learning.starting_weights(cache, list(cities.values()), scores, config, **meta_options))
    tests = {name: finishing.city_test(cache, cities[name], start, config) for name in intake.plan.named("target")}
    refits = {name: finishing.city_refit(cache, city, start, config) for name, city in cities.items()}
    model = finishing.saved_model(cache, list(refits.values()), start, config)
    return Run(config, intake, cities, teachers, start, tests, refits, model)


def last_requests(events, count=20):
    """Each user's last event in the target city, as a request."""
    rows = events[events["city"] == TARGET].groupby("user_id").tail(1).head(count)
    return rows[["city", "user_id", "timestamp", "user_lat", "user_lon"]].assign(request_id=rows["user_id"])
