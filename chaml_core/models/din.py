"""The paper's base recommender: a Deep Interest Network (Eq. 3, 4 and 7)."""

from typing import NamedTuple

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.functional import embedding, pad

from chaml_core.data.city import City, Requests, Visits
from chaml_core.data.clock import DAY_US, HOUR_US
from chaml_core.models.base import Statistics, category_vectors, rows_of
from chaml_core.models.pairwise import PairwiseRecommender
from chaml_core.runtime.hardware import in_full_precision, in_working_precision
from chaml_core.runtime.kernels import dropout, linear
from chaml_core.runtime.settings import Settings
from chaml_core.runtime.tensor_trees import map_tensors, tensor_dataclass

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
    hour: Tensor  # few enough values for a table of results, so a record keeps its row of `hours`

    def without_hour(self) -> Tensor:
        """The fields that differ among one request's candidates."""
        return torch.cat([self.frozen, self.category], -1)


class AttentionLayer(NamedTuple):
    """Eq. 3's first layer, with A units, as W_key K + W_product (K * V) + `shared`."""

    key_weight: Fields
    product_weight: Fields
    shared: Tensor  # for each visit: the bias and the terms in V and in the hours, which no candidate changes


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
        requests, candidates = inputs.candidates.category.shape
        if candidates >= MANY_CANDIDATES and (rng is None or not self.config.dropout):
            return self.output(self.first_layer_of_many(inputs), rng).view(requests, candidates)
        # With the requests as the inner axis, whatever is broadcast over C or H runs in long, straight passes.
        by_position = map_tensors(lambda values: values.transpose(0, 1), inputs)
        return self.output(self.first_layer_of_few(by_position, rng), rng).view(candidates, requests).T

    def output(self, first_layer: Tensor, rng: torch.Generator | None) -> Tensor:
        hidden = linear(self.drop(first_layer.relu_(), rng), self.second.weight, self.second.bias).relu_()
        logits = in_full_precision(self.head, self.drop(hidden, rng))
        return logits[:, 1] - logits[:, 0]

    def drop(self, values: Tensor, rng: torch.Generator | None) -> Tensor:
        return dropout(values, self.config.dropout, rng)

    def embed(self, records: Records) -> Fields:
        """Eq. 7. An unknown category is zeros."""
        distance = records.distance[..., None][..., : self.config.distance]
        frozen = in_working_precision(torch.cat([records.vectors, distance], -1)).contiguous()
        category = frozen[..., :0]
        if self.categories is not None:
            category = category_vectors(in_working_precision(self.categories), records.category)
        return Fields(frozen, category, records.hour)

    def split_by_field(self, weight: Tensor) -> Fields:
        """`weight` [units, record] is stored in the paper's order: place, category, hour, distance."""
        width = self.config.width
        sizes = [width, 0 if self.categories is None else width, width, int(self.config.distance)]
        place, category, hour, distance = in_working_precision(weight).split(sizes, 1)
        return Fields(torch.cat([place, distance], 1), category, hour)

    def attention_layer(self, keys: Fields, values: Fields) -> AttentionLayer:
        """The layer is linear, so its input [K; V; K - V; K * V] is never built."""
        on_key, on_value, on_difference, on_product = self.attention.weight.chunk(4, dim=1)
        on_key, on_value = on_key + on_difference, on_value - on_difference
        key_weight, value_weight, product_weight = map(self.split_by_field, (on_key, on_value, on_product))
        # [the request's hour, the visit's hour, A]
        hour_table = (self.hours[:, None] * self.hours) @ product_weight.hour.T + self.hours @ value_weight.hour.T
        hour_table = hour_table + linear(self.hours, key_weight.hour, self.attention.bias)[:, None]
        shared = rows_of(hour_table.flatten(0, 1), keys.hour * HOUR_ROWS + values.hour)
        shared = _linear_of_fields(values, value_weight, shared.flatten(0, 1)).view(shared.shape)
        return AttentionLayer(key_weight, product_weight, shared)

    def attention_logits(self, units: Tensor) -> Tensor:
        """Map the attention layer's `units` [..., A], after their ReLU, to logits."""
        return (units @ self.attention_out.weight.T).squeeze(-1) + self.attention_out.bias

    def attend(self, logits: Tensor, is_real: Tensor) -> Tensor:
        """Eq. 3's softmax, [R, C, H]."""
        return in_working_precision(logits.masked_fill(~is_real[:, None], MASKED).softmax(-1))

    def first_layer_of_few(self, inputs: DinInputs, rng: torch.Generator | None) -> Tensor:
        """Eq. 4's first layer on [interest; K], [C * R, hidden], from `inputs` that are [C, R] and [H, R]."""
        keys, values = self.embed(inputs.candidates), self.embed(inputs.history)
        attention = self.drop(self.attend(self.attention_logits_of_few(keys, values), inputs.is_real.T), rng)

        # The interest is the attention's mean of V. Of the hours, that is each one's share times its vector.
        hours = in_working_precision(self.hours)
        hour_shares = attention.new_zeros(*attention.shape[:2], HOUR_ROWS)
        hour_shares = hour_shares.scatter_add(2, values.hour.T[:, None].expand_as(attention), attention)
        means = [attention @ field.transpose(0, 1) for field in (values.frozen, values.category)]
        interest = [mean.transpose(0, 1) for mean in (*means, hour_shares @ hours)]
        key_hour = rows_of(hours, keys.hour).expand(len(keys.frozen), -1, -1)
        interest_weight, key_weight = map(self.split_by_field, self.first.weight.chunk(2, dim=1))
        # The keys' frozen field has a product of its own, so that no gradient is computed for it.
        weight = torch.cat([*interest_weight, key_weight.category, key_weight.hour], 1)
        learned = torch.cat([*interest, keys.category, key_hour], -1).flatten(0, 1)
        hidden = linear(self.drop(learned, rng), weight, self.first.bias)
        return linear(self.drop(keys.frozen.flatten(0, 1), rng), key_weight.frozen, hidden)

    def attention_logits_of_few(self, keys: Fields, values: Fields) -> Tensor:
        """[R, C, H], from K * V. One candidate at a time stays in the cache, and its gradients add in one pass."""
        layer, logits = self.attention_layer(keys, values), []
        of_keys = _linear_of_fields(keys, layer.key_weight).unflatten(0, keys.frozen.shape[:2])
        for frozen, category, of_key in zip(keys.frozen, keys.category, of_keys, strict=True):
            products = Fields(frozen * values.frozen, category * values.category, values.hour)
            units = _linear_of_fields(products, layer.product_weight, (layer.shared + of_key).flatten(0, 1)).relu_()
            logits.append(self.attention_logits(units).view(values.hour.shape))
        return torch.stack(logits).permute(2, 0, 1)

    def first_layer_of_many(self, inputs: DinInputs) -> Tensor:
        """[R * C, hidden] with no dropout: the layer is applied to the few visits, and the attention mixes them."""
        keys, values = self.embed(inputs.candidates), self.embed(inputs.history)
        attention = self.attend(self.attention_logits_of_many(keys, values), inputs.is_real)
        interest_weight, key_weight = map(self.split_by_field, self.first.weight.chunk(2, dim=1))
        of_visits = values.without_hour() @ interest_weight.without_hour().T
        of_visits = of_visits + rows_of(self.hours @ interest_weight.hour.T, values.hour)
        # The attention's weights add up to 1, so what the candidates share can be added to every visit.
        of_visits = of_visits + rows_of(linear(self.hours, key_weight.hour, self.first.bias), keys.hour)
        mixed = (attention @ of_visits).flatten(0, 1)
        return linear(keys.without_hour().flatten(0, 1), key_weight.without_hour(), mixed)

    def attention_logits_of_many(self, keys: Fields, values: Fields) -> Tensor:
        """[R, C, H]. W (K * V) is (W * V) K: one matrix for each request, and one product with all its candidates.

        The matrix has one more column, for `layer.shared`, which meets a column of ones in the keys.
        """
        layer = self.attention_layer(keys, values)
        key_weight = pad(layer.key_weight.without_hour(), (0, 1))
        product_weight = pad(layer.product_weight.without_hour(), (0, 1))
        visits = pad(values.without_hour(), (0, 1))
        matrix = torch.addcmul(key_weight, visits[:, :, None], product_weight)  # [R, H, A, width + 1]
        matrix[..., -1] += layer.shared
        keys_and_one = pad(keys.without_hour(), (0, 1), value=1.0)
        units = (keys_and_one @ matrix.flatten(1, 2).mT).relu_()
        return self.attention_logits(units.unflatten(2, layer.shared.shape[1:]))


def _linear_of_fields(records: Fields, weight: Fields, addend: Tensor | None = None) -> Tensor:
    """Apply a linear layer to every field but the hour, giving [records, units]."""
    total = linear(records.frozen.flatten(0, -2), weight.frozen, addend)
    return linear(records.category.flatten(0, -2), weight.category, total)


class Din(PairwiseRecommender):
    config_class = DinConfig
    city_bias = "first.bias"
    embedding_tables = "categories", "hours"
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
