"""The context-aware GRU of Mizrachi and Levin (2019) as a recommender: it encodes a request once, for all places."""

from typing import Literal

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.functional import embedding, relu

from chaml_core.data.city import City, Requests, Visits, hour_of_day, hours, weekday
from chaml_core.models.base import Statistics, Weights, xavier_weights
from chaml_core.models.gru_encoder import EMBEDDING_SPREAD, Encoder, Levels, Sequences
from chaml_core.models.pairwise import PairwiseRecommender
from chaml_core.runtime.hardware import in_full_precision
from chaml_core.runtime.kernels import dropout
from chaml_core.runtime.settings import Settings
from chaml_core.runtime.tensor_trees import tensor_dataclass

HOURS, WEEKDAYS, BINS = 24, 7, 16
GAP_UNIT_HOURS = 0.25
DISTANCE_UNITS = 16  # in the city's median distance


class ContextGruConfig(Settings):
    """The context-aware GRU of Mizrachi and Levin (2019) as a recommender of next places."""

    form: Literal["tokens-concat", "tokens-multiply", "steps-concat", "steps-multiply"] = Field(
        default="tokens-concat", description="Where the request's context enters, and how features merge with a place."
    )
    width: int = Field(default=50, ge=2, description="Width of the place vectors and of every feature's embedding.")
    hidden: int = Field(default=64, ge=1, description="Units in each GRU layer, and in the decoder.")
    layers: int = Field(default=1, ge=1, description="GRU layers.")
    history: int = Field(default=10, ge=1, description="Latest visits that are read.")
    dropout: float = Field(default=0.0, ge=0, lt=1, description="Dropout on each layer's input and on the last state.")
    support_samples: int = Field(default=2, ge=1, description="Support samples drawn for each user of a task.")
    query_samples: int = Field(default=3, ge=1, description="Query samples drawn for each user of a task.")


@tensor_dataclass
class ContextGruInputs:
    history: Sequences
    vectors: Tensor  # [R, C, d] of the candidates
    category: Tensor  # [R, C]
    distance: Tensor  # [R, C] from the user: log(1 + distance in the city's medians)


def doubling_bins(amount: Tensor) -> Tensor:
    """Return bin 1 for an `amount` below 1, bin 2 below 3, bin 3 below 7 and so on, and bin 0 for NaN."""
    return ((1 + amount.clamp(min=0)).log2() + 1).nan_to_num(0).clamp(max=BINS - 1).long()


class ContextGruNetwork(nn.Module):
    def __init__(self, config: ContextGruConfig, categories: int) -> None:
        super().__init__()
        levels = Levels(0, [categories + 1, HOURS, BINS, BINS], [HOURS, WEEKDAYS, BINS])
        self.encoder = Encoder(config.form, levels, config.width, config.hidden, config.layers, config.dropout)
        self.wanted = nn.Linear(config.hidden, config.width)
        self.attention = nn.Linear(config.hidden, config.hidden, bias=False)
        self.categories = nn.Parameter(torch.empty(categories + 1, config.hidden))
        self.first = nn.Linear(config.hidden, config.hidden)
        self.pair = nn.Linear(3, config.hidden, bias=False)
        self.head = nn.Linear(config.hidden, 1)

    def forward(self, inputs: ContextGruInputs, rng: torch.Generator | None) -> Tensor:
        """[R, C] log-odds that the user goes to each candidate."""
        history = inputs.history
        states = self.encoder(history, rng)
        state = dropout(states[:, -1], self.encoder.dropout_rate, rng)
        # Each city's place vectors have axes of their own, so a vector made from the state does not transfer.
        # A mean of the history's own vectors, weighted by the states, does.
        weights = (states * self.attention(state)[:, None]).sum(-1).masked_fill(~history.is_real, -1e9).softmax(-1)
        recalled = (weights[..., None] * history.items).sum(1)
        matches = inputs.vectors @ torch.stack([self.wanted(state), recalled], -1) / recalled.shape[-1]
        pair = self.pair(torch.cat([matches, inputs.distance[..., None]], -1))
        hidden = relu(self.first(state)[:, None] + pair + embedding(inputs.category, self.categories))
        return in_full_precision(self.head, hidden)[..., 0]


class ContextGru(PairwiseRecommender):
    config_class = ContextGruConfig
    city_bias = "first.bias"

    def __init__(self, config: ContextGruConfig, categories: int) -> None:
        network = ContextGruNetwork(config, categories)
        super().__init__(network, config.width)
        self._encoder, self._categories, self.max_history = network.encoder, categories, config.history
        self.support_samples, self.query_samples = config.support_samples, config.query_samples

    def initial_weights(self, rng: torch.Generator) -> Weights:
        of_encoder = {f"encoder.{name}": value for name, value in self._encoder.initial_weights(rng).items()}
        if not self._encoder.multiplies:  # features that stand beside a place's vector start at its scale
            of_encoder |= {name: value / EMBEDDING_SPREAD for name, value in of_encoder.items() if "table" in name}
        return xavier_weights(self.network, rng) | of_encoder

    def statistics(self, city: City) -> Statistics:
        """The median distance travelled to a place, in km. It is the city's unit of distance."""
        return {"median_km": city.visits.travelled[city.seen].nanmedian().nan_to_num(1).clamp(min=0.1)[None]}

    def inputs(
        self, statistics: Statistics, visits: Visits, requests: Requests, candidates: Tensor
    ) -> ContextGruInputs:
        places, median_km = visits.places, statistics["median_km"]

        def category(place: Tensor) -> Tensor:
            return places.category[place] * (places.category[place] <= self._categories)

        def hour(local_time: Tensor) -> Tensor:
            return hour_of_day(local_time).long().clamp(max=HOURS - 1)

        length = requests.length.clamp(max=self.max_history)
        steps, last = torch.arange(int(length.max())), requests.end - 1
        rows = torch.minimum((requests.end - length)[:, None] + steps, last[:, None])
        of_visits = [
            category(visits.place[rows]),
            hour(visits.requests.local_time[rows]),
            doubling_bins(visits.gap[rows] / GAP_UNIT_HOURS),
            doubling_bins(visits.travelled[rows] / median_km * DISTANCE_UNITS),
        ]
        of_request = [
            hour(requests.local_time),
            weekday(requests.local_time),
            doubling_bins(hours(requests.time - visits.time[last]) / GAP_UNIT_HOURS),
        ]
        history = Sequences(
            items=places.vectors[visits.place[rows]],
            step_features=torch.stack(of_visits, -1),
            sequence_features=torch.stack(of_request, -1),
            is_real=steps < length[:, None],
        )
        away = (places.xy[candidates] - visits.origin(requests)[:, None]).norm(dim=-1)
        distance = (away / median_km).log1p().nan_to_num()
        return ContextGruInputs(history, places.vectors[candidates], category(candidates), distance)
