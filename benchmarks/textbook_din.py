"""DIN and first-order MAML as the paper writes them: the baseline of meta_step.py, and the tests' reference.

One row for each pair of a history and a candidate, [K; V; K - V; K * V] built in full, one city after another, fp32.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from chaml_core.models.base import Batch, Weights
from chaml_core.models.din import DinInputs, Records


def embed(weights: Weights, records: Records) -> Tensor:
    category = F.embedding(records.category, F.pad(weights["categories"], (0, 0, 1, 0)))
    hour = F.embedding(records.hour, weights["hours"])
    return torch.cat([records.vectors, category, hour, records.distance[..., None]], -1)


def scores(weights: Weights, inputs: DinInputs, dropout: float = 0.0) -> Tensor:
    """[R, C], from R * C independent rows."""

    def layer(name: str, values: Tensor) -> Tensor:
        return F.linear(values, weights[f"{name}.weight"], weights[f"{name}.bias"])

    requests, count = inputs.candidates.category.shape
    offered = inputs.candidates
    columns = offered.vectors, offered.category, offered.hour.expand(requests, count), offered.distance
    key = embed(weights, Records(*(column.flatten(0, 1) for column in columns)))
    values = embed(weights, Records(*(part.repeat_interleave(count, 0) for part in vars(inputs.history).values())))
    keys = key[:, None].expand_as(values)
    hidden = layer("attention", torch.cat([keys, values, keys - values, keys * values], -1)).relu()
    logits = layer("attention_out", hidden)[..., 0].masked_fill(~inputs.is_real.repeat_interleave(count, 0), -torch.inf)
    interest = (F.dropout(logits.softmax(-1), dropout)[:, None] @ values)[:, 0]
    hidden = layer("first", F.dropout(torch.cat([interest, key], -1), dropout)).relu()
    hidden = layer("second", F.dropout(hidden, dropout)).relu()
    logits = layer("head", F.dropout(hidden, dropout))
    return (logits[:, 1] - logits[:, 0]).view(requests, count)


def loss(weights: Weights, batch: Batch, dropout: float) -> Tensor:
    logits = scores(weights, batch.inputs, dropout)
    labels = torch.tensor([1.0, 0.0]).expand_as(logits)
    total = F.binary_cross_entropy_with_logits(logits, labels, batch.importance_weight, reduction="sum")
    return total / batch.importance_weight.sum()


def add_meta_gradient(
    weights: Weights, support: Batch, query: Batch, rate: float, dropout: float, *, second_order: bool = False
) -> None:
    """Add one city's term of Eq. 6 to the weights' `grad`."""
    gradients = torch.autograd.grad(loss(weights, support, dropout), list(weights.values()), create_graph=second_order)
    adapted = {name: value - rate * step for (name, value), step in zip(weights.items(), gradients, strict=True)}
    loss(adapted, query, dropout).backward()
