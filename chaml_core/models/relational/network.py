"""The relational network: attention over the history on relations, then a gated scorer."""

import torch
from torch import Tensor, nn
from torch.nn.functional import relu, silu, softplus

from chaml_core.data.history import sum_cells
from chaml_core.models.base import category_vectors, dropout
from chaml_core.models.config import RelationalConfig
from chaml_core.models.relational import features
from chaml_core.models.relational.features import RelationalInputs

ATTENTION_UNITS = 32
RELATION_HEADS = 2  # of the heads, those that also reach a candidate through each relation to a recent place
CATEGORY_DROPOUT = 0.2


class RelationalNetwork(nn.Module):
    def __init__(self, config: RelationalConfig, categories: int) -> None:
        super().__init__()
        self.config = config
        hidden, heads = config.hidden, config.heads
        self.uses_categories = bool(categories and config.category_width)
        self.pair = nn.Linear(features.PAIR_FEATURES, hidden, bias=False)
        self.optional = nn.Linear(features.OPTIONAL_FEATURES, hidden, bias=False)
        self.context = nn.Linear(features.CONTEXT_FEATURES, hidden)
        self.modulation = nn.Linear(hidden, 2 * hidden + 1)
        self.second = nn.Linear(hidden, hidden // 2)
        self.head = nn.Linear(hidden // 2, 2)
        if heads:
            self.attention = nn.Linear(features.VISIT_FEATURES, ATTENTION_UNITS)
            self.attention_out = nn.Linear(ATTENTION_UNITS, heads + RELATION_HEADS)
            self.attended = nn.Linear(2 * heads + features.RELATIONS * RELATION_HEADS, hidden, bias=False)
        if self.uses_categories:
            self.categories = nn.Parameter(torch.empty(categories, config.category_width))
            self.category = nn.Linear(config.category_width, hidden, bias=False)
            self.last_category = nn.Linear(config.category_width, hidden, bias=False)

    def attend(self, inputs: RelationalInputs) -> Tensor:
        """Weigh each past visit by its relation to the request; pass the weight to its place and to related ones."""
        requests, _, candidates, recent = inputs.relations.shape
        heads = self.config.heads
        weight = softplus(2 * self.attention_out(silu(self.attention(inputs.visit))) - 1)
        total = weight.new_zeros(requests, weight.shape[1]).index_add(0, inputs.visit_request, weight)[:, None] + 0.05
        same_place = sum_cells(weight[:, :heads], inputs.visit_candidate, requests, candidates)
        of_recent = sum_cells(weight[:, heads:], inputs.visit_recent, requests, recent) / total[..., heads:]
        related = (inputs.relations.flatten(1, 2) @ of_recent).unflatten(1, (-1, candidates)).transpose(1, 2).flatten(2)
        return torch.cat([same_place.log1p(), 2 * same_place / total[..., :heads], (10 * related).log1p()], -1)

    def forward(self, inputs: RelationalInputs, rng: torch.Generator | None) -> Tensor:
        """[R, C] logits of a softmax over the catalogue."""
        hidden = self.pair(inputs.pair) + self.optional(inputs.optional)
        context = self.context(inputs.context)
        if self.config.heads:
            hidden = hidden + self.attended(self.attend(inputs))
        if self.uses_categories:
            # Whole categories are dropped, since a new city brings some that no base city had.
            table = self.categories * dropout(torch.ones(len(self.categories), 1), CATEGORY_DROPOUT, rng)
            hidden = hidden + self.category(category_vectors(table, inputs.category))
            context = context + self.last_category(category_vectors(table, inputs.last_category))
        shift, scale, gate = self.modulation(silu(context))[:, None].split(self.config.hidden, -1)
        hidden = dropout(relu(torch.addcmul(shift, hidden, 1 + scale)), self.config.dropout, rng)
        explore, revisit = self.head(relu(self.second(hidden))).unbind(-1)
        return explore + inputs.is_own * (revisit + gate[..., 0])
