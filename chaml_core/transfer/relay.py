"""The relay of appendix A.1.3: each base city trains in turn, and hands on the weights that validate best."""

from collections.abc import Sequence
from itertools import accumulate, pairwise

import torch

from chaml_core.data.city import City
from chaml_core.models.base import Recommender
from chaml_core.pipeline.config import TrainConfig
from chaml_core.runtime.progress import progress
from chaml_core.runtime.randomness import make_rng
from chaml_core.transfer.course import Course
from chaml_core.transfer.meta_state import StepRecord
from chaml_core.transfer.single_city import fit_city


def plan_legs(samples: Sequence[int], steps: int, rng: torch.Generator) -> list[tuple[int, int, int]]:
    """(city, first step, end) in a random order. Steps go by a city's `samples`, as under a fixed number of epochs."""
    order = torch.randperm(len(samples), generator=rng).tolist()
    ends = [round(steps * so_far / sum(samples)) for so_far in accumulate(samples[city] for city in order)]
    return [(city, start, end) for city, (start, end) in zip(order, pairwise([0, *ends]), strict=True) if end > start]


def run_relay(
    recommender: Recommender, cities: Sequence[City], samples: Sequence[int], config: TrainConfig, course: Course
) -> None:
    """Run the legs that `course` has not seen, holding one city at a time."""
    settings = config.finetune
    legs = plan_legs(samples, config.steps, make_rng(config.seed, "relay"))
    weights = course.kept.get("weights") or recommender.initial_weights(make_rng(config.seed, "weights"))
    rate = ("finetune.relay_rate", settings.relay_rate)
    for leg in progress(range(int(course.kept["legs"]["done"]) if course.kept else 0, len(legs)), "relay"):
        city, start, end = legs[leg]
        fit = fit_city(recommender, weights, cities[city], end - start, rate, config.seed, users=settings.relay_users)
        weights = fit.weights
        course.record.steps += [
            StepRecord(loss=loss, pool=len(cities), cities=[city], users=users) for loss, users in fit.steps
        ]
        course.keep(weights, {"legs": {"done": torch.tensor(leg + 1)}}, validate=course.passes_validation(start, end))
