"""What the tests share, beyond the small runs of `chaml_core.testing`."""

from pathlib import Path

import pytest

from chaml_core.data.catalogue import PlaceVectors, build_city
from chaml_core.data.simulator import CATEGORIES
from chaml_core.evaluation.ranks import CityRanks
from chaml_core.pipeline.finishing import fit
from chaml_core.runtime.cores import one_thread
from chaml_core.runtime.randomness import make_rng
from chaml_core.testing.small_runs import (  # noqa: F401 - the tests import these from here
    BASE,
    CUT,
    SMALL_RUN,
    TARGET,
    VALID,
    in_float64,
    nonzero_weights,
    open_pipeline,
    samples_of,
    simulated_city,
    small_cities,
    small_config,
    visits_of,
)

ROOT = Path(__file__).parents[1]
SMALL_NETWORKS = [
    *("din.width=8", "din.hidden=16", "din.attention_width=8"),
    *(f"{section}.vector_width=8" for section in ("neumf", "hgn", "atst_lstm", "plspl", "imtl")),
    *(f"{section}.category_width=4" for section in ("neumf", "hgn", "atst_lstm", "plspl")),
    *("neumf.width=16", "atst_lstm.width=8", "plspl.width=8", "plspl.user_width=6", "plspl.hour_width=3"),
    *("imtl.width=8", "context_gru.width=8", "context_gru.hidden=16", "context_gru.history=4"),
]
QUICK = [*SMALL_RUN, *SMALL_NETWORKS]


def shared(path):
    found = ROOT.parent / "shared" / path
    if not found.exists():
        pytest.skip(f"needs the public data in {found}")
    return found


def quick_config(*assignments):
    return small_config(*SMALL_NETWORKS, *assignments)


def city_of(events, categories=(), **options):
    return build_city("Town", *samples_of(events, **options), PlaceVectors.none(), categories)


def make_recommender(config, categories):
    return config.parts.model.recommender.build(categories)


def untrained(name, *assignments, categories=tuple(CATEGORIES)):
    """A recommender, and float64 weights of which none is zero."""
    recommender = make_recommender(quick_config(f"recommender={name}", *assignments), len(categories))
    return recommender, in_float64(nonzero_weights(recommender.initial_weights(make_rng("initial"))))


@one_thread()
def pretrain(recommender, cities, config, validate=lambda weights: (0.0, 0.0), *resuming):
    """The starting weights and their history, from cities as tensors."""
    pretraining = config.parts.pretraining
    checkpointer = pretraining.checkpointer([str(number) for number in range(len(cities))], validate, *resuming)
    return pretraining.train(recommender, cities, lambda step: len(cities), checkpointer), checkpointer.history


def run_stages(folder, events, config):
    """The pipeline, run to its end."""
    pipeline = open_pipeline(folder, events, config)
    _ = pipeline.saved_model
    return pipeline


def fitted(run, city):
    """The city's model before its final refit."""
    return fit(run.cities[city], run.initial_weights, run.parts.model)


def ranks_of(run, city=TARGET):
    return CityRanks.read(run.tests[city].folder)


def last_requests(events, count=20):
    """Each user's last event in the target city, as a request."""
    rows = events[events["city"] == TARGET].groupby("user_id").tail(1).head(count)
    return rows[["city", "user_id", "timestamp", "user_lat", "user_lon"]].assign(request_id=rows["user_id"])
