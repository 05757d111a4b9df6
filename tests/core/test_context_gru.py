from dataclasses import replace

import pytest
import torch
from torch.nn.functional import pad

from chaml_core.models.context_gru import ContextGru, ContextGruConfig, ContextGruInputs, doubling_bins
from chaml_core.models.gru_encoder import Sequences
from chaml_core.runtime.randomness import make_rng
from chaml_core.sequences.predictors import FORMS
from helpers import city_of, visits_of


@pytest.fixture(scope="module")
def city():
    """A, B and D lie on a line, with 111 m between neighbouring letters. 1 January 2024 is a Monday."""
    city, _ = city_of(visits_of(("u", "A", 8), ("u", "B", 9), ("u", "D", 12), ("u", "A", 40)))
    places = replace(city.visits.places, vectors=torch.randn(3, 4, generator=make_rng("vectors")))
    return replace(city, visits=replace(city.visits, places=places))


def inputs_of(recommender, city):
    requests = city.visits.requests[torch.tensor([1, 3])]
    return recommender.inputs({"median_km": torch.tensor([0.2])}, city.visits, requests, torch.arange(3).expand(2, -1))


def test_bins_double_and_zero_is_unknown():
    assert doubling_bins(torch.tensor([torch.nan, 0, 0.9, 1, 2.9, 3, 1e9])).tolist() == [0, 1, 1, 2, 2, 3, 15]


def test_the_input_is_the_latest_visits_oldest_first_and_the_requests_own_moment(city):
    history = inputs_of(ContextGru(ContextGruConfig(width=4, history=2), 0), city).history
    assert history.is_real.tolist() == [[True, False], [True, True]]
    torch.testing.assert_close(history.items[1], city.visits.places.vectors[city.visits.place[1:3]])
    # Category, local hour, gap (4 and 12 quarter hours) and distance (9 and 18 sixteenths of the median).
    assert history.step_features[1].tolist() == [[0, 10, 3, 4], [0, 13, 4, 5]]
    assert history.sequence_features[1].tolist() == [17, 1, 7]  # Tuesday at 17, 112 quarter hours later


@pytest.mark.parametrize("form", FORMS)
def test_zero_padding_changes_no_score_and_cities_can_be_stacked(city, form):
    recommender = ContextGru(ContextGruConfig(form=form, width=4, hidden=5, layers=2), 0)
    weights, inputs = recommender.initial_weights(make_rng("test")), inputs_of(recommender, city)
    history, candidates = list(vars(inputs.history).values()), list(vars(inputs).values())[1:]
    axes = [2, 2, 1, 2, 2, 2, 2]  # requests, and steps or candidates
    padded = [pad(x, (0, 0) * (x.dim() - n) + (0, 2) * n) for x, n in zip(history + candidates, axes, strict=True)]
    scores = torch.vmap(lambda *x: recommender.scores(weights, ContextGruInputs(Sequences(*x[:4]), *x[4:])))(
        *(torch.stack([x, torch.zeros_like(x)]) for x in padded)
    )
    assert scores.isfinite().all()
    torch.testing.assert_close(scores[0, :2, :3], recommender.scores(weights, inputs))
