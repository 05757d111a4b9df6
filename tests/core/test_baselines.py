"""Each baseline against its formulas, written out for one request and one candidate at a time."""

import math
from dataclasses import fields

import pytest
import torch
from torch import nn
from torch.nn.functional import binary_cross_entropy_with_logits, pad

from chaml_core.models.baseline import BaselineInputs, PlaceFeatures
from chaml_core.pipeline.config import make_config
from chaml_core.runtime.randomness import make_rng
from chaml_core.runtime.tensor_trees import map_tensors
from helpers import city_of, in_float64, make_recommender, simulated_city, untrained, visits_of


class Written:
    """The weights by name, and one request: its real visits, oldest first."""

    def __init__(self, weights, inputs, row):
        self.w = weights
        self.visits = map_tensors(lambda values: values[row, inputs.is_real[row]].flip(0), inputs.history)

    def layer(self, name, values):
        return values @ self.w[f"{name}.weight"].T + self.w.get(f"{name}.bias", 0)

    def category(self, features):
        return self.w["categories.table"][features.category - 1]

    def user(self, scale=1):
        return self.layer(
            "user.project", torch.cat([scale * self.visits.vectors, self.category(self.visits)], 1).mean(0)
        )

    def lstm(self, steps, *layers):
        width = self.w[f"{layers[0]}.recurrent.weight"].shape[1]
        reference = nn.LSTM(steps.shape[1], width, len(layers), dtype=torch.float64)
        parts = {"weight_ih": "input.weight", "bias_ih": "input.bias", "weight_hh": "recurrent.weight"}
        state = {f"{k}_l{n}": self.w[f"{layer}.{v}"] for n, layer in enumerate(layers) for k, v in parts.items()}
        reference.load_state_dict(state | {f"bias_hh_l{n}": torch.zeros(4 * width) for n in range(len(layers))})
        return reference(steps)[0]


def neumf(it, place):
    deep = torch.cat([it.user(), it.layer("place", place.vectors)])
    for name in ("first", "second", "third"):
        deep = it.layer(name, deep).relu()
    return it.layer("head", torch.cat([it.visits.vectors.mean(0) * place.vectors, deep]))


def hgn(it, place):
    scale = len(place.vectors) ** -0.5
    e, p, u = scale * it.visits.vectors.flip(0), scale * place.vectors, it.user(scale)
    f = e * (it.layer("feature_of_place", e) + it.layer("feature_of_user", u)).sigmoid()
    a = (it.layer("instance_of_place", f)[:, 0] + it.layer("instance_of_user", u)[: len(e)]).sigmoid()
    q = p + it.w["head.maps.output.weight"].T @ p
    return u @ q + (a @ f / a.sum()) @ q + (e @ q).sum() + it.w["head.bias"]


def atst_lstm(it, place):
    def step(features):
        return it.layer("place", features.vectors) + it.layer("move", features.move)

    h, u = it.lstm(step(it.visits), "lstm"), it.user()
    r = (h @ it.layer("attention", u) / math.sqrt(len(u))).softmax(0) @ h
    return it.layer("head.maps.query", torch.cat([r, u])) @ step(place) + it.w["head.bias"]


def plspl(it, place):
    p, c, t, u = it.visits.vectors, it.category(it.visits), it.w["hours"][it.visits.hour], it.user()
    records = torch.cat([p, c, t, it.w["weekdays"][it.visits.weekday]], 1)
    states = {"long_term": (it.layer("attention", records).relu() @ u).softmax(0) @ records}
    for name, values in [("place", p), ("category", c)]:
        states[name] = it.lstm(torch.cat([values, u.expand(len(p), -1), t], 1), f"{name}_lstm")[-1]
    y = torch.cat([place.vectors, it.category(place)])
    o = {name: it.layer(f"head.maps.{name}", state) @ y for name, state in states.items()}
    alpha, beta = it.layer("head.maps.shares", u)
    return alpha * o["place"] + beta * o["category"] + (1 - alpha - beta) * o["long_term"] + it.w["head.bias"]


def imtl_scores(it, place):
    def activity(features):
        return it.layer("hour", it.w["hours"][features.hour]) + it.layer(
            "category", it.w["categories"][features.category - 1]
        )

    def location(features):
        bucket = features.km.ceil().long().clamp(max=99)
        return it.layer("place", features.vectors) + it.layer("distance", it.w["distances"][bucket])

    h_a = it.lstm(activity(it.visits), "activity_lstm.0", "activity_lstm.1")[-1]
    h_l = it.lstm(location(it.visits), "location_lstm.0", "location_lstm.1")[-1]
    s_c = it.layer("head.maps.activity", h_a) @ activity(place)
    return s_c + it.layer("head.maps.location", torch.cat([h_l, h_a])) @ location(place) + it.w["head.bias"][0], s_c


FORMULAS = {"neumf": neumf, "hgn": hgn, "atst-lstm": atst_lstm, "plspl": plspl, "imtl": lambda *a: imtl_scores(*a)[0]}


def prepared(name):
    """Requests whose histories have 1 to 12 visits, each with two candidates."""
    recommender, weights = untrained(name, "imtl.layers=2")
    city = simulated_city(recommender)[0]
    rows = torch.stack([(city.visits.requests.length == length).nonzero()[-1, 0] for length in (1, 2, 4, 12)])
    candidates = torch.arange(8).view(4, 2)
    inputs = recommender.inputs(recommender.statistics(city), city.visits, city.visits.requests[rows], candidates)
    return recommender, weights, in_float64(inputs)


def pair_by_pair(formula, weights, inputs, columns=2):
    def score(row, column):
        return formula(Written(weights, inputs, row), map_tensors(lambda v: v[row, column], inputs.candidates)).item()

    rows = range(len(inputs.is_real))
    return torch.tensor([[score(row, column) for column in range(columns)] for row in rows], dtype=torch.float64)


@pytest.mark.parametrize("name", FORMULAS)
def test_scores_equal_the_formulas(name):
    recommender, weights, inputs = prepared(name)
    torch.testing.assert_close(recommender.scores(weights, inputs), pair_by_pair(FORMULAS[name], weights, inputs))


@pytest.mark.parametrize("name", FORMULAS)
def test_zeros_at_the_end_of_any_axis_change_no_score_and_no_gradient_is_lost_to_them(name):
    recommender, weights, inputs = prepared(name)
    padded = map_tensors(lambda values: pad(values, (0, 0) * (values.dim() - 2) + (0, 3, 0, 2)), inputs)
    scores = recommender.scores(weights, padded)
    torch.testing.assert_close(scores[:4, :2], recommender.scores(weights, inputs))
    gradients = torch.func.grad(lambda weights: recommender.scores(weights, padded).sum())(weights)
    assert all(value.isfinite().all() for value in [scores, *gradients.values()])


@pytest.mark.parametrize("name", FORMULAS)
def test_cities_stack_under_vmap(name):
    recommender, weights, inputs = prepared(name)
    stacked = map_tensors(lambda values: torch.stack([values, values.flip(0)]), inputs)
    history, candidates = (
        [getattr(s, f.name) for f in fields(PlaceFeatures)] for s in (stacked.history, stacked.candidates)
    )
    scores = torch.func.vmap(
        lambda h, real, c: recommender.scores(weights, BaselineInputs(PlaceFeatures(*h), real, PlaceFeatures(*c)))
    )(history, stacked.is_real, candidates)
    alone = recommender.scores(weights, inputs)
    torch.testing.assert_close(scores, torch.stack([alone, alone.flip(0)]))


@pytest.mark.parametrize("name", ["atst-lstm", "imtl"])
def test_dropout_acts_in_training(name):
    recommender, weights, inputs = prepared(name)
    assert not torch.allclose(recommender.scores(weights, inputs, make_rng(1)), recommender.scores(weights, inputs))


def test_imtl_adds_the_category_task_without_negatives_of_the_answers_category():
    recommender, weights = untrained("imtl", "imtl.layers=2")
    episode = recommender.episodes(simulated_city(recommender)[0], 1)[0]
    batch = in_float64(episode.query(episode.users[:8], make_rng(1)))
    whole, activity = (pair_by_pair(lambda *a, k=k: imtl_scores(*a)[k], weights, batch.inputs) for k in (0, 1))
    category, label = batch.inputs.candidates.category, torch.tensor([1.0, 0.0]).double().expand_as(whole)
    counted = (label == 1) | (category[:, :2] != category[:, :1])
    assert not counted.all() and batch.importance_weight[:, :2].all()
    expected = binary_cross_entropy_with_logits(whole, label)
    expected += 0.4 * binary_cross_entropy_with_logits(activity[counted], label[counted])
    scores = recommender.scores(weights, batch.inputs)
    torch.testing.assert_close(recommender.loss(scores, batch), expected)
    torch.testing.assert_close(recommender.hardness(scores, batch), ((whole > 0) != label).double().mean(1))


def test_imtl_has_no_category_task_without_categories():
    recommender, _ = untrained("imtl", categories=())
    city, _ = city_of(visits_of(*[(user, place, hour) for user in "uv" for hour, place in enumerate(user + "AB")]))
    assert not recommender.adaptation_batch(city, make_rng(1)).inputs.activity_label.any()


def test_hgn_starts_as_a_plain_similarity_and_plspl_with_a_quarter_for_each_lstm():
    hgn, plspl = (
        make_recommender(make_config({"recommender": n}), 3).initial_weights(make_rng(1)) for n in ("hgn", "plspl")
    )
    assert not hgn["head.maps.output.weight"].any() and not plspl["head.maps.shares.weight"].any()
    assert plspl["head.maps.shares.bias"].tolist() == [0.25, 0.25]


def test_moves_are_from_the_visit_before_and_candidates_from_the_last_one():
    rows = [("t", "Z", 0), ("u", "A", 0), ("u", "B", 1), ("u", "E", 4), ("u", "F", 11)]
    visits, recommender = (city := city_of(visits_of(*rows))[0]).visits, untrained("atst-lstm")[0]
    statistics = recommender.statistics(city)
    inputs = recommender.inputs(
        statistics, visits, visits.requests[torch.tensor([4, 2])], torch.tensor([[3, 0], [1, 2]])
    )
    step = 0.1112  # km in a thousandth of a degree of latitude
    km, hours = torch.tensor([step, 3 * step, step]).log1p(), torch.tensor([1.0, 3, 7]).log1p()
    expected = torch.tensor([[km.mean(), hours.mean()], [km.std(correction=0), hours.std(correction=0)]])
    torch.testing.assert_close(statistics["move"], expected, rtol=1e-3, atol=1e-4)

    def raw(features):
        return (features.move * statistics["move"][1] + statistics["move"][0]).expm1()

    assert inputs.is_real.tolist() == [[True, True, True], [True, False, False]]
    assert raw(inputs.history)[inputs.is_real].flatten().tolist() == pytest.approx(
        [3 * step, 3, step, 1, 0, 0, 0, 0], abs=1e-3
    )
    assert raw(inputs.candidates).flatten().tolist() == pytest.approx(
        [step, 7, 4 * step, 7, step, 1, 4 * step, 1], abs=1e-3
    )
