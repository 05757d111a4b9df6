"""Picks the targets, and splits the users into training, validation and test."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from chaml_core.data.clock import DAY_US
from chaml_core.runtime.errors import ChamlError
from chaml_core.runtime.randomness import make_seed
from chaml_core.sequences.config import SequenceConfig, TargetsConfig
from chaml_core.sequences.rows import (
    CodedRows,
    TextRows,
    Vocabulary,
    codes,
    placeholder_notes,
    run_starts,
    unseen_notes,
)

MIN_USERS = 20


@dataclass(frozen=True)
class Targets:
    """M rows to predict, in the order of the rows. Each one's input is its user's rows before `end`."""

    end: Tensor
    label: Tensor  # position in the vocabulary's labels; -1 if training never saw it

    def __len__(self) -> int:
        return len(self.end)


def target_rows(text: TextRows, labels: pa.Array, config: TargetsConfig) -> tuple[np.ndarray, np.ndarray]:
    """The rows that can be predicted, and where each one's input ends: at the first row that is not earlier."""
    end = run_starts(text.start, text.time_us)
    rows = np.flatnonzero(
        labels.is_valid().to_numpy(zero_copy_only=False)
        & (end - text.start >= config.min_items - 1)
        & (text.time_us - text.time_us[end - 1] >= config.min_gap_days * DAY_US)
    )
    ends, first = np.unique(end[rows], return_index=True)  # rows of one moment share an input, and one stands for all
    return rows[first], ends


def _too_few(usable: int, users: int, config: SequenceConfig) -> ChamlError:
    gap = config.targets.min_gap_days
    return ChamlError(
        f"Too few sequences: {usable:,} of {users:,} users can be used, and training, validation and test need "
        f"{MIN_USERS}. A user needs a row with a value of {config.columns.target!r} and "
        f"{config.targets.min_items - 1} or more earlier rows (targets.min_items)"
        + (f", the latest of them {gap:g} days or more before it (targets.min_gap_days)." if gap else ".")
    )


@dataclass(frozen=True)
class SequenceDataset:
    """Validation and test hold one target a user, the last. The vocabulary is the training users' alone."""

    vocabulary: Vocabulary
    rows: CodedRows
    user: pa.Array  # of each row
    train: Targets
    valid: Targets
    test: Targets
    notes: list[str]

    @classmethod
    def of(cls, table: pa.Table, config: SequenceConfig) -> Self:
        text, split = TextRows.of(table, config), config.split
        assert text.label is not None
        row, end = target_rows(text, text.label, config.targets)
        owner, users = text.start[row], len(np.unique(text.start))
        last = np.flatnonzero(np.diff(owner, append=-1))
        if len(last) < MIN_USERS:
            raise _too_few(len(last), users, config)
        order = np.argsort([make_seed(split.seed, "split", user) for user in text.user.take(row[last]).to_pylist()])
        sizes = [math.ceil(share * len(last)) for share in (split.test_share, split.valid_share)]
        test, valid, train_last = (np.sort(part) for part in np.split(last[order], np.cumsum(sizes)))
        train = np.flatnonzero(np.isin(owner, owner[train_last])) if config.targets.train_on == "all" else train_last

        read_until = np.zeros(len(text.start), dtype=np.int64)
        read_until[owner[train_last]] = end[train_last]
        inputs = np.flatnonzero(np.arange(len(text.start)) < read_until[text.start])
        vocabulary = Vocabulary.of(text, inputs, text.label.take(row[train]))
        if len(vocabulary.labels) < 2:
            raise ChamlError(
                f"Every training target has the {config.columns.target!r} {vocabulary.labels[0]!r}, "
                "so there is nothing to predict. Give another --target."
            )
        rows, label = vocabulary.encode(text), codes(text.label.take(row), vocabulary.labels) - 1
        notes = [
            f"{len(text.start):,} rows of {users:,} users. Training: {len(train_last):,} users with {len(train):,} "
            f"targets and {len(vocabulary.labels):,} labels. Validation: {len(valid):,} users. Test: {len(test):,}.",
            *unseen_notes(rows, torch.from_numpy(end[valid] - 1), vocabulary, config.columns.item, "validation users"),
            *placeholder_notes(text, config.columns.item, vocabulary.items),
        ]
        if len(last) < users:
            notes.append(f"Users left out, since none of their rows can be a target: {users - len(last):,}.")
        if unknown := int((label[test] < 0).sum()):
            notes.append(f"Test users whose label training never saw, and who count as misses: {unknown:,}.")
        parts = (Targets(torch.from_numpy(end[part]), label[part]) for part in (train, valid, test))
        return cls(vocabulary, rows, text.user, next(parts), next(parts), next(parts), notes)
