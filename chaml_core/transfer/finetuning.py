"""Transfer by plain training with Adam: sequential pretraining (appendix A.1.3), and fine-tuning on a city."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate, pairwise

import torch
from pydantic import Field

from chaml_core.data.city import City
from chaml_core.models.base import Recommender, Weights, network_weights
from chaml_core.runtime.progress import progress
from chaml_core.runtime.randomness import make_rng
from chaml_core.runtime.settings import Settings
from chaml_core.transfer.base import Adaptation, PoolSize, Pretraining
from chaml_core.transfer.checkpointer import Checkpointer, StepRecord
from chaml_core.transfer.single_city import Schedule, fit_city

SMALL_CITY_SAMPLES = 3000  # a larger city can afford to move further from pretrained weights


class FinetuneConfig(Settings):
    """Training on one city with Adam, until held-out users stop gaining."""

    budget: float = Field(default=0.02, ge=0, description="Most steps under `pooled`, as a share of `steps`.")
    rate: float = Field(default=0.0005, gt=0, description="Learning rate under `pooled`.")
    scratch_budget: float = Field(default=1, gt=0, description="Most steps under `none`, as a share of `steps`.")
    scratch_rate: float = Field(default=0.012, gt=0, description="Learning rate under `none`.")
    scratch_weight_decay: float = Field(default=0.3, ge=0, description="Weight decay under `none` and `pretrained`.")
    scratch_averaging: float = Field(
        default=0.33,
        ge=0,
        le=1,
        description="Under those two, keep a moving average of the weights over this share of the steps so far.",
    )
    pretrained_budget: float = Field(
        default=1, ge=0, description="Most steps under `pretrained`, as a share of `steps`."
    )
    pretrained_rate: float = Field(
        default=0.001, gt=0, description="Learning rate under `pretrained`. A large city takes up to four times it."
    )
    pretrained_min_samples: int = Field(
        default=100, ge=10, description="Under `pretrained`, a city with fewer samples keeps the starting weights."
    )
    relay_rate: float = Field(default=0.003, gt=0, description="Learning rate on the base cities under `finetune`.")
    relay_users: int = Field(default=64, ge=1, description="Users in a step under `finetune`; the paper has 256.")
    after_relay_budget: float = Field(
        default=0.05, ge=0, description="Most steps on a target city under `finetune`, as a share of `steps`."
    )
    after_relay_rate: float = Field(default=0.003, gt=0, description="Learning rate on a target city under `finetune`.")


def plan_legs(samples: Sequence[int], steps: int, rng: torch.Generator) -> list[tuple[int, int]]:
    """Return (city, steps) in a random order. A city's steps go by its `samples`, as under a fixed number of epochs."""
    order = torch.randperm(len(samples), generator=rng).tolist()
    ends = [round(steps * so_far / sum(samples)) for so_far in accumulate(samples[city] for city in order)]
    return [(city, end - start) for city, (start, end) in zip(order, pairwise([0, *ends]), strict=True) if end > start]


class SequentialPretraining(Pretraining):
    """Each base city trains in turn, and hands on the weights that its held-out users score best."""

    title = "sequential pretraining"
    finetune: FinetuneConfig = FinetuneConfig()

    def train(
        self, recommender: Recommender, cities: Sequence[City], pool_size: PoolSize, checkpointer: Checkpointer
    ) -> Weights:
        samples = [int((city.is_support | city.is_query).sum()) for city in cities]
        legs, config = plan_legs(samples, self.steps, make_rng(self.seed, "relay")), self.finetune
        weights = checkpointer.state.get("weights") or recommender.initial_weights(make_rng(self.seed, "weights"))
        legs_done = int(checkpointer.state["legs"]["done"]) if checkpointer.state else 0
        for leg in progress(range(legs_done, len(legs)), self.title):
            if checkpointer.history.stopped_early:
                break
            city, steps = legs[leg]
            schedule = Schedule(steps, config.relay_rate, "finetune.relay_rate", config.relay_users)
            fit = fit_city(recommender, weights, cities[city], schedule, self.seed, may_stop=False)
            weights = fit.weights
            records = [StepRecord(loss=loss, pool=len(cities), cities=[city], users=users) for loss, users in fit.steps]
            state = {"weights": weights, "legs": {"done": torch.tensor(leg + 1)}}
            checkpointer.record(records, weights, state.copy)
        return checkpointer.best_weights


class Finetune(Adaptation):
    """Adam on the city, briefly and at a low rate. Held-out users pick the step."""

    finetune: FinetuneConfig = FinetuneConfig()

    def schedule(self) -> Schedule:
        return Schedule(self.share_of_steps(self.finetune.budget), self.finetune.rate, "finetune.rate")

    def adapt_to(self, city: City, recommender: Recommender, weights: Weights) -> Weights:
        if not self.schedule().steps:
            return weights
        return fit_city(recommender, network_weights(weights), city, self.schedule(), self.seed).weights


class FinetuneAfterSequential(Finetune):
    """Trains on the target city as sequential pretraining does on a base city."""

    def schedule(self) -> Schedule:
        config, steps = self.finetune, self.share_of_steps(self.finetune.after_relay_budget)
        return Schedule(steps, config.after_relay_rate, "finetune.after_relay_rate", config.relay_users)


class FinetunePretrained(Finetune):
    """Trains for as long as held-out users gain, and keeps the starting weights unless the gain is clear."""

    def schedule(self) -> Schedule:
        config = self.finetune
        return Schedule(
            self.share_of_steps(config.pretrained_budget),
            config.pretrained_rate,
            "finetune.pretrained_rate",
            weight_decay=config.scratch_weight_decay,
            averaging=config.scratch_averaging,
            is_pretrained=True,
        )

    def adapt_to(self, city: City, recommender: Recommender, weights: Weights) -> Weights:
        samples, schedule = int((city.is_support | city.is_query).sum()), self.schedule()
        if samples < self.finetune.pretrained_min_samples or not recommender.episodes(city, self.seed):
            return weights
        rate = schedule.learning_rate * min(max(samples / SMALL_CITY_SAMPLES, 1) ** 0.5, 4)
        return fit_city(
            recommender, network_weights(weights), city, replace(schedule, learning_rate=rate), self.seed
        ).weights


class TrainFromScratch(Finetune):
    """Trains long and fast enough for random starting weights, and is regularised as training on base cities is."""

    def schedule(self) -> Schedule:
        config = self.finetune
        return Schedule(
            self.share_of_steps(config.scratch_budget),
            config.scratch_rate,
            "finetune.scratch_rate",
            weight_decay=config.scratch_weight_decay,
            averaging=config.scratch_averaging,
        )
