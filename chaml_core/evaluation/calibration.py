"""Fits the probabilities to held-out visits, and measures how true they are."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from pydantic import BaseModel
from torch import Tensor

from chaml_core.data.city import Visits
from chaml_core.ranking.city_model import CityModel
from chaml_core.ranking.probability import Calibration, Options, log_odds, side_by_side
from chaml_core.runtime.cores import one_thread
from chaml_core.runtime.randomness import make_rng, shuffled

FEWEST_REQUESTS, REQUESTS_A_CITY, REQUESTS_IN_ALL = 200, 1000, 4000
BINS = 10


class Outcomes(NamedTuple):
    """R held-out requests, as in `Options`."""

    scores: Tensor
    is_own: Tensor
    unoffered: Tensor
    answer: Tensor  # [R] its column, or -1 if no list could hold it

    @classmethod
    @one_thread()
    def of(cls, model: CityModel, visits: Visits, rows: Tensor) -> "Outcomes":
        """Score a sample of the events `rows`."""
        rows = shuffled(rows, make_rng("calibration", model.name))[:REQUESTS_A_CITY]
        places, scores, is_own, unoffered = Options.of(model, visits, visits.requests[rows])
        is_answer = (places == visits.place[rows, None]) & scores.isfinite()
        return cls(scores, is_own, unoffered, torch.where(is_answer.any(1), is_answer.int().argmax(1), -1))

    @classmethod
    def joined(cls, cities: Sequence["Outcomes"]) -> "Outcomes":
        most = max(REQUESTS_IN_ALL // len(cities), 50)
        scores, is_own, *others = ([values[:most] for values in column] for column in zip(*cities, strict=True))
        joined = side_by_side(scores, -torch.inf), side_by_side(is_own, False), *map(torch.cat, others)
        has_list = joined[0].isfinite().any(1)
        return cls(*(values[has_list] for values in joined))


class Reliability(BaseModel):
    """For each tenth of the range of the top place's probability that has requests."""

    requests: list[int]
    predicted: list[float]  # the mean probability
    observed: list[float]  # how often the top place was the next visit

    @classmethod
    def of(cls, probability: np.ndarray, is_right: np.ndarray) -> "Reliability":
        _, bins, requests = np.unique((probability * BINS).astype(int).clip(max=BINS - 1), False, True, True)
        predicted, observed = (np.bincount(bins, values) / requests for values in (probability, is_right))
        return cls(requests=requests.tolist(), predicted=predicted.tolist(), observed=observed.tolist())

    @property
    def error(self) -> float:
        """The expected calibration error."""
        return float(np.average(np.abs(np.subtract(self.predicted, self.observed)), weights=self.requests))


def reliability(calibration: Calibration, outcomes: Outcomes) -> Reliability:
    top = outcomes.scores.argmax(1)
    chances = log_odds(calibration.values, outcomes.scores, outcomes.is_own, outcomes.unoffered).softmax(1)
    return Reliability.of(chances[torch.arange(len(top)), top].numpy(), (top == outcomes.answer).numpy())


@one_thread()
def calibrated(outcomes: Outcomes) -> Calibration:
    """Maximise the likelihood of the answers, under a weak prior at the defaults. Too few requests leave those."""
    usual, requests = Calibration().values, len(outcomes.answer)
    if requests < FEWEST_REQUESTS:
        return Calibration()
    values = usual.clone().requires_grad_()
    optimiser = torch.optim.LBFGS([values], max_iter=15, tolerance_change=1e-5, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimiser.zero_grad()
        chances = log_odds(values, outcomes.scores, outcomes.is_own, outcomes.unoffered).log_softmax(1)
        surprise = -chances[torch.arange(requests), outcomes.answer].clamp(min=-30)
        total = (surprise.sum() + (values - usual).square().sum()) / requests
        total.backward()
        return total

    optimiser.step(loss)
    sharpness, own_bonus, shift = values.tolist()
    return Calibration(sharpness=max(sharpness, 0), own_bonus=own_bonus, unoffered_shift=shift, requests=requests)
