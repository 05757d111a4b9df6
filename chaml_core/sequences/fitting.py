"""Fits one of the seven predictors on the training users. Validation users decide when a GRU stops."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import cast

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from chaml_core.data.history import ragged
from chaml_core.models.base import Weights, xavier_weights
from chaml_core.models.gru_encoder import Sequences
from chaml_core.runtime.cores import one_thread
from chaml_core.runtime.errors import ChamlError
from chaml_core.runtime.progress import progress
from chaml_core.runtime.randomness import make_rng
from chaml_core.sequences.config import SequenceConfig
from chaml_core.sequences.dataset import SequenceDataset
from chaml_core.sequences.predictors import RULES, SEQUENCES_AT_ONCE, Classifier, CountingRule, predictions
from chaml_core.sequences.rows import UNSEEN, run_starts

ROUND_STEPS = 30, 1000
BATCHES_SORTED_TOGETHER = 8
MIN_GAIN = 0.001  # in validation loss, for a round to count as progress


@dataclass(frozen=True)
class Fitted:
    weights: Weights
    losses: list[float]  # on validation users, after each round; none for a rule


class Windows:
    """W stretches of training users' rows. One pass of the GRU over a window predicts all the targets in it."""

    def __init__(self, data: SequenceDataset, history: int) -> None:
        self._data, self._history = data, history
        end = data.train.end
        start, context = data.rows.start[end - 1], data.rows.sequence_features[end - 1]
        user_end = end[torch.searchsorted(start, start, right=True) - 1]
        # A window has one value of each sequence feature, so a change starts another: a later value would leak.
        keys = (start, (user_end - end) // history, *context.T)
        self._first, self._count = torch.from_numpy(run_starts(*map(np.asarray, keys))).unique(return_counts=True)
        self._end = end[self._first + self._count - 1]
        self._length = (self._end - start[self._first]).clamp(max=history)
        # Results count each user once, so a user's targets together weigh only the root of their number.
        _, user, targets = start.unique(return_inverse=True, return_counts=True)
        weight = targets[user] ** -0.5
        self._weight = weight * len(self) / weight.sum()

    def __len__(self) -> int:
        return len(self._first)

    def draws(self, size: int, rng: torch.Generator) -> Iterator[Tensor]:
        """Yield batches of windows without end. A batch's windows have similar lengths, which spares padding."""
        while True:
            pools = torch.randperm(len(self), generator=rng).split(size * BATCHES_SORTED_TOGETHER)
            batches = [batch for pool in pools for batch in pool[self._length[pool].argsort(stable=True)].split(size)]
            yield from (batches[index] for index in torch.randperm(len(batches), generator=rng))

    def batch(self, windows: Tensor) -> tuple[Sequences, Tensor, Tensor, Tensor, Tensor]:
        """The sequences; and for each target its sequence, the last step that it may see, its label and weight."""
        train, (which, within) = self._data.train, ragged(self._count[windows])
        target = self._first[windows][which] + within
        step = train.end[target] - 1 - (self._end - self._length)[windows][which]
        sequences = self._data.rows.before(self._end[windows], self._history)
        return sequences, which, step, train.label[target], self._weight[target]


def _partly_hidden(sequences: Sequences, share: float, rng: torch.Generator) -> Sequences:
    """Training never meets an unseen value, so some are shown as such, and their embedding is learned."""
    inputs = {name: getattr(sequences, name) for name in ("items", "step_features", "sequence_features")}
    return replace(
        sequences,
        **{name: x.masked_fill(torch.rand(x.shape, generator=rng) < share, UNSEEN) for name, x in inputs.items()},
    )


def hidden_units(targets: int) -> int:
    """The power of two nearest to half the root of the number of training targets, from 32 to 512."""
    return min(max(2 ** round(math.log2(targets**0.5 / 2)), 32), 512)


def _validation_loss(classifier: Classifier, data: SequenceDataset, history: int) -> float:
    """Return the mean cross-entropy. A label that training never saw adds nothing, as no weights could predict it."""
    found = predictions(classifier, data.rows, data.valid.end, history)
    total = sum(
        -float(part[label >= 0, label[label >= 0]].clamp(min=1e-30).log().sum())
        for part, label in zip(found, data.valid.label.split(SEQUENCES_AT_ONCE), strict=True)
    )
    if not math.isfinite(total):
        raise ChamlError("Training diverged: the validation loss is not a number. Lower fit.rate.")
    return total / len(data.valid)


def _fit_gru(name: str, data: SequenceDataset, config: SequenceConfig) -> Fitted:
    settings, history, rng = config.fit, config.targets.history, make_rng(config.seed, "sequence", name)
    network = Classifier(name, data.vocabulary, config.network, config.network.hidden or hidden_units(len(data.train)))
    network.encoder.load_state_dict(network.encoder.initial_weights(rng))
    network.head.load_state_dict(xavier_weights(network.head, rng))
    optimiser = torch.optim.AdamW(network.parameters(), settings.rate, weight_decay=settings.weight_decay, fused=True)
    windows = Windows(data, history)
    steps = min(max(math.ceil(len(windows) / settings.batch_size), ROUND_STEPS[0]), ROUND_STEPS[1])
    # What is validated and kept is a moving average over about one round.
    averaged = AveragedModel(network, multi_avg_fn=get_ema_multi_avg_fn(1 - 1 / steps))
    kept = cast(Classifier, averaged.module)
    draws, best, stale = windows.draws(settings.batch_size, rng), {}, 0
    losses: list[float] = []
    for _ in progress(range(settings.rounds), f"rounds of {name}"):
        for drawn in islice(draws, steps):
            sequences, which, step, label, weight = windows.batch(drawn)
            logits = network(_partly_hidden(sequences, settings.hide_share, rng), which, step, rng)
            optimiser.zero_grad()
            (cross_entropy(logits, label, reduction="none") @ weight / len(drawn)).backward()
            optimiser.step()
            averaged.update_parameters(network)
        loss, lowest = _validation_loss(kept, data, history), min(losses, default=math.inf)
        losses.append(loss)
        if loss < lowest:
            best = {key: value.clone() for key, value in kept.state_dict().items()}
        stale = 0 if loss < lowest - MIN_GAIN else stale + 1
        if stale == settings.patience:
            break
    return Fitted(best, losses)


@one_thread()
def fit(name: str, data: SequenceDataset, config: SequenceConfig) -> Fitted:
    if name in RULES:
        return Fitted(CountingRule.count(name, data.rows.before(data.train.end, 1), data.train.label), [])
    return _fit_gru(name, data, config)
