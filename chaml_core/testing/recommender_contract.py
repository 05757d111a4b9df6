"""What every recommender must do."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import ClassVar

import numpy as np
import pandas as pd
import pytest
import torch

from chaml_core.api import Model
from chaml_core.data.catalogue import PlaceVectors, build_city, column
from chaml_core.data.city import Requests, Visits
from chaml_core.data.clock import HOUR_US
from chaml_core.data.place_table import PLACE_COLUMNS
from chaml_core.data.simulator import CATEGORIES
from chaml_core.models.base import Recommender, Weights
from chaml_core.pipeline.config import TrainConfig
from chaml_core.pipeline.training import model_manifest
from chaml_core.ranking.city_model import CityModel
from chaml_core.ranking.metrics import full_ranks
from chaml_core.runtime.cores import one_thread
from chaml_core.runtime.randomness import make_rng
from chaml_core.serving.model_format import write_city, write_model
from chaml_core.serving.saved_model import SavedModel
from chaml_core.testing import small_runs as small
from chaml_core.transfer.maml import AdaptConfig, query_loss, with_learned_rates
from chaml_core.transfer.meta_gradient import batched_gradient, parallel_gradient
from chaml_core.transfer.weights import trainable

RINGS, RING_SIZE = 8, 3
LOCAL_STEPS = {
    "every weight": AdaptConfig(rate=0.1, steps=2, scope="all", learn_rates=False),
    "the head at learned rates": AdaptConfig(rate=0.1, steps=1, scope="head", learn_rates=True),
}


class RecommenderContract:
    """Subclass it as `TestSomething`, with the recommender's `name`."""

    name: ClassVar[str]
    settings: ClassVar[Sequence[str]] = ()  # as for `--set`, such as small widths that make the tests quick
    learning_settings: ClassVar[Sequence[str]] = ()  # more of them, for the test that it learns

    def config(self, *assignments: str) -> TrainConfig:
        return small.small_config(f"recommender={self.name}", *self.settings, *assignments)

    def untrained(self, categories: int = len(CATEGORIES)) -> tuple[Recommender, Weights]:
        recommender = self.config().parts.model.recommender.build(categories)
        return recommender, small.nonzero_weights(recommender.initial_weights(make_rng("initial")))

    def fitted(self, categories: Sequence[str] = tuple(CATEGORIES)) -> tuple[CityModel, Visits, Requests, torch.Tensor]:
        """A city's model, its visits, requests with histories of every length up to 9, and all places for each."""
        recommender, weights = self.untrained(len(categories))
        city, catalogue, samples = small.simulated_city(recommender, categories=categories)
        model = self.config("adapt.scope=all").parts.model.fit(weights, city, catalogue)
        visits = catalogue.encode(samples).visits
        requests = visits.requests[((visits.requests.length >= 1) & (visits.requests.length <= 9)).nonzero()[:23, 0]]
        assert len(requests.length.unique()) == 9
        return model, visits, requests, torch.arange(len(catalogue)).expand(len(requests), -1)

    @one_thread()
    def test_it_learns_a_planted_pattern(self) -> None:
        """Each user keeps to one ring of places. All places are equally popular, and lie anywhere."""
        letters = np.random.default_rng(0).permutation([chr(65 + place) for place in range(RINGS * RING_SIZE)])
        rings = letters.reshape(RINGS, RING_SIZE)
        rows = [(f"u{u}", rings[u % RINGS, (u + n) % RING_SIZE], 50 * n + u) for u in range(48) for n in range(9)]
        events = small.visits_of(*rows)
        samples, listed = small.samples_of(events, cut_us=events["timestamp"].min().value // 1000 + 350 * HOUR_US)
        budget = "transfer=none", "steps=40", "finetune.scratch_budget=1", "finetune.scratch_rate=0.03"
        spec = self.config(*budget, *self.learning_settings).parts.model
        city, catalogue = build_city("Town", samples, listed, PlaceVectors.hashed(spec.recommender.vector_width), [])
        model = spec.fit(spec.recommender.build(0).initial_weights(make_rng(1)), city, catalogue)
        visits, asked = catalogue.encode(samples).visits, column(samples, "is_test").nonzero()[:, 0]
        ranks = full_ranks(model.rank(visits, visits.requests[asked]), visits.place[asked])[0]
        assert len(ranks) == 96
        assert (ranks <= RING_SIZE).float().mean() > 0.7  # by chance, one in eight

    @pytest.mark.parametrize("categories", [tuple(CATEGORIES), ()], ids=["categories", "none"])
    def test_scores_do_not_depend_on_the_batch_or_its_padding(self, categories: Sequence[str]) -> None:
        model, visits, requests, places = self.fitted(categories)

        def scores(size: int) -> torch.Tensor:
            parts = [slice(at, at + size) for at in range(0, len(requests), size)]
            return torch.cat([model.score(visits, requests[part], places[part]) for part in parts])

        together, assert_close = scores(64), partial(torch.testing.assert_close, atol=1e-5, rtol=1e-5)
        assert torch.equal(together, scores(64))
        assert together.std(0).min() > 0 and together.std(1).min() > 0
        for size in (1, 7):
            assert_close(scores(size), together)
        assert_close(model.score(visits, requests, places[:, 5:9]), together[:, 5:9])

    def test_it_scores_the_same_after_saving_and_loading(self, tmp_path: Path) -> None:
        model, *asked = self.fitted()
        manifest = model_manifest(self.config(), list(CATEGORIES), {})
        write_model(tmp_path, manifest, model.weights, {model.name: partial(write_city, model, "target")})
        assert torch.equal(SavedModel(tmp_path).city(model.name).score(*asked), model.score(*asked))  # type: ignore[arg-type]

    def test_it_ranks_in_a_city_with_no_events_and_ranks_places_that_are_added(self, tmp_path: Path) -> None:
        model = self.fitted()[0]
        manifest = model_manifest(self.config(), list(CATEGORIES), {})
        write_model(tmp_path, manifest, model.weights, {model.name: partial(write_city, model, "target")})
        places = model.catalogue.table.select(PLACE_COLUMNS).to_pandas()
        added = places.head(3).assign(poi_id=["new 1", "new 2", "new 3"], category="a new category", city=model.name)
        adapted = Model(tmp_path).adapt(places=pd.concat([added, places.assign(city="Day zero", lat=places.lat - 9)]))
        for city, expected in {model.name: [*places["poi_id"], *added["poi_id"]], "Day zero": places["poi_id"]}.items():
            history = pd.DataFrame({"poi_id": list(expected)[-2:], "timestamp": ["2024-05-01", "2024-05-02"]})
            history = history.assign(user_id="u", city=city)
            request = history.head(1).assign(request_id="r", timestamp="2024-06-01")
            lists = adapted.recommend(history, request, k=1000, details=True)
            assert set(lists["poi_id"]) <= set(expected) and set(list(expected)[-3:]) <= set(lists["poi_id"])
            assert set(lists["source"]) == {"model"} and lists["score"].nunique() > 1

    # The other methods differ from `chaml` only in which cities and users they draw.
    @pytest.mark.parametrize("transfer", ["finetune", "pooled", "s2meta", "chaml"])
    @one_thread()
    def test_it_goes_with_each_way_of_transfer(self, transfer: str) -> None:
        parts = self.config(f"transfer={transfer}", "steps=2").parts
        recommender = parts.model.recommender.build(len(CATEGORIES))
        city, catalogue, _ = small.simulated_city(recommender)
        checkpointer = parts.pretraining.checkpointer([city.name], lambda weights: (0.0, 0.0))
        trained = parts.pretraining.train(recommender, [city], lambda step: 1, checkpointer)
        initial = recommender.initial_weights(make_rng(parts.pretraining.seed, "weights"))
        assert checkpointer.step == checkpointer.history.best_step == 2
        assert any(not torch.equal(trained[key], value) for key, value in initial.items())
        assert parts.model.fit(trained, city, catalogue).weights.keys() == initial.keys()

    @pytest.mark.parametrize("adapt", LOCAL_STEPS.values(), ids=list(LOCAL_STEPS))
    @one_thread()
    def test_the_meta_gradient_equals_finite_differences_only_at_second_order(self, adapt: AdaptConfig) -> None:
        (recommender, weights), rng = self.untrained(), make_rng("directions")
        weights = small.in_float64(with_learned_rates(recommender, weights, adapt))
        task = small.unequal_tasks(recommender)[1]()
        support, query = small.in_float64((task.support, task.query))

        def loss_at(distance: torch.Tensor, direction: Weights, second_order: bool) -> torch.Tensor:
            moved = {name: value + distance * direction[name] for name, value in weights.items()}
            return query_loss(recommender, moved, support, query, adapt, second_order=second_order)[0]

        for _ in range(3):
            direction = {name: torch.randn(value.shape, generator=rng).double() for name, value in weights.items()}
            ahead, behind, here = (torch.tensor(at, dtype=torch.float64, requires_grad=True) for at in (1e-8, -1e-8, 0))
            slope = (loss_at(ahead, direction, False) - loss_at(behind, direction, False)).item() / 2e-8
            exact, first_order = (
                torch.autograd.grad(loss_at(here, direction, order), here)[0] for order in (True, False)
            )
            assert exact.item() == pytest.approx(slope, rel=1e-5, abs=1e-6)
            assert first_order.item() != pytest.approx(slope, rel=1e-4, abs=1e-5)

    @pytest.mark.parametrize(("steps", "second_order"), [("every weight", True), ("the head at learned rates", False)])
    @one_thread()
    def test_cities_batched_for_a_gpu_give_what_they_give_one_by_one(self, steps: str, second_order: bool) -> None:
        """No shape may depend on the inputs' values, and zeros at the end of any axis must change no real score."""
        (recommender, weights), adapt = self.untrained(), LOCAL_STEPS[steps]
        weights = trainable(with_learned_rates(recommender, weights, adapt))
        step = recommender, weights, small.unequal_tasks(recommender), adapt, second_order
        (apart, gradients), (together, summed) = parallel_gradient(*step), batched_gradient(*step)
        torch.testing.assert_close(summed, gradients, atol=1e-5, rtol=1e-3)
        torch.testing.assert_close(list(map(vars, together)), list(map(vars, apart)), atol=1e-4, rtol=1e-4)
