"""A catalogue of 100,000 places with a user of 10,000 visits; and a catalogue that one user has exhausted."""

import gc
import weakref
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch

from chaml_core.data.catalogue import PlaceVectors, build_city
from chaml_core.data.city_files import cities_on_disk
from chaml_core.runtime.errors import ChamlError
from chaml_core.runtime.randomness import make_rng
from chaml_core.transfer import meta_learning
from chaml_core.transfer.maml import local_steps
from chaml_core.transfer.weights import trainable
from helpers import BASE, make_recommender, pretrain, quick_config, run_stages, samples_of, visits_of

PLACES, VISITS = 100_000, 10_000
SMALL_BATCHES = "relational.query_requests=8", "relational.support_requests=4", "meta.city_batch=1"


@pytest.fixture(scope="module")
def metropolis():
    rng = np.random.default_rng(0)
    spots = {"lat": rng.uniform(48, 48.3, PLACES), "lon": rng.uniform(2, 2.4, PLACES)}
    places = pd.DataFrame({"poi_id": [f"{number:06}" for number in range(PLACES)], **spots})
    place = np.where(rng.random(VISITS + 200) < 0.5, *(rng.integers(n, size=VISITS + 200) for n in (50, PLACES)))
    events = places.take(place).assign(
        user_id=["restless"] * VISITS + [f"u{number % 20}" for number in range(200)],
        timestamp=pd.Timestamp("2024-01-01", tz="UTC") + pd.to_timedelta(rng.permutation(VISITS + 200), unit="h"),
        city="Town",
    )
    samples, listed = samples_of(events)
    listed = pa.Table.from_pandas(
        places.assign(category=None, name=None, closed=False, merged_into=None), listed.schema
    )
    return lambda width: build_city(
        "Town", samples, listed, PlaceVectors(PlaceVectors.none().ids, torch.empty(0, width), 0), []
    )


def bytes_in_tensors():
    gc.collect()
    tensors = [item.untyped_storage() for item in gc.get_objects() if type(item) is torch.Tensor]
    return sum({storage.data_ptr(): storage.nbytes() for storage in tensors}.values())


@pytest.mark.parametrize(("name", "history"), [("relational", 256), ("din", 10)])
def test_a_huge_city_and_a_huge_history_take_bounded_memory(metropolis, name, history):
    config = quick_config(
        f"recommender={name}", "steps=24", "meta.validations=4", "relational.episodes=2", *SMALL_BATCHES
    )
    recommender, held = make_recommender(config, 0), []
    city, catalogue = metropolis(recommender.vector_width)

    def validate(weights):
        held.append(bytes_in_tensors())
        return 0.0, 0.0

    start, _ = pretrain(recommender, [city], config, validate)
    assert held[-1] - held[1] < 4000  # from step 12, when there are best weights, to step 24
    model = config.parts.model.fit(start, city, catalogue)
    assert sum(table.nbytes for table in model.statistics.values()) < 1000 * PLACES

    visits = city.visits
    request = visits.requests[visits.requests.length.argmax()[None]]
    everything = torch.arange(PLACES)[None]
    assert request.length.item() == VISITS - 1
    whole = model.score(visits, request, everything)
    in_chunks = torch.cat([model.score(visits, request, part) for part in everything.split(7001, 1)], 1)
    torch.testing.assert_close(in_chunks, whole, atol=1e-4, rtol=1e-4)
    assert torch.equal(in_chunks.topk(10).indices, whole.topk(10).indices)
    capped = replace(request, start=request.end - history)
    assert torch.equal(
        model.score(visits, capped, everything[:, :99]), model.score(visits, request, everything[:, :99])
    )


def test_adapting_for_serving_keeps_no_graph_of_its_earlier_steps(trained):
    def kept_for_backward(steps):
        """Bytes of activations that are still alive once the steps are done."""
        alive = weakref.WeakSet()

        class Saved:
            def __init__(self, values):
                self.values = values.detach()
                alive.add(self)

        with torch.autograd.graph.saved_tensors_hooks(Saved, lambda saved: saved.values):
            config = trained.config.adapt.model_copy(update={"steps": steps})
            adapted = local_steps(recommender, start, support, config)[0]
        assert adapted["head.weight"].isfinite().all()
        return sum(saved.values.nbytes for saved in alive)

    recommender, start = (
        make_recommender(trained.config, len(trained.initial_weights.categories)),
        trainable(trained.initial_weights.load()),
    )
    support = recommender.adaptation_batch(
        trained.cities[BASE[0]].build(trained.initial_weights.categories)[0], make_rng(1)
    )
    assert kept_for_backward(50) < support.inputs.pair.nbytes / 10


def test_cities_that_are_dropped_and_loaded_again_give_the_same_weights(trained, tmp_path, monkeypatch):
    config, categories = quick_config("steps=10"), trained.initial_weights.categories
    recommender, cities = (
        make_recommender(config, len(categories)),
        [trained.cities[n].build(categories)[0] for n in BASE],
    )
    in_memory, _ = pretrain(recommender, cities, config, lambda weights: (0.0, 0.0))
    monkeypatch.setattr(meta_learning, "BYTES_IN_MEMORY", 1)
    with cities_on_disk([lambda city=city: city for city in cities], tmp_path) as on_disk:
        reloaded, _ = pretrain(recommender, on_disk, config, lambda weights: (0.0, 0.0))
    torch.testing.assert_close(reloaded, in_memory, atol=0, rtol=0)


def hamlets():
    """Three cities of ten places and three users, each of whom has been everywhere."""
    rows = [(f"u{user}", "ABCDEFGHIJ"[(hour + user) % 10], hour * 90 + user) for user in range(3) for hour in range(30)]
    return pd.concat(visits_of(*rows).assign(city=f"Hamlet {number}", lon=2.0 + number) for number in range(3))


@pytest.mark.parametrize("name", ["relational", "din"])
def test_a_tiny_catalogue_uses_what_exists_and_reports_the_real_counts(name, tmp_path):
    roles = "roles={base: [Hamlet 0, Hamlet 1], valid: [], target: [Hamlet 2], min_users: 3}"
    batches = "meta.user_batch=256", "meta.city_batch=4", "meta.cap_batches=false", "transfer=haml"
    run = run_stages(tmp_path, hamlets(), quick_config(f"recommender={name}", roles, *batches))
    assert {(len(step.cities), step.users) for step in run.initial_weights.history.steps} == {(2, 6)}
    assert run.summary.flat()["test/sampled/negatives"] == 0


def test_a_named_city_with_too_few_users_is_refused_before_training(tmp_path):
    with pytest.raises(ChamlError, match="'Hamlet 0' is too small: it has 3 of 3 users"):
        run_stages(tmp_path, hamlets(), quick_config("roles={base: [Hamlet 0], valid: [], target: [Hamlet 2]}"))


def test_a_huge_catalogue_has_only_as_many_episodes_as_stay_in_memory(metropolis):
    episodes = make_recommender(quick_config("relational.episodes=72"), 0).episodes(metropolis(0)[0], seed=1)
    assert 6 <= len(episodes) <= 1_200_000_000 / sum(table.nbytes for table in episodes[0].statistics.values())
