"""The relational network: attention over the history on relations, then a gated scorer."""

from functools import partial

import torch
from torch import Tensor, nn
from torch.nn.functional import silu, softplus

from chaml_core.data.signal_config import NO_SIGNALS, SignalConfig
from chaml_core.models.base import category_vectors
from chaml_core.models.relational.config import RelationalConfig
from chaml_core.models.relational.features import CONTEXT_FEATURES, RelationalInputs
from chaml_core.models.relational.history_features import VISIT_FEATURES
from chaml_core.models.relational.pair_features import FIRST_OPTIONAL, PAIR, PAIR_FEATURES
from chaml_core.models.relational.positions import LIFT_SCALE
from chaml_core.models.relational.relations import RELATIONS
from chaml_core.models.relational.signal_features import signal_widths
from chaml_core.runtime.hardware import in_full_precision
from chaml_core.runtime.kernels import dropout, linear

ATTENTION_UNITS = 32
RELATION_HEADS = 2  # of the heads, those that also reach a candidate through each relation to a recent place
CATEGORY_DROPOUT = 0.2


class RelationalNetwork(nn.Module):
    def __init__(self, config: RelationalConfig, categories: int, signals: SignalConfig = NO_SIGNALS) -> None:
        super().__init__()
        self.config = config
        hidden, heads = config.hidden, config.heads
        self.uses_categories = bool(categories and config.category_width)
        self.pair = nn.Linear(FIRST_OPTIONAL, hidden, bias=False)
        self.optional = nn.Linear(len(PAIR_FEATURES) - FIRST_OPTIONAL, hidden, bias=False)
        self.context = nn.Linear(len(CONTEXT_FEATURES), hidden)
        self.modulation = nn.Linear(hidden, 2 * hidden + 1)
        self.second = nn.Linear(hidden, hidden // 2)
        self.head = nn.Linear(hidden // 2, 2)
        if heads:
            self.attention = nn.Linear(len(VISIT_FEATURES), ATTENTION_UNITS)
            self.attention_out = nn.Linear(ATTENTION_UNITS, heads + RELATION_HEADS)
            self.attended = nn.Linear(2 * heads + len(RELATIONS) * RELATION_HEADS, hidden, bias=False)
        if self.uses_categories:
            self.categories = nn.Parameter(torch.empty(categories, config.category_width))
            self.category = nn.Linear(config.category_width, hidden, bias=False)
            self.last_category = nn.Linear(config.category_width, hidden, bias=False)
        of_pair, of_context = signal_widths(signals)
        self.signal_pair = nn.Linear(of_pair, hidden, bias=False) if of_pair else None
        self.signal_context = nn.Linear(of_context, hidden, bias=False) if of_context else None

    def attend(self, inputs: RelationalInputs) -> list[Tensor]:
        """Weigh each past visit by its relation to the request; pass the weight to its place and to related ones."""
        requests, recent, _, candidates = inputs.relations.shape
        visit, relations = inputs.visit, inputs.relations
        weight = softplus(2 * self.attention_out(silu(self.attention(visit))).to(visit.dtype) - 1)
        to_same, to_related = (part.contiguous() for part in weight.split([self.config.heads, RELATION_HEADS], 1))

        def by_place(values: Tensor, column: Tensor, columns: int) -> tuple[Tensor, Tensor]:
            """Sums [R, columns, K], and their shares of the request's total."""
            cell = (inputs.visit_request * (columns + 1) + column)[:, None].expand_as(values)
            sums = values.new_zeros((requests + 1) * (columns + 1), values.shape[1]).scatter_add(0, cell, values)
            sums = sums.view(requests + 1, columns + 1, -1)[1:]
            return sums[:, 1:], sums[:, 1:] / (sums.sum(1, keepdim=True) + 0.05)

        same_place, share = by_place(to_same, inputs.visit_candidate, candidates)
        of_recent = 10 * by_place(to_related, inputs.visit_recent, recent)[1]
        related = (of_recent.mT @ relations.flatten(2)).unflatten(2, (-1, candidates)).add(1).log()
        return [same_place.add(1).log(), 2 * share, related.permute(0, 3, 2, 1).flatten(2)]

    def forward(self, inputs: RelationalInputs, rng: torch.Generator | None) -> Tensor:
        """[R, C] logits of a softmax over the catalogue."""
        hide = partial(_hide_features, share=self.config.feature_dropout, rng=rng)
        pair_weight = torch.cat([self.pair.weight, self.optional.weight], 1)
        hidden = linear(hide(inputs.pair).flatten(0, 1), pair_weight)
        context = self.context(hide(inputs.context))
        learned, layers = [], []
        if self.config.heads:
            learned, layers = self.attend(inputs), [self.attended.weight]
        if self.uses_categories:
            # Whole categories are dropped, since a new city brings some that no base city had.
            table: Tensor = self.categories
            if rng is not None:
                table = table * dropout(table.new_ones(len(table), 1), CATEGORY_DROPOUT, rng)
            learned.append(category_vectors(table, inputs.category))
            layers.append(self.category.weight)
            context = context + self.last_category(category_vectors(table, inputs.last_category))
        if self.signal_pair:
            learned.append(inputs.signal_pair)
            layers.append(self.signal_pair.weight)
        if self.signal_context:
            context = context + self.signal_context(hide(inputs.signal_context))
        if learned:
            hidden = linear(hide(torch.cat(learned, -1)).flatten(0, 1), torch.cat(layers, 1), hidden)
        shift, scale, gate = self.modulation(silu(context))[:, None].split(self.config.hidden, -1)
        hidden = torch.addcmul(shift, hidden.unflatten(0, inputs.is_own.shape), 1 + scale).relu_()
        hidden = dropout(hidden, self.config.dropout, rng).flatten(0, 1)
        hidden = linear(hidden, self.second.weight, self.second.bias).relu_()
        explore, revisit = in_full_precision(self.head, hidden).unflatten(0, inputs.is_own.shape).unbind(-1)
        logits = explore + inputs.is_own * (revisit + gate[..., 0])
        # Bayes' rule. It has no weight, so training on a log without positions cannot unlearn it.
        return logits.add(inputs.pair[..., PAIR.position_lift], alpha=LIFT_SCALE * self.config.position_prior)


def _hide_features(features: Tensor, share: float, rng: torch.Generator | None) -> Tensor:
    """Dropout on [R, F] or [R, C, F]. A request's candidates all lose the same features, so they stay comparable."""
    if rng is None or not share:
        return features
    kept = dropout(features.new_ones(len(features), features.shape[-1]), share, rng)
    return features * (kept[:, None] if features.dim() == 3 else kept)
