"""iMTL (Zhang et al., IJCAI 2020): an activity channel and a location channel, and the next category as a task."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding, pad, softplus

from chaml_core.data.city import City
from chaml_core.models.base import Batch, Episode, category_vectors, dropout
from chaml_core.models.config import ImtlConfig
from chaml_core.models.layers import Head, Lstm, dots
from chaml_core.models.sequences import HOURS, SequenceInputs, SequenceRecommender, Stops

DISTANCE_ROWS = 100  # whole kilometres


@dataclass(frozen=True)
class TwoTaskInputs(SequenceInputs):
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

    def forward(self, inputs: SequenceInputs, rng: torch.Generator | None) -> Tensor:
        """[R, C] logits s_C + s_P + b. The tables are mapped before they are read, which costs no work a candidate."""
        history, candidates = inputs.history, inputs.candidates
        hours, distances = self.hour(self.hours), self.distance(self.distances)
        categories = None if self.categories is None else self.category(self.categories)

        def activity(stops: Stops) -> Tensor:
            timed = embedding(stops.hour, hours)
            return timed if categories is None else timed + category_vectors(categories, stops.category)

        def bucket(stops: Stops) -> Tensor:
            return stops.km.ceil().clamp(max=DISTANCE_ROWS - 1).long()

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
    inputs, count = batch.inputs, batch.stands_for.shape[1]
    category = inputs.candidates.category
    is_answer = torch.arange(count, device=category.device) == 0
    is_known = (category > 0) & (category[:, :1] > 0) & (batch.stands_for > 0)
    label = is_known * (is_answer.long() - (category != category[:, :1]).long())
    twice = Stops(*(torch.cat([getattr(inputs.candidates, field.name)] * 2, 1) for field in fields(Stops)))
    both = TwoTaskInputs(inputs.history, inputs.is_real, twice, pad(label, (count, 0)))
    return replace(batch, inputs=both, stands_for=pad(batch.stands_for, (0, count)))


class TwoTaskEpisode:
    def __init__(self, episode: Episode) -> None:
        self._episode, self.users = episode, episode.users

    def support(self, users: Tensor, rng: torch.Generator) -> Batch | None:
        batch = self._episode.support(users, rng)
        return batch and with_activity_task(batch)

    def query(self, users: Tensor, rng: torch.Generator) -> Batch:
        return with_activity_task(self._episode.query(users, rng))

    def mixed(self, users: Tensor, rng: torch.Generator) -> Batch:
        return with_activity_task(self._episode.mixed(users, rng))


class Imtl(SequenceRecommender):
    city_vector = "location_lstm.0.input.bias"

    def __init__(self, config: ImtlConfig, categories: int) -> None:
        super().__init__(ImtlNetwork(config, categories), config)
        self.activity_weight = config.activity_weight

    def episodes(self, city: City, seed: int) -> Sequence[Episode]:
        return [TwoTaskEpisode(episode) for episode in super().episodes(city, seed)]

    def adaptation_batch(self, city: City, rng: torch.Generator) -> Batch | None:
        batch = super().adaptation_batch(city, rng)
        return batch and with_activity_task(batch)

    def loss(self, scores: Tensor, batch: Batch) -> Tensor:
        """Cross-entropy of the places, and a share of that of the categories."""
        label = batch.inputs.activity_label
        weight = label.abs() * batch.weight[:, None]
        activity = (softplus(-label * scores) * weight).sum() / weight.sum().clamp(min=1)
        return super().loss(scores, batch) + self.activity_weight * activity
