"""The GRU that reads items with their context, in the four forms of Mizrachi and Levin (2019, Fig. 1 to 4)."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding

from chaml_core.models.base import Weights, xavier_weights
from chaml_core.runtime.kernels import dropout
from chaml_core.runtime.tensor_trees import tensor_dataclass

EMBEDDING_SPREAD = 0.1


@tensor_dataclass
class Sequences:
    """B sequences of up to T steps, oldest first and padded at the end. Features are codes from 0."""

    items: Tensor  # [B, T] codes, or [B, T, d] vectors that are not learned
    step_features: Tensor  # [B, T, I]
    sequence_features: Tensor  # [B, S]
    is_real: Tensor  # [B, T]


@dataclass(frozen=True)
class Levels:
    """How many codes there are of the item (0 if items come as vectors), and of each feature."""

    items: int
    step_features: Sequence[int]
    sequence_features: Sequence[int]


class GruLayer(nn.Module):
    """`torch.nn.GRU`'s arithmetic, written out so that it has second derivatives on every device."""

    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.of_input, self.of_state = nn.Linear(width, 3 * hidden), nn.Linear(hidden, 3 * hidden)

    def forward(self, inputs: Tensor, is_real: Tensor) -> Tensor:
        """[B, T, w] to the states [B, T, h]. Padding leaves the state as it was."""
        hidden = self.of_state.in_features
        gates_in, news_in = self.of_input(inputs).split([2 * hidden, hidden], -1)
        state, states = inputs.new_zeros(len(inputs), hidden), []
        for gate_in, new_in, real in zip(
            gates_in.unbind(1), news_in.unbind(1), is_real[..., None].unbind(1), strict=True
        ):
            gate_state, new_state = self.of_state(state).split([2 * hidden, hidden], -1)
            reset, keep = (gate_in + gate_state).sigmoid().chunk(2, -1)
            new = (new_in + reset * new_state).tanh()
            state = torch.where(real, new + keep * (state - new), state)
            states.append(state)
        return torch.stack(states, 1)


class Encoder(nn.Module):
    """`form` says where the sequence features enter, `tokens` or `steps`, and the merge, `concat` or `multiply`.

    `table` is the paper's E: the K items, then the M levels of the sequence features. Each step feature has a table
    of its own, whose last row is the level that the extra tokens take.
    """

    def __init__(self, form: str, levels: Levels, width: int, hidden: int, layers: int, dropout_rate: float) -> None:
        super().__init__()
        self.levels, self.dropout_rate = levels, dropout_rate
        self.as_tokens, self.multiplies = form.startswith("tokens"), form.endswith("multiply")
        *self.first_rows, rows = accumulate([levels.items, *levels.sequence_features])
        self.table = nn.Parameter(torch.empty(rows, width))
        self.step_tables = nn.ParameterList(torch.empty(count + 1, width) for count in levels.step_features)
        self.merged_features = len(levels.step_features) + (0 if self.as_tokens else len(levels.sequence_features))
        first = width if self.multiplies else width * (1 + self.merged_features)
        self.layers = nn.ModuleList(GruLayer(hidden if layer else first, hidden) for layer in range(layers))

    def initial_weights(self, rng: torch.Generator) -> Weights:
        """Features that multiply start with a sum near one. Near zero, they would hide the item from the GRU."""
        weights = xavier_weights(self, rng)
        centre = 1 / self.merged_features if self.multiplies and self.merged_features else 0
        for name, value in weights.items():
            if "table" in name:
                value.normal_(0 if name == "table" else centre, EMBEDDING_SPREAD, generator=rng)
        if not self.as_tokens:
            weights["table"][self.levels.items :] += centre
        return weights

    def feature_vectors(self) -> list[Tensor]:
        """[levels, d] for each step feature, and then for each sequence feature."""
        of_sequence = self.table[self.levels.items :].split(list(self.levels.sequence_features))
        return [table.detach() for table in (*(table[:-1] for table in self.step_tables), *of_sequence)]

    def merged(self, sequences: Sequences) -> tuple[Tensor, Tensor]:
        """The GRU's inputs e_t and which of them are real: [B, T, w], or [B, S + T, w] with the extra tokens first."""
        items, is_real = sequences.items, sequences.is_real
        if self.levels.items:
            items = embedding(items, self.table)
        features = [embedding(sequences.step_features[..., i], table) for i, table in enumerate(self.step_tables)]
        context = [
            embedding(sequences.sequence_features[:, i, None] + first, self.table)
            for i, first in enumerate(self.first_rows)
        ]
        if not self.as_tokens:
            features += [vector.expand_as(items) for vector in context]
        elif context:
            items = torch.cat([*context, items], 1)
            features = [
                torch.cat([table[-1].expand(len(items), len(context), -1), feature], 1)
                for table, feature in zip(self.step_tables, features, strict=True)
            ]
            is_real = torch.cat([is_real.new_ones(len(items), len(context)), is_real], 1)
        if self.multiplies and features:
            return items * torch.stack(features).sum(0), is_real
        return torch.cat([items, *features], -1), is_real

    def forward(self, sequences: Sequences, rng: torch.Generator | None) -> Tensor:
        """[B, T, h], the state after each item. It depends on no later step, and the last is that of the whole."""
        values, is_real = self.merged(sequences)
        for layer in self.layers:
            values = layer(dropout(values, self.dropout_rate, rng), is_real)
        return values[:, -sequences.is_real.shape[1] :]
