import numpy as np
import pytest
import torch
from pyproj import Geod

from chaml_core.data.geography import Projection
from chaml_core.models.config import DinConfig
from chaml_core.models.din import Din, DinInputs, Records
from chaml_core.models.pairwise import draw_negatives
from chaml_core.randomness import stream
from helpers import city_of, visits_of


@pytest.mark.parametrize(("distance", "count"), [(False, 224_003), (True, 224_803)])
def test_parameter_counts_are_the_papers(distance, count):
    weights = Din(DinConfig(distance=distance), 229).initial_weights(stream(1))
    assert sum(value.numel() for value in weights.values()) == count


def test_scores_equal_equations_3_and_4_written_out_pair_by_pair():
    din, rng = Din(DinConfig(width=4, attention_width=5, hidden=6), 3), stream(2)
    w = {name: torch.randn(value.shape, generator=rng) for name, value in din.initial_weights(rng).items()}

    def records(count):
        integers = (torch.randint(1, high, (2, count), generator=rng) for high in (4, 25))
        return Records(torch.randn(2, count, 4, generator=rng), *integers, torch.randn(2, count, generator=rng))

    def vector(of, row, column):
        parts = [w["categories"][of.category[row, column] - 1], w["hours"][of.hour[row, column]]]
        return torch.cat([of.vectors[row, column], *parts, of.distance[row, column, None]])

    def layer(name, values):
        return w[f"{name}.weight"] @ values + w[f"{name}.bias"]

    inputs = DinInputs(records(3), torch.tensor([[True, True, True], [True, True, False]]), records(2))
    scores = din.scores(w, inputs)
    for row, length in enumerate([3, 2]):
        for column in range(2):
            key, values = (
                vector(inputs.candidates, row, column),
                [vector(inputs.history, row, h) for h in range(length)],
            )
            logits = [
                layer("attention_out", layer("attention", torch.cat([key, v, key - v, key * v])).relu()) for v in values
            ]
            interest = torch.cat(logits).softmax(0) @ torch.stack(values)
            chance = layer("head", layer("second", layer("first", torch.cat([interest, key])).relu()).relu())
            assert scores[row, column].item() == pytest.approx((chance[1] - chance[0]).item(), rel=1e-4)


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
    negative, found = draw_negatives(city, torch.full((500,), 2), stream(3))
    assert set(negative[found].tolist()) == {3, 4, 5}


def test_a_user_who_has_been_everywhere_gets_no_negative():
    city, _ = city_of(visits_of(*[("u", place, hour) for hour, place in enumerate("ABCA")]))
    assert draw_negatives(city, torch.tensor([3]), stream(3))[1].tolist() == [False]
