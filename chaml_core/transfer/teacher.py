"""Teachers, which measure each base city's difficulty (Eq. 10)."""

from typing import Literal

import torch
from pydantic import Field
from torch import Tensor

from chaml_core.data.city import City
from chaml_core.models.base import Batch, Recommender, estimated_rank
from chaml_core.runtime.randomness import make_rng
from chaml_core.runtime.settings import Settings
from chaml_core.transfer.base import TrainingPart
from chaml_core.transfer.single_city import fit_city


class TeacherConfig(Settings):
    """A teacher is a network trained on one base city. The better it scores, the easier the city."""

    metric: Literal["auc", "ndcg"] = Field(default="ndcg", description="Score on the held-out users.")  # Φ
    budget: float = Field(default=0.04, gt=0, description="A teacher's steps, as a share of `steps`.")
    valid_share: float = Field(default=0.25, gt=0, lt=1, description="Share of the city's users held out.")
    learning_rate: float = Field(default=0.005, alias="rate", gt=0, description="Adam's learning rate.")


def auc(scores: list[Tensor], batches: list[Batch]) -> float:
    """The chance that an answer outscores a negative, over all requests. A tie counts half."""
    positives = torch.cat([score[:, 0] for score in scores])
    negatives, order = torch.cat([score[:, 1:].flatten() for score in scores]).sort()
    weight = torch.cat([batch.importance_weight[:, 1:].flatten() for batch in batches])[order].double()
    below = torch.cat([weight.new_zeros(1), weight.cumsum(0)])
    beaten = sum(below[torch.searchsorted(negatives, positives, right=right)].mean() for right in (False, True))
    return float(beaten / 2 / below[-1]) if below[-1] else 0.5


def ndcg(scores: list[Tensor], batches: list[Batch]) -> float:
    """With no cut-off, from the rank that the sampled candidates imply."""
    rank = torch.cat([estimated_rank(score, batch) for score, batch in zip(scores, batches, strict=True)])
    weight = torch.cat([batch.weight for batch in batches])
    return float((weight / (1 + rank).log2()).sum() / weight.sum())


class Teacher(TrainingPart):
    teachers: TeacherConfig = TeacherConfig()

    def validation_curve(self, city: City, recommender: Recommender) -> dict[int, float]:
        """Step -> score on held-out users. The city's difficulty δ is minus its maximum."""
        config, weights = self.teachers, recommender.initial_weights(make_rng(self.seed, "teacher"))
        steps, metric = self.share_of_steps(config.budget), {"auc": auc, "ndcg": ndcg}[config.metric]
        return fit_city(
            recommender,
            weights,
            city,
            steps,
            config.learning_rate,
            "teachers.rate",
            self.seed,
            metric,
            config.valid_share,
        ).curve
