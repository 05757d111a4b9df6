"""iMTL (Zhang et al., IJCAI 2020): an activity channel and a location channel, and the next category as a task."""

from dataclasses import replace

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.functional import embedding, pad, softplus

from chaml_core.data.city import City
from chaml_core.models.base import Batch, Statistics, category_vectors
from chaml_core.models.baseline import HOURS, BaselineConfig, BaselineInputs, BaselineRecommender, PlaceFeatures
from chaml_core.models.layers import Head, Lstm, dots
from chaml_core.runtime.kernels import dropout
from chaml_core.runtime.tensor_trees import map_tensors, tensor_dataclass

DISTANCE_ROWS = 100  # whole kilometres


class ImtlConfig(BaselineConfig):
    """Interactive multi-task learning (Zhang et al., IJCAI 2020)."""

    width: int = Field(default=120, ge=1, description="Width of every learned vector, and of the LSTMs.")
    layers: int = Field(default=1, ge=1, description="LSTM layers in each channel; the authors' code has 3.")
    dropout: float = Field(default=0.1, ge=0, lt=1, description="Dropout on each LSTM layer's output.")
    activity_weight: float = Field(default=0.4, ge=0, description="Weight of the category task in the loss.")


@tensor_dataclass
class TwoTaskInputs(BaselineInputs):
    """A training batch's inputs. A column with a label is scored on its category alone."""

    activity_label: Tensor  # [R, C] 1 for the answer's category, -1 for another, 0 outside the category task


class ImtlNetwork(nn.Module):
    def __init__(self, config: ImtlConfig, categories: int) -> None:
        super().__init__()
        self.config, width = config, config.width
        self.hours = nn.Parameter(torch.empty(HOURS, width))
        self.hour = nn.Linear(width, width, bias=False)  # W_t
        self.categories = nn.Parameter(torch.empty(categories, width)) if categories else None
        if categories:
            self.category = nn.Linear(width, width, bias=False)  # W_c
        self.distances = nn.Parameter(torch.empty(DISTANCE_ROWS, width))
        self.distance = nn.Linear(width, width, bias=False)  # W_d
        self.place = nn.Linear(config.vector_width, width, bias=False)  # W_p
        self.activity_lstm = nn.ModuleList(Lstm(width, width) for _ in range(config.layers))
        self.location_lstm = nn.ModuleList(Lstm(width, width) for _ in range(config.layers))
        self.head = Head(  # W_1 and W_3
            activity=nn.Linear(width, width, bias=False), location=nn.Linear(2 * width, width, bias=False)
        )

    def forward(self, inputs: BaselineInputs, rng: torch.Generator | None) -> Tensor:
        """[R, C] logits s_C + s_P + b. The tables are mapped before they are read, which costs no work a candidate."""
        history, candidates = inputs.history, inputs.candidates
        hours, distances = self.hour(self.hours), self.distance(self.distances)
        categories = None if self.categories is None else self.category(self.categories)

        def activity(features: PlaceFeatures) -> Tensor:
            timed = embedding(features.hour, hours)
            return timed if categories is None else timed + category_vectors(categories, features.category)

        def bucket(features: PlaceFeatures) -> Tensor:
            return features.km.ceil().clamp(max=DISTANCE_ROWS - 1).long()

        def last_output(layers: nn.ModuleList, steps: Tensor) -> Tensor:
            for layer in layers:
                steps = dropout(layer(steps, inputs.is_real), self.config.dropout, rng)
            return steps[:, 0]

        doing = last_output(self.activity_lstm, activity(history))
        going = last_output(self.location_lstm, self.place(history.vectors) + embedding(bucket(history), distances))
        of_category = dots(activity(candidates), self.head("activity", doing))
        query = self.head("location", torch.cat([going, doing], -1))
        of_distance = (query @ distances.T).gather(1, bucket(candidates))
        of_place = dots(candidates.vectors, query @ self.place.weight) + of_distance + self.head.bias
        if isinstance(inputs, TwoTaskInputs):
            of_place = of_place * (inputs.activity_label == 0)
        return of_category + of_place


def with_activity_task(batch: Batch) -> Batch:
    """Repeat the candidates for the category task. The copies stand for no place, so no rank or hardness counts them.

    The task leaves out a negative of the answer's category, and any place whose category is unknown.
    """
    inputs, count = batch.inputs, batch.importance_weight.shape[1]
    category = inputs.candidates.category
    is_answer = torch.arange(count, device=category.device) == 0
    is_known = (category > 0) & (category[:, :1] > 0) & (batch.importance_weight > 0)
    label = is_known * (is_answer.long() - (category != category[:, :1]).long())
    twice = map_tensors(lambda values: torch.cat([values, values], 1), inputs.candidates)
    both = TwoTaskInputs(inputs.history, inputs.is_real, twice, pad(label, (count, 0)))
    return replace(batch, inputs=both, importance_weight=pad(batch.importance_weight, (0, count)))


class Imtl(BaselineRecommender):
    config: ImtlConfig
    config_class = ImtlConfig
    network_class = ImtlNetwork
    city_bias = "location_lstm.0.input.bias"

    def training_batch(self, city: City, statistics: Statistics, rows: Tensor, rng: torch.Generator) -> Batch:
        return with_activity_task(super().training_batch(city, statistics, rows, rng))

    def loss(self, scores: Tensor, batch: Batch) -> Tensor:
        """Cross-entropy of the places, and a share of that of the categories."""
        label = batch.inputs.activity_label
        weight = label.abs() * batch.weight[:, None]
        activity = (softplus(-label * scores) * weight).sum() / weight.sum().clamp(min=1)
        return super().loss(scores, batch) + self.config.activity_weight * activity
