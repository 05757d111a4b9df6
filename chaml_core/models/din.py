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
MANY_CANDIDATES = 16  # from here on it pays to fold each history into the weights
MASKED = -1e9


class DinConfig(Settings):
    """The paper's Deep Interest Network (section 3.1, appendix A.1.2)."""

    width: int = Field(default=50, ge=2, description="Width of the place, category and hour vectors (d).")
    attention_width: int = Field(default=50, ge=1, description="Hidden units of the attention (Eq. 3).")
    hidden: int = Field(default=300, ge=1, description="Units in each hidden layer of the output (Eq. 4).")
    history: int = Field(default=10, ge=1, description="Latest visits that are read.")
    distance: bool = Field(default=True, description="Add the user-place distance to every record (Eq. 7).")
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


class Parts(NamedTuple):
    """A record (Eq. 7), or the columns of a layer that read one, split by what each part costs."""

    fixed: Tensor  # the place's vector and the distance, which need no gradient
    category: Tensor  # of width 0 in a log with no categories
    hour: Tensor  # few enough values for a table of results


class DinNetwork(nn.Module):
    """Eq. 3's first layer is linear, so [K; V; K - V; K * V] is never built. K is a candidate, and V a visit."""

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

    def embed(self, records: Records) -> Parts:
        """An unknown category is zeros."""
        fixed = in_working_precision(records.vectors)
        if self.config.distance:
            fixed = torch.cat([fixed, in_working_precision(records.distance)[..., None]], -1)
        category = fixed[..., :0]
        if self.categories is not None:
            category = category_vectors(in_working_precision(self.categories), records.category)
        return Parts(fixed, category, embedding(records.hour, in_working_precision(self.hours)))

    def columns(self, weight: Tensor) -> Parts:
        """The weights are stored for the paper's order: place, category, hour, distance."""
        width = self.config.width
        sizes = [width, 0 if self.categories is None else width, width, int(self.config.distance)]
        place, category, hour, distance = in_working_precision(weight).split(sizes, 1)
        return Parts(torch.cat([place, distance], 1), category, hour)

    def attention_terms(self, inputs: DinInputs, values: Parts) -> tuple[Parts, Parts, Tensor]:
        """The weights on K and on K * V, and [R, H, A] all of the first layer that is the same for every candidate."""
        of_key, of_value, of_difference, of_product = self.attention.weight.chunk(4, dim=1)
        key, value, product = map(self.columns, (of_key + of_difference, of_value - of_difference, of_product))
        by_hours = linear(self.hours[:, None] * self.hours, product.hour, self.attention.bias)
        by_hours = by_hours + linear(self.hours, key.hour)[:, None] + linear(self.hours, value.hour)
        shared = embedding(inputs.candidates.hour * HOUR_ROWS + inputs.history.hour, by_hours.flatten(0, 1))
        return key, product, _plus(_plus(shared, values.fixed, value.fixed), values.category, value.category)

    def logits_of_few(self, inputs: DinInputs, keys: Parts, values: Parts) -> Tensor:
        key, product, shared = self.attention_terms(inputs, values)
        hidden = shared[:, None] + _plus(linear(keys.fixed, key.fixed), keys.category, key.category)[:, :, None]
        shape, hidden = hidden.shape[:3], hidden.flatten(0, 2)
        for part in range(2):
            hidden = _plus(hidden, (keys[part][:, :, None] * values[part][:, None]).flatten(0, 2), product[part])
        return (hidden.relu_() @ self.attention_out.weight[0]).view(shape)

    def logits_of_many(self, inputs: DinInputs, keys: Parts, values: Parts) -> Tensor:
        """W (K * V) is (W * V) K: one matrix for each request, and one product with all its candidates.

        The matrix's last column holds what the candidates share, and meets a column of ones.
        """
        key, product, shared = self.attention_terms(inputs, values)
        on_key, on_product, visits = (pad(_varying(part), (0, 1)) for part in (key, product, values))
        folded = torch.addcmul(on_key, visits[:, :, None], on_product)
        folded[..., -1] += shared
        hidden = (pad(_varying(keys), (0, 1), value=1.0) @ folded.flatten(1, 2).mT).relu_()
        return hidden.unflatten(2, shared.shape[1:]) @ self.attention_out.weight[0]

    def attend(self, inputs: DinInputs, keys: Parts, values: Parts, *, many: bool) -> Tensor:
        """Eq. 3's softmax, [R, C, H]."""
        logits = (self.logits_of_many if many else self.logits_of_few)(inputs, keys, values) + self.attention_out.bias
        return in_working_precision(logits.masked_fill(~inputs.is_real[:, None], MASKED).softmax(-1))

    def forward(self, inputs: DinInputs, rng: torch.Generator | None) -> Tensor:
        """Eq. 4: [R, C] log-odds that the user goes to each candidate."""
        rate = self.config.dropout if rng is not None else 0.0
        values, keys = self.embed(inputs.history), self.embed(inputs.candidates)
        shape = keys.fixed.shape[:2]
        many = shape[1] >= MANY_CANDIDATES and not rate
        attention = dropout(self.attend(inputs, keys, values, many=many), rate, rng)
        of_interest, of_key = map(self.columns, self.first.weight.chunk(2, dim=1))
        if many:
            # The layer is applied to the few visits, and the attention mixes the results. Its weights add up to 1.
            of_visits = linear(torch.cat(values, -1), torch.cat(of_interest, 1))
            of_visits = of_visits + linear(keys.hour, of_key.hour, self.first.bias)
            hidden = _plus(attention @ of_visits, _varying(keys), _varying(of_key)).flatten(0, 1)
        else:
            learned = [attention @ part for part in values] + [keys.category, keys.hour.expand(*shape, -1)]
            layer = torch.cat([*of_interest, of_key.category, of_key.hour], 1)
            hidden = linear(dropout(torch.cat(learned, -1).flatten(0, 1), rate, rng), layer, self.first.bias)
            hidden = torch.addmm(hidden, dropout(keys.fixed.flatten(0, 1), rate, rng), of_key.fixed.T)
        hidden = self.second(dropout(hidden.relu_(), rate, rng)).relu_()
        logits = in_full_precision(self.head, dropout(hidden, rate, rng)).unflatten(0, shape)
        return logits[..., 1] - logits[..., 0]


def _varying(parts: Parts) -> Tensor:
    """What differs among one request's candidates."""
    return torch.cat([parts.fixed, parts.category], -1)


def _plus(total: Tensor, values: Tensor, weight: Tensor) -> Tensor:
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
