"""The seven rows of the paper's table: two rules that count, and five GRUs."""

from collections import defaultdict
from collections.abc import Iterator

import torch
from torch import Tensor, nn

from chaml_core.models.base import Weights
from chaml_core.models.gru_encoder import Encoder, Levels, Sequences
from chaml_core.runtime.kernels import dropout
from chaml_core.sequences.config import NetworkConfig
from chaml_core.sequences.rows import CodedRows, Vocabulary

RULES = "last-item", "sequence-features"
ITEMS_ONLY = "items-only"
FORMS = "tokens-concat", "tokens-multiply", "steps-concat", "steps-multiply"
NAMES = *RULES, ITEMS_ONLY, *FORMS
SEQUENCES_AT_ONCE = 512


def condition(name: str, sequences: Sequences) -> Tensor:
    """[B, n] the codes that a rule looks at."""
    if name == "last-item":
        return sequences.items.gather(1, sequences.is_real.sum(1, keepdim=True) - 1)
    return sequences.sequence_features


class CountingRule:
    """The commonest labels given a condition. The commonest overall break ties, and answer an unseen condition."""

    def __init__(self, name: str, labels: int, weights: Weights) -> None:
        self.name = name
        self._counts: dict[tuple[int, ...], dict[int, int]] = defaultdict(dict)
        for (*key, label), count in zip(weights["cases"].tolist(), weights["counts"].tolist(), strict=True):
            self._counts[tuple(key)][label] = count
        overall = torch.bincount(weights["cases"][:, -1], weights["counts"].double(), labels)
        self._overall = overall / overall.sum()

    @staticmethod
    def count(name: str, sequences: Sequences, label: Tensor) -> Weights:
        cases, counts = torch.cat([condition(name, sequences), label[:, None]], 1).unique(dim=0, return_counts=True)
        return {"cases": cases, "counts": counts}

    def probabilities(self, sequences: Sequences) -> Tensor:
        keys = condition(self.name, sequences).tolist()
        counts = self._overall.repeat(len(keys), 1)  # worth one observation, so it never outweighs a count
        for row, key in zip(counts, keys, strict=True):
            if found := self._counts.get(tuple(key)):
                row[list(found)] += torch.tensor(list(found.values()))
        return counts / counts.sum(1, keepdim=True)


class Classifier(nn.Module):
    """The encoder, and softmax regression as the decoder."""

    def __init__(self, name: str, vocabulary: Vocabulary, config: NetworkConfig, hidden: int) -> None:
        super().__init__()
        levels = Levels(vocabulary.levels.items, [], []) if name == ITEMS_ONLY else vocabulary.levels
        form = FORMS[0] if name == ITEMS_ONLY else name  # without features the four are one
        self.encoder = Encoder(form, levels, config.width, hidden, config.layers, config.dropout)
        self.head = nn.Linear(hidden, len(vocabulary.labels))

    def forward(self, sequences: Sequences, which: Tensor, step: Tensor, rng: torch.Generator | None) -> Tensor:
        """[M, labels] logits of what follows the steps `step` [M] of the sequences `which` [M]."""
        return self.head(dropout(self.encoder(sequences, rng)[which, step], self.encoder.dropout_rate, rng))

    @torch.no_grad()
    def probabilities(self, sequences: Sequences) -> Tensor:
        return self.head(self.encoder(sequences, None)[:, -1]).double().softmax(1)


Predictor = CountingRule | Classifier


def make_predictor(name: str, vocabulary: Vocabulary, config: NetworkConfig, weights: Weights) -> Predictor:
    if name in RULES:
        return CountingRule(name, len(vocabulary.labels), weights)
    classifier = Classifier(name, vocabulary, config, hidden=weights["head.weight"].shape[1])
    classifier.load_state_dict(weights)
    return classifier


def predictions(predictor: Predictor, rows: CodedRows, end: Tensor, history: int) -> Iterator[Tensor]:
    """[b, labels] probabilities for `end` [B], a few at a time."""
    for part in end.split(SEQUENCES_AT_ONCE):
        yield predictor.probabilities(rows.before(part, history))


def ranked(probabilities: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """[B, k] the first labels and their probabilities. Of equal ones, the commoner in training comes first."""
    values, labels = probabilities.sort(dim=1, descending=True, stable=True)
    return labels[:, :k].clone(), values[:, :k].clone()  # a view would keep every label's in memory
