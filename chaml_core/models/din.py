"""The paper's base recommender: a Deep Interest Network (Eq. 3, 4 and 7)."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding, linear, relu

from chaml_core.data.city import City, Requests, Visits, hour_of_day
from chaml_core.models.base import Statistics, Weights, category_vectors, dropout, xavier_weights
from chaml_core.models.config import DinConfig
from chaml_core.models.pairwise import PairwiseRecommender

HOUR_ROWS = 25  # the 24 hours and, in row 0, padding


@dataclass(frozen=True)
class Records:
    """Visits or candidates, [R, n] of them."""

    vectors: Tensor  # [R, n, d]
    category: Tensor
    hour: Tensor
    distance: Tensor  # standardised


@dataclass(frozen=True)
class DinInputs:
    history: Records
    is_real: Tensor  # [R, H]
    candidates: Records


class DinNetwork(nn.Module):
    def __init__(self, config: DinConfig, categories: int) -> None:
        super().__init__()
        self.config = config
        record = config.width * (3 if categories else 2) + config.distance
        self.categories = nn.Parameter(torch.empty(categories, config.width)) if categories else None
        self.hours = nn.Parameter(torch.empty(HOUR_ROWS, config.width))
        self.attention = nn.Linear(4 * record, config.attention_width)
        self.attention_out = nn.Linear(config.attention_width, 1)
        self.first = nn.Linear(2 * record, config.hidden)
        self.second = nn.Linear(config.hidden, config.hidden)
        self.head = nn.Linear(config.hidden, 2)

    def embed(self, records: Records) -> Tensor:
        """[R, n, w]: place, category and hour, then the distance (Eq. 7). An unknown category is zeros."""
        parts = [records.vectors]
        if self.categories is not None:
            parts.append(category_vectors(self.categories, records.category))
        parts.append(embedding(records.hour, self.hours))
        if self.config.distance:
            parts.append(records.distance[..., None])
        return torch.cat(parts, -1)

    def attend(self, keys: Tensor, values: Tensor, is_real: Tensor) -> Tensor:
        """Eq. 3's softmax, [R, C, H]. Its first layer is linear, so [K; V; K - V; K * V] is never built."""
        of_key, of_value, of_difference, of_product = self.attention.weight.chunk(4, dim=1)
        hidden = (
            linear(keys[:, :, None] * values[:, None], of_product)
            + linear(keys, of_key + of_difference, self.attention.bias)[:, :, None]
            + linear(values, of_value - of_difference)[:, None]
        )
        return self.attention_out(relu(hidden))[..., 0].masked_fill(~is_real[:, None], -torch.inf).softmax(-1)

    def forward(self, inputs: DinInputs, rng: torch.Generator | None) -> Tensor:
        """Eq. 4: [R, C] log-odds that the user goes to each candidate."""
        rate = self.config.dropout
        values, keys = self.embed(inputs.history), self.embed(inputs.candidates)
        interest = dropout(self.attend(keys, values, inputs.is_real), rate, rng) @ values
        hidden = dropout(torch.cat([interest, keys], -1), rate, rng)
        hidden = dropout(relu(self.first(hidden)), rate, rng)
        logits = self.head(dropout(relu(self.second(hidden)), rate, rng))
        return logits[..., 1] - logits[..., 0]


class Din(PairwiseRecommender):
    city_vector = "first.bias"

    def __init__(self, config: DinConfig, categories: int) -> None:
        super().__init__(DinNetwork(config, categories), config.width)
        self.max_history = config.history
        self.support_samples, self.query_samples = config.support_samples, config.query_samples

    def initial_weights(self, rng: torch.Generator) -> Weights:
        return xavier_weights(self.network, rng)

    def statistics(self, city: City) -> Statistics:
        """The city's d_mean and d_std of Eq. 7, in km."""
        distances = city.visits.travelled[city.seen & ~city.visits.travelled.isnan()]
        return {"distance": torch.stack([distances.mean(), distances.std(correction=0).clamp(min=0.01)])}

    def inputs(self, statistics: Statistics, visits: Visits, requests: Requests, candidates: Tensor) -> DinInputs:
        mean, deviation = statistics["distance"]
        places = visits.places

        def records(place: Tensor, local_time: Tensor, km: Tensor) -> Records:
            hour = (hour_of_day(local_time).long().clamp(max=23) + 1).expand_as(place)
            return Records(places.vectors[place], places.category[place], hour, ((km - mean) / deviation).nan_to_num())

        rows, is_real = requests.window(min(self.max_history, int(requests.length.max())))
        away = (places.xy[candidates] - visits.origin(requests)[:, None]).norm(dim=-1)
        return DinInputs(
            history=records(visits.place[rows], visits.moments.local_time[rows], visits.travelled[rows]),
            is_real=is_real,
            candidates=records(candidates, requests.local_time[:, None], away),
        )
