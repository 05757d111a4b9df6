"""What every registered recommender must do. test_maml.py adds its second-order gradient."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from chaml_core.data.catalogue import PlaceVectors, build_city, column
from chaml_core.data.simulator import CATEGORIES
from chaml_core.evaluation.ranks import full_ranks
from chaml_core.models.registry import RECOMMENDERS, make_recommender
from chaml_core.runtime.randomness import make_rng
from chaml_core.serving.saved_model import SavedModel, write_city, write_model
from chaml_core.transfer.adaptation import fit_city_model
from chaml_core.transfer.transfer import learn_start
from helpers import QUICK, quick_config, samples_of, simulated_city, untrained, visits_of

RINGS, RING_SIZE = 8, 3


@pytest.fixture(scope="module", params=sorted(RECOMMENDERS))
def name(request):
    return request.param


def fitted(name, categories=tuple(CATEGORIES)):
    """A city's model after one local step, its config, and all of the city's visits."""
    recommender, weights = untrained(name, categories=categories)
    config = quick_config(f"recommender={name}", "adapt.scope=all", "adapt.learn_rates=false")
    city, catalogue, samples = simulated_city(recommender, categories=categories)
    model = fit_city_model(recommender, {k: v.float() for k, v in weights.items()}, city, catalogue, config)
    return model, config, catalogue.encode(samples).visits


def short_histories(model, visits):
    requests = visits.requests[((visits.requests.length >= 1) & (visits.requests.length <= 9)).nonzero()[:23, 0]]
    assert len(requests.length.unique()) == 9
    return requests, torch.arange(len(model.catalogue)).expand(23, -1)


@pytest.fixture(scope="module")
def rings():
    """Each user keeps to one ring of places. All places are equally popular, and lie anywhere."""
    rng, hour = np.random.default_rng(0), np.arange(9)
    letters = rng.permutation([chr(65 + place) for place in range(RINGS * RING_SIZE)]).reshape(RINGS, RING_SIZE)
    rows = [(f"u{u}", letters[u % RINGS, (u + h) % RING_SIZE], 50 * h + u) for u in range(48) for h in hour]
    events = visits_of(*rows)
    cut = events["timestamp"].min().value // 1000 + 350 * 3_600_000_000
    return samples_of(events, cut_us=cut)


def test_it_learns_a_planted_pattern(name, rings):
    budget = "transfer=none", "steps=40", "finetune.scratch_budget=1", "finetune.scratch_rate=0.03"
    room_for_the_rings = [setting.replace("=8", "=24") for setting in QUICK if setting.endswith("width=8")]
    config = quick_config(f"recommender={name}", *budget, *room_for_the_rings)
    recommender = make_recommender(config, 0)
    vectors = replace(PlaceVectors.none(), values=torch.empty(0, recommender.vector_width))
    city, catalogue = build_city("Town", *rings, vectors, [])
    model = fit_city_model(recommender, recommender.initial_weights(make_rng(1)), city, catalogue, config)
    visits, rows = catalogue.encode(rings[0]).visits, column(rings[0], "is_test").nonzero()[:, 0]
    ranks = full_ranks(model.rank(visits, visits.requests[rows]), visits.place[rows])[0]
    assert len(ranks) == 96
    assert (ranks <= RING_SIZE).float().mean() > 0.7  # by chance, one in eight


@pytest.mark.parametrize("categories", [tuple(CATEGORIES), ()], ids=["categories", "none"])
def test_scores_do_not_depend_on_the_batch_or_its_padding(name, categories):
    model, _, visits = fitted(name, categories)
    requests, places = short_histories(model, visits)

    def scores(size):
        parts = [slice(at, at + size) for at in range(0, len(requests), size)]
        return torch.cat([model.score(visits, requests[part], places[part]) for part in parts])

    together = scores(64)
    assert torch.equal(together, scores(64))
    assert together.std(0).min() > 0 and together.std(1).min() > 0
    for size in (1, 7):
        torch.testing.assert_close(scores(size), together, atol=1e-5, rtol=1e-5)
    torch.testing.assert_close(model.score(visits, requests, places[:, 5:9]), together[:, 5:9], atol=1e-5, rtol=1e-5)


def test_it_scores_the_same_after_saving_and_loading(name, tmp_path):
    model, config, visits = fitted(name)
    for folder in ("city", "model"):
        (tmp_path / folder).mkdir()
    write_city(model, "target", tmp_path / "city")
    write_model(tmp_path / "model", config, list(CATEGORIES), model.weights, [tmp_path / "city"])
    loaded, asked = SavedModel(tmp_path / "model").city(model.name), short_histories(model, visits)
    assert torch.equal(loaded.score(visits, *asked), model.score(visits, *asked))


# The other methods differ from `chaml` only in which cities and users they draw.
@pytest.mark.parametrize("transfer", ["finetune", "pooled", "s2meta", "chaml"])
def test_it_goes_with_each_way_of_transfer(name, transfer):
    config = quick_config(
        f"recommender={name}", f"transfer={transfer}", "steps=2", f"{name.replace('-', '_')}.history=3"
    )
    recommender = make_recommender(config, len(CATEGORIES))
    city, catalogue, _ = simulated_city(recommender)
    start, record = learn_start(recommender, [city], config, lambda weights: (0.0, 0.0))
    initial = recommender.initial_weights(make_rng(config.seed, "weights"))
    assert len(record.steps) == record.best_step == 2
    assert any(not torch.equal(start[key], value) for key, value in initial.items())
    assert fit_city_model(recommender, start, city, catalogue, config).weights.keys() == initial.keys()
