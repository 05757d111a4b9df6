import numpy as np
import pytest
import torch
from pyproj import Geod

import textbook_din
from chaml_core.data.geography import Projection
from chaml_core.models.base import Batch
from chaml_core.models.din import MANY_CANDIDATES, Din, DinConfig, DinInputs, Records
from chaml_core.models.pairwise import draw_negatives
from chaml_core.runtime.kernels import dropout
from chaml_core.runtime.randomness import make_rng
from chaml_core.transfer.maml import AdaptConfig, query_loss
from chaml_core.transfer.weights import trainable
from helpers import city_of, visits_of


@pytest.mark.parametrize(("distance", "count"), [(False, 224_003), (True, 224_803)])
def test_parameter_counts_are_the_papers(distance, count):
    weights = Din(DinConfig(distance=distance), 229).initial_weights(make_rng(1))
    assert sum(value.numel() for value in weights.values()) == count


def random_batch(candidates, rng):
    def records(count, hours):
        category, hour = torch.randint(4, (5, count), generator=rng), torch.randint(1, 25, (5, hours), generator=rng)
        vectors, distance = (torch.randn(5, count, *width, generator=rng).double() for width in ([4], []))
        return Records(vectors, category, hour, distance)

    inputs = DinInputs(records(3, 3), torch.arange(3) < torch.tensor([[3], [1], [2], [3], [3]]), records(candidates, 1))
    return Batch(inputs, torch.arange(5), torch.ones(5), torch.ones(5, candidates).double())


@pytest.fixture
def din():
    recommender, rng = Din(DinConfig(width=4, attention_width=5, hidden=6), 3), make_rng(2)
    shapes = {name: value.shape for name, value in recommender.initial_weights(rng).items()}
    return recommender, {name: 0.5 * torch.randn(shape, generator=rng).double() for name, shape in shapes.items()}


@pytest.mark.parametrize("candidates", [1, 2, MANY_CANDIDATES, 101])
def test_scores_are_the_textbooks(din, candidates):
    recommender, weights = din
    inputs = random_batch(candidates, make_rng(3)).inputs
    torch.testing.assert_close(recommender.scores(weights, inputs), textbook_din.scores(weights, inputs))


@pytest.mark.parametrize("second_order", [False, True])
def test_meta_gradients_are_the_textbooks(din, second_order):
    recommender, weights = din
    support, query, tuned, textbook = (
        random_batch(2, make_rng(3)),
        random_batch(2, make_rng(4)),
        *map(trainable, [weights] * 2),
    )
    config = AdaptConfig(rate=0.1, scope="all", learn_rates=False, support_loss=False)
    query_loss(recommender, tuned, support, query, config, second_order=second_order)[0].backward()
    textbook_din.add_meta_gradient(textbook, support, query, 0.1, 0.0, second_order=second_order)
    assert textbook["attention.weight"].grad.abs().max() > 1e-3
    torch.testing.assert_close(*({name: value.grad for name, value in side.items()} for side in (tuned, textbook)))


@pytest.mark.parametrize("rate", [0.1, 0.5])
def test_dropout_drops_its_share_independently_and_keeps_the_mean(rate):
    values = dropout(torch.ones(20_001, 9), rate, make_rng(5))
    assert (values == 0).float().mean(0).tolist() == pytest.approx([rate] * 9, abs=0.015)
    assert values.mean().item() == pytest.approx(1, abs=0.01)
    assert torch.corrcoef(values.T).fill_diagonal_(0).abs().max() < 0.03


@pytest.mark.parametrize(("lat", "lon"), [(1.3, 103.8), (69.6, 18.9), (-16.8, 179.98)])
def test_projected_distances_are_geodesic(lat, lon):
    rng = np.random.default_rng(0)
    lats, lons = lat + rng.uniform(-0.2, 0.2, 40), (lon + rng.uniform(-0.2, 0.2, 40) + 180) % 360 - 180
    xy = Projection.around(lats, lons)(lats, lons)
    metres = Geod(ellps="WGS84").inv(lons[:20], lats[:20], lons[20:], lats[20:])[2]
    assert (xy[:20] - xy[20:]).norm(dim=1).tolist() == pytest.approx(metres / 1000, rel=1e-3)


def test_distance_is_from_the_previous_place_and_standardised_on_training_events():
    rows = [("u", "A", 0), ("u", "B", 1), ("u", "E", 2), ("u", "z", 1000)]
    city, _ = city_of(visits_of(*rows), cut_us=1_704_100_000_000_000)
    step = 0.1112  # km in a thousandth of a degree of latitude
    assert city.visits.travelled[1:].tolist() == pytest.approx([step, 3 * step], rel=1e-3)
    assert Din(DinConfig(), 0).statistics(city)["distance"].tolist() == pytest.approx([2 * step, step], rel=1e-3)


def test_negatives_are_never_the_answer_nor_in_the_history():
    rows = [("u", place, hour) for hour, place in enumerate("ABCD")] + [("v", place, 9) for place in "EF"]
    city, _ = city_of(visits_of(*rows))
    negative, found = draw_negatives(city, torch.full((500,), 2), make_rng(3))
    assert set(negative[found].tolist()) == {3, 4, 5}


def test_a_user_who_has_been_everywhere_gets_no_negative():
    city, _ = city_of(visits_of(*[("u", place, hour) for hour, place in enumerate("ABCA")]))
    assert draw_negatives(city, torch.tensor([3]), make_rng(3))[1].tolist() == [False]
