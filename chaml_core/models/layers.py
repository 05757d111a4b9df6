"""The layers that the baselines of Table 2 share. None of them lets padding reach a real score."""

import torch
from torch import Tensor, nn

from chaml_core.models.base import category_vectors
from chaml_core.models.baseline import PlaceFeatures

MASKED_LOGIT = -1e9  # finite, so that a row of nothing but padding has a softmax


def dots(vectors: Tensor, query: Tensor) -> Tensor:
    """[R, n] products of `vectors` [R, n, w] with each request's `query` [R, w]."""
    return (vectors * query[:, None]).sum(-1)


def weighted_mean(values: Tensor, weight: Tensor) -> Tensor:
    """Average `values` [R, H, w] under `weight` [R, H]. The result is zeros where all weights are 0."""
    weight = weight.to(values.dtype)
    return (values * weight[..., None]).sum(1) / weight.sum(1, keepdim=True).clamp(min=1e-12)


def attend(logits: Tensor, values: Tensor, is_real: Tensor) -> Tensor:
    """Sum `values` [R, H, w] under the softmax of `logits` [R, H] over the real visits."""
    return (values * logits.masked_fill(~is_real, MASKED_LOGIT).softmax(1)[..., None]).sum(1)


def lstm_step(gates: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
    """The output and the cell [..., w] from the gates' logits [..., 4w], which are in torch.nn.LSTM's order."""
    admit, keep, content, emit = gates.chunk(4, -1)
    cell = keep.sigmoid() * cell + admit.sigmoid() * content.tanh()
    return emit.sigmoid() * cell.tanh(), cell


class Lstm(nn.Module):
    """One layer, written out: torch.nn.LSTM neither runs under vmap nor has second derivatives on a GPU."""

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.input = nn.Linear(inputs, 4 * width)
        self.recurrent = nn.Linear(width, 4 * width, bias=False)

    def forward(self, steps: Tensor, is_real: Tensor) -> Tensor:
        """Outputs [R, H, w] for `steps` [R, H, n]. Both are latest first, so column 0 has read the whole history."""
        output = cell = steps.new_zeros(len(steps), self.recurrent.in_features)
        outputs = []
        for gates, real in zip(self.input(steps).unbind(1)[::-1], is_real.to(steps.dtype).unbind(1)[::-1], strict=True):
            output, cell = lstm_step(gates + self.recurrent(output), cell)
            # Padding is read before any real visit, so it only has to leave the state at zero.
            output, cell = output * real[:, None], cell * real[:, None]
            outputs.append(output)
        return torch.stack(outputs[::-1], 1)


class Categories(nn.Module):
    """A vector for each category of the base cities. With no categories it has no weights, and a width of 0."""

    def __init__(self, count: int, width: int) -> None:
        super().__init__()
        self.width = width if count else 0
        self.table = nn.Parameter(torch.empty(count, width)) if count else None

    def forward(self, features: PlaceFeatures) -> Tensor:
        """[R, n, width]. An unknown category is zeros."""
        return features.vectors[..., :0] if self.table is None else category_vectors(self.table, features.category)


class User(nn.Module):
    """Stands in for a user embedding, which a new city's users would lack: u = W mean [place; category] + b."""

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.project = nn.Linear(inputs, width)

    def forward(self, places: Tensor, categories: Tensor, is_real: Tensor) -> Tensor:
        return self.project(torch.cat([weighted_mean(places, is_real), weighted_mean(categories, is_real)], -1))


class Head(nn.Module):
    """The last layer of a network whose score is a product: its named linear maps, and one bias for all scores."""

    def __init__(self, **maps: nn.Linear) -> None:
        super().__init__()
        self.maps = nn.ModuleDict(maps)
        self.bias = nn.Parameter(torch.empty(1))

    def forward(self, name: str, values: Tensor) -> Tensor:
        return self.maps[name](values)
