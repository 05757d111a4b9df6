"""Probabilities: their mathematics, their fit, and that no control changes them."""

import numpy as np
import pytest
import torch
from scipy.special import softmax

from chaml_core.api import load_model
from chaml_core.data.privacy import PrivacyConfig
from chaml_core.evaluation.calibration import Outcomes, Reliability, calibrated, reliability
from chaml_core.ranking.probability import Calibration, Options
from chaml_core.serving.saved_model import SavedModel
from helpers import city_of, last_requests, open_pipeline, quick_config, visits_of

TRUTH = Calibration(sharpness=0.7, own_bonus=0.8, unoffered_shift=-0.9)
OF_THE_CITY = 0.5


def chances(scores, is_own):
    """The places' chances under TRUTH, and last that of a place which no list holds."""
    odds = softmax(TRUTH.sharpness * scores + TRUTH.own_bonus * is_own, 1)
    odds = np.column_stack([odds, np.exp(OF_THE_CITY + TRUTH.unoffered_shift) * (odds * ~is_own).sum(1)])
    return odds / odds.sum(1, keepdims=True)


def outcomes(requests):
    rng = np.random.default_rng(0)
    scores, is_own = rng.normal(0, 3, (requests, 20)).astype(np.float32), rng.random((requests, 20)) < 0.2
    scores[:, -3:] = -np.inf
    answer = (chances(scores, is_own).cumsum(1) < rng.random((requests, 1))).sum(1)
    unoffered = np.full(requests, OF_THE_CITY, np.float32)
    return Outcomes(*map(torch.from_numpy, (scores, is_own, unoffered, np.where(answer < 20, answer, -1))))


def test_probabilities_follow_the_formula():
    scores, is_own, unoffered, _ = outcomes(5)
    found = TRUTH.probabilities(Options(scores.long(), scores, is_own, unoffered), scores, is_own)
    np.testing.assert_allclose(found, chances(scores.numpy(), is_own.numpy())[:, :-1], atol=1e-6)


def test_the_fit_finds_the_truth_and_too_few_requests_leave_the_default():
    many = outcomes(6000)
    fitted = calibrated(many)
    np.testing.assert_allclose(fitted.values, TRUTH.values, atol=0.08)
    assert reliability(fitted, many).error < 0.02 < 0.05 < reliability(Calibration(), many).error
    assert calibrated(outcomes(199)) == Calibration()


def test_the_calibration_error_weighs_each_bin_by_its_requests():
    found = Reliability.of(np.array([0.11, 0.19, 0.15, 1.0]), np.array([False, False, True, False]))
    assert found.error == pytest.approx(0.75 * (1 / 3 - 0.15) + 0.25)


def test_a_city_whose_places_have_few_visitors_expects_more_places_that_no_list_holds():
    visitors = {"a": 1, "b": 2, "c": 3, "d": 4, "e": 20}
    city, catalogue = city_of(
        visits_of(*((f"u{n}", place, n + ord(place)) for place in visitors for n in range(visitors[place])))
    )
    private, public = (PrivacyConfig(enabled=enabled).applied_to(city, catalogue) for enabled in (True, False))
    assert np.exp([private.unoffered_log_odds, public.unoffered_log_odds]) == pytest.approx(
        [(6 + 2) / (24 + 8), 3 / 37]
    )


def test_no_control_changes_a_probability(model, events):
    requests = last_requests(events, 4)
    whole = model.recommend(events, requests, k=1000, details=True).set_index(["request_id", "poi_id"])["probability"]
    assert whole.groupby("request_id").sum().between(0.5, 1).all()
    for controls in ({"new_only": True}, {"within_km": 2, "only_categories": ["cafe", "bar", "shop"]}):
        narrow = model.recommend(events, requests, details=True, **controls).set_index(["request_id", "poi_id"])
        assert len(narrow) and narrow["probability"].equals(whole[narrow.index])


def test_a_saved_model_keeps_its_calibration_when_it_is_adapted(events, tmp_path):
    run = open_pipeline(tmp_path, events, quick_config("samples.cut=2024-02-10", "transfer=pooled", "steps=2"))
    saved = SavedModel(run.saved_model.folder)
    assert saved.manifest.calibration == run.calibration != Calibration() and run.reliability.error < 0.1
    load_model(saved.folder).adapt(events, tmp_path / "adapted")
    assert SavedModel(tmp_path / "adapted").manifest.calibration == run.calibration
