"""The paper's base recommender: a Deep Interest Network (Eq. 3, 4 and 7)."""

from typing import NamedTuple

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.functional import embedding, linear, pad

from chaml_core.data.city import City, Requests, Visits
from chaml_core.data.clock import DAY_US, HOUR_US
from chaml_core.models.base import Statistics, category_vectors, dropout
from chaml_core.models.pairwise import PairwiseRecommender
from chaml_core.runtime.hardware import in_full_precision, in_working_precision
from chaml_core.runtime.settings import Settings
from chaml_core.runtime.tensor_trees import tensor_dataclass

HOUR_ROWS = 25  # the 24 hours and, in row 0, padding
USUAL_KM = (3.0, 4.0)  # the mean and the deviation of a trip, for a city that has seen none
MANY_CANDIDATES = 16  # from here on it pays to fold each history into the weights
MASKED = -1e9


class DinConfig(Settings):
    """The paper's Deep Interest Network."""

    width: int = Field(default=50, ge=2, description="Width of the place, category and hour vectors.")
    attention_width: int = Field(default=50, ge=1, description="Hidden units of the attention.")
    hidden: int = Field(default=300, ge=1, description="Units in each hidden layer of the output.")
    history: int = Field(default=10, ge=1, description="Latest visits that are read.")
    distance: bool = Field(default=True, description="Add the user-place distance to every record.")
    dropout: float = Field(default=0.0, ge=0, lt=1, description="Dropout; the authors' code uses 0.5.")
    support_samples: int = Field(default=2, ge=1, description="Support samples drawn for each user of a task.")
    query_samples: int = Field(default=3, ge=1, description="Query samples drawn for each user of a task.")


@tensor_dataclass
class Records:
    """Visits or candidates, [R, n] of them."""

    vectors: Tensor  # [R, n, d]
    category: Tensor
    hour: Tensor  # [R, 1] for candidates, which share the request's
    distance: Tensor  # standardised


@tensor_dataclass
class DinInputs:
    history: Records
    is_real: Tensor  # [R, H]
    candidates: Records


class Fields(NamedTuple):
    """An embedded record (Eq. 7), or the columns of a weight matrix that read one. Each field has its own fast path."""

    frozen: Tensor  # the place's vector and the distance, which need no gradient
    category: Tensor  # of width 0 in a log with no categories
    hour: Tensor  # few enough values for a table of results

    def without_hour(self) -> Tensor:
        """The fields that differ among one request's candidates."""
        return torch.cat([self.frozen, self.category], -1)


class AttentionLayer(NamedTuple):
    """Eq. 3's first layer, with A units, as W_key K + W_product (K * V) + `shared`."""

    key_weight: Fields
    product_weight: Fields
    shared: Tensor  # [R, H, A] the bias and the terms in V and in the hours, which are the same for every candidate


class DinNetwork(nn.Module):
    """R requests, each with C candidates (the keys, K) and H past visits (the values, V).

    It computes what benchmarks/textbook_din.py does, in a cheaper order. Training has few candidates a request and
    ranking has many, so the attention and the first layer of Eq. 4 each have a form for both.
    """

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

    def forward(self, inputs: DinInputs, rng: torch.Generator | None) -> Tensor:
        """Eq. 4: [R, C] log-odds that the user goes to each candidate."""
        values, keys = self.embed(inputs.history), self.embed(inputs.candidates)
        requests, candidates = keys.frozen.shape[:2]
        drops_out = rng is not None and self.config.dropout > 0
        many = candidates >= MANY_CANDIDATES and not drops_out
        attention = self.drop(self.attend(inputs, keys, values, many=many), rng)
        if many:
            hidden = self.first_layer_of_many(attention, keys, values)
        else:
            hidden = self.first_layer_of_few(attention, keys, values, rng)
        hidden = self.second(self.drop(hidden.relu_(), rng)).relu_()
        logits = in_full_precision(self.head, self.drop(hidden, rng)).unflatten(0, (requests, candidates))
        return logits[..., 1] - logits[..., 0]

    def drop(self, values: Tensor, rng: torch.Generator | None) -> Tensor:
        return dropout(values, self.config.dropout, rng)

    def embed(self, records: Records) -> Fields:
        """Eq. 7: [R, n, width] for each field. An unknown category is zeros."""
        frozen = in_working_precision(records.vectors)
        if self.config.distance:
            frozen = torch.cat([frozen, in_working_precision(records.distance)[..., None]], -1)
        category = frozen[..., :0]
        if self.categories is not None:
            category = category_vectors(in_working_precision(self.categories), records.category)
        return Fields(frozen, category, embedding(records.hour, in_working_precision(self.hours)))

    def split_by_field(self, weight: Tensor) -> Fields:
        """`weight` [units, record] is stored in the paper's order: place, category, hour, distance."""
        width = self.config.width
        sizes = [width, 0 if self.categories is None else width, width, int(self.config.distance)]
        place, category, hour, distance = in_working_precision(weight).split(sizes, 1)
        return Fields(torch.cat([place, distance], 1), category, hour)

    def attend(self, inputs: DinInputs, keys: Fields, values: Fields, *, many: bool) -> Tensor:
        """Eq. 3's softmax, [R, C, H]."""
        layer = self.attention_layer(inputs, values)
        attention_logits = self.attention_logits_of_many if many else self.attention_logits_of_few
        logits = attention_logits(layer, keys, values) + self.attention_out.bias
        return in_working_precision(logits.masked_fill(~inputs.is_real[:, None], MASKED).softmax(-1))

    def attention_layer(self, inputs: DinInputs, values: Fields) -> AttentionLayer:
        """The layer is linear, so its input [K; V; K - V; K * V] is never built."""
        on_key, on_value, on_difference, on_product = self.attention.weight.chunk(4, dim=1)
        on_key, on_value = on_key + on_difference, on_value - on_difference
        key_weight, value_weight, product_weight = map(self.split_by_field, (on_key, on_value, on_product))
        # [the request's hour, the visit's hour, A]
        hour_table = linear(self.hours[:, None] * self.hours, product_weight.hour, self.attention.bias)
        hour_table = hour_table + linear(self.hours, key_weight.hour)[:, None]
        hour_table = hour_table + linear(self.hours, value_weight.hour)
        shared = embedding(inputs.candidates.hour * HOUR_ROWS + inputs.history.hour, hour_table.flatten(0, 1))
        shared = _add_linear(shared, values.frozen, value_weight.frozen)
        shared = _add_linear(shared, values.category, value_weight.category)
        return AttentionLayer(key_weight, product_weight, shared)

    def attention_logits_of_few(self, layer: AttentionLayer, keys: Fields, values: Fields) -> Tensor:
        """[R, C, H], from K * V for every pair of a candidate and a visit."""
        shared = layer.shared[:, None]
        of_keys = _add_linear(linear(keys.frozen, layer.key_weight.frozen), keys.category, layer.key_weight.category)
        hidden = shared + of_keys[:, :, None]
        shape = hidden.shape[:3]
        hidden = hidden.flatten(0, 2)
        hidden = _add_linear(hidden, _pair_products(keys.frozen, values.frozen), layer.product_weight.frozen)
        hidden = _add_linear(hidden, _pair_products(keys.category, values.category), layer.product_weight.category)
        return (hidden.relu_() @ self.attention_out.weight[0]).view(shape)

    def attention_logits_of_many(self, layer: AttentionLayer, keys: Fields, values: Fields) -> Tensor:
        """[R, C, H]. W (K * V) is (W * V) K: one matrix for each request, and one product with all its candidates.

        The matrix has one more column, for `layer.shared`, which meets a column of ones in the keys.
        """
        key_weight = pad(layer.key_weight.without_hour(), (0, 1))
        product_weight = pad(layer.product_weight.without_hour(), (0, 1))
        visits = pad(values.without_hour(), (0, 1))
        matrix = torch.addcmul(key_weight, visits[:, :, None], product_weight)  # [R, H, A, width + 1]
        matrix[..., -1] += layer.shared
        keys_and_one = pad(keys.without_hour(), (0, 1), value=1.0)
        hidden = (keys_and_one @ matrix.flatten(1, 2).mT).relu_()
        return hidden.unflatten(2, layer.shared.shape[1:]) @ self.attention_out.weight[0]

    def first_layer_of_few(
        self, attention: Tensor, keys: Fields, values: Fields, rng: torch.Generator | None
    ) -> Tensor:
        """Eq. 4's first layer on [interest; K], [R * C, hidden]. The interest is the attention's mean of V."""
        interest_weight, key_weight = map(self.split_by_field, self.first.weight.chunk(2, dim=1))
        interest = [attention @ field for field in values]
        key_hour = keys.hour.expand(*attention.shape[:2], -1)
        # The keys' frozen field has a product of its own, so that no gradient is computed for it.
        weight = torch.cat([*interest_weight, key_weight.category, key_weight.hour], 1)
        learned = torch.cat([*interest, keys.category, key_hour], -1).flatten(0, 1)
        hidden = linear(self.drop(learned, rng), weight, self.first.bias)
        return _add_linear(hidden, self.drop(keys.frozen.flatten(0, 1), rng), key_weight.frozen)

    def first_layer_of_many(self, attention: Tensor, keys: Fields, values: Fields) -> Tensor:
        """The same with no dropout: the layer is applied to the few visits, and the attention mixes the results."""
        interest_weight, key_weight = map(self.split_by_field, self.first.weight.chunk(2, dim=1))
        of_visits = linear(torch.cat(values, -1), torch.cat(interest_weight, 1))
        # The attention's weights add up to 1, so what the candidates share can be added to every visit.
        of_visits = of_visits + linear(keys.hour, key_weight.hour, self.first.bias)
        return _add_linear(attention @ of_visits, keys.without_hour(), key_weight.without_hour()).flatten(0, 1)


def _pair_products(keys: Tensor, values: Tensor) -> Tensor:
    """[R * C * H, width] from `keys` [R, C, width] and `values` [R, H, width]."""
    return (keys[:, :, None] * values[:, None]).flatten(0, 2)


def _add_linear(total: Tensor, values: Tensor, weight: Tensor) -> Tensor:
    """`total + linear(values, weight)` in one pass."""
    if not weight.shape[1]:
        return total
    if total.dim() == 2:  # no view is taken, so the result may be changed in place at no cost
        return torch.addmm(total, values, weight.T)
    return torch.addmm(total.flatten(0, -2), values.flatten(0, -2), weight.T).view(total.shape)


class Din(PairwiseRecommender):
    config_class = DinConfig
    city_bias = "first.bias"
    pairs_at_once = 4096

    def __init__(self, config: DinConfig, categories: int) -> None:
        super().__init__(DinNetwork(config, categories), config.width)
        self.max_history = config.history
        self.support_samples, self.query_samples = config.support_samples, config.query_samples

    def statistics(self, city: City) -> Statistics:
        """The city's d_mean and d_std of Eq. 7, in km."""
        distances = city.visits.travelled[city.seen & ~city.visits.travelled.isnan()]
        if not len(distances):
            return {"distance": torch.tensor(USUAL_KM)}
        return {"distance": torch.stack([distances.mean(), distances.std(correction=0).clamp(min=0.01)])}

    def inputs(self, statistics: Statistics, visits: Visits, requests: Requests, candidates: Tensor) -> DinInputs:
        mean, deviation = statistics["distance"]
        places = visits.places

        def records(place: Tensor, local_time: Tensor, km: Tensor) -> Records:
            hour = local_time % DAY_US // HOUR_US + 1
            return Records(
                embedding(place, places.vectors), places.category[place], hour, ((km - mean) / deviation).nan_to_num()
            )

        rows, is_real = requests.window(min(self.max_history, int(requests.length.max())))
        away = (embedding(candidates, places.xy) - visits.origin(requests)[:, None]).norm(dim=-1)
        return DinInputs(
            history=records(visits.place[rows], visits.requests.local_time[rows], visits.travelled[rows]),
            is_real=is_real,
            candidates=records(candidates, requests.local_time[:, None], away),
        )
