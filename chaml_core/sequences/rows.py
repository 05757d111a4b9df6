"""Users' rows become codes. Training, evaluation and prediction all take their inputs from here."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from pydantic import BaseModel
from torch import Tensor

from chaml_core.data.clock import DAY_US
from chaml_core.data.forgotten import NOBODY, ForgottenUsers
from chaml_core.ingest.config import ReadConfig
from chaml_core.ingest.sequences import SequenceLog, read_sequences
from chaml_core.ingest.sources import Source
from chaml_core.models.gru_encoder import Levels, Sequences
from chaml_core.sequences.config import ColumnsConfig, SequenceConfig

UNSEEN = 0
_PLACEHOLDER = re.compile(r"0|-1|\W+|unknown|hidden|masked", re.IGNORECASE)
DAYS_SINCE = "days since the previous item"


def read_rows(
    source: Source,
    columns: ColumnsConfig,
    reading: ReadConfig,
    forgotten: ForgottenUsers = NOBODY,
    *,
    with_target: bool,
) -> SequenceLog:
    """Read the columns that a config names, in the order that `TextRows` expects."""
    cells = [
        ("--item", columns.item),
        *(("--step-feature", name) for name in columns.step_features),
        *(("--sequence-feature", name) for name in columns.sequence_features),
        *([("--target", columns.target)] if with_target else []),
    ]
    return read_sequences(source, columns.user, columns.time, cells, reading, forgotten)


def run_starts(*keys: np.ndarray) -> np.ndarray:
    """[N] the first row of the run of equal `keys` that each row is in."""
    changes = np.any([key[1:] != key[:-1] for key in keys], axis=0)
    return np.maximum.accumulate(np.where(np.append(True, changes), np.arange(len(keys[0])), 0))


def _days_since(time_us: np.ndarray, is_first: np.ndarray, doubling: bool) -> pa.Array:
    def name(days: int) -> str:
        low = 1 << max(days.bit_length() - 1, 0)
        return f"{low}-{2 * low - 1}" if doubling and days > 1 else str(days)

    days, which = np.unique(np.diff(time_us, prepend=time_us[0]) // DAY_US * ~is_first, return_inverse=True)
    return pa.array([*map(name, days.tolist()), "first"]).take(np.where(is_first, len(days), which))


def _latest_given(values: pa.Array, is_first: np.ndarray) -> pa.Array:
    is_given = values.is_valid().to_numpy(zero_copy_only=False)
    return values.take(np.maximum.accumulate(np.where(is_given | is_first, np.arange(len(values)), 0)))


@dataclass(frozen=True)
class TextRows:
    """N rows, ordered by user and time. No value of a row depends on a later row."""

    user: pa.Array
    time_us: np.ndarray
    start: np.ndarray  # the user's first row
    item: pa.Array
    step_features: dict[str, pa.Array]
    sequence_features: dict[str, pa.Array]  # the latest value that the user's rows have given so far
    label: pa.Array | None

    @classmethod
    def of(cls, table: pa.Table, config: SequenceConfig) -> Self:
        """Split the `cells` of `read_rows` into the item, the features and, if it was read, the target."""
        user, cells = table["user_id"].combine_chunks(), table["cells"].combine_chunks()
        time_us, start = table["time_us"].to_numpy(), run_starts(user.dictionary_encode().indices.to_numpy())
        is_first = start == np.arange(len(start))
        columns = (pc.list_element(cells, position) for position in range(len(cells[0])))
        item = next(columns)
        steps = {name: next(columns) for name in config.columns.step_features}
        context = {name: _latest_given(next(columns), is_first) for name in config.columns.sequence_features}
        if config.targets.days_since != "off":
            steps[DAYS_SINCE] = _days_since(time_us, is_first, config.targets.days_since == "doubling")
        return cls(user, time_us, start, item, steps, context, next(columns, None))


@dataclass(frozen=True)
class CodedRows:
    """The same N rows as codes. They hold no label and no time."""

    start: Tensor  # [N]
    item: Tensor  # [N]
    step_features: Tensor  # [N, I]
    sequence_features: Tensor  # [N, S]

    def before(self, end: Tensor, history: int) -> Sequences:
        """For each of `end` [B], up to `history` of one user's rows, of which row `end - 1` is the last."""
        length = (end - self.start[end - 1]).clamp(max=history)
        steps = torch.arange(int(length.max()))
        rows = torch.minimum((end - length)[:, None] + steps, end[:, None] - 1)
        is_real = steps < length[:, None]
        return Sequences(self.item[rows], self.step_features[rows], self.sequence_features[end - 1], is_real)


def commonest_first(values: pa.Array) -> list[str | None]:
    counts = values.value_counts().to_pylist()
    return [row["values"] for row in sorted(counts, key=lambda row: (-row["counts"], row["values"] or ""))]


def codes(values: pa.Array, levels: Sequence[str | None]) -> Tensor:
    """[N] positions in `levels` counted from 1, or `UNSEEN`."""
    positions = pc.index_in(values, pa.array(levels, pa.string())).fill_null(-1)
    return torch.tensor(positions.to_numpy(), dtype=torch.long) + 1


class Vocabulary(BaseModel):
    """The values that training read, commonest first. A missing value is the level None; any other is `UNSEEN`."""

    items: list[str | None]
    step_features: dict[str, list[str | None]]
    sequence_features: dict[str, list[str | None]]
    labels: list[str]

    @classmethod
    def of(cls, text: TextRows, inputs: np.ndarray, labels: pa.Array) -> Self:
        """Collect the values of the rows `inputs` alone."""
        steps, context = (
            {name: commonest_first(values.take(inputs)) for name, values in features.items()}
            for features in (text.step_features, text.sequence_features)
        )
        items, known = commonest_first(text.item.take(inputs)), [label for label in commonest_first(labels) if label]
        return cls(items=items, step_features=steps, sequence_features=context, labels=known)

    @property
    def levels(self) -> Levels:
        steps, context = (
            [len(levels) + 1 for levels in features.values()]
            for features in (self.step_features, self.sequence_features)
        )
        return Levels(len(self.items) + 1, steps, context)

    def encode(self, text: TextRows) -> CodedRows:
        def coded(features: dict[str, pa.Array], levels: dict[str, list[str | None]]) -> Tensor:
            columns = [codes(values, levels[name]) for name, values in features.items()]
            return torch.stack(columns, 1) if columns else torch.zeros(len(text.start), 0, dtype=torch.long)

        return CodedRows(
            torch.from_numpy(text.start),
            codes(text.item, self.items),
            coded(text.step_features, self.step_features),
            coded(text.sequence_features, self.sequence_features),
        )


def unseen_notes(rows: CodedRows, among: Tensor, vocabulary: Vocabulary, item_name: str, whose: str) -> list[str]:
    """A line for each column that has values which training never read, in the rows `among`."""
    names = [item_name, *vocabulary.step_features, *vocabulary.sequence_features]
    values = torch.cat([rows.item[among, None], rows.step_features[among], rows.sequence_features[among]], 1)
    return [
        f"{name}: {count:,} of {len(values):,} {whose} have a value that training never saw."
        + (" Values are categories, matched as text: put a measurement into bins." if 2 * count > len(values) else "")
        for name, count in zip(names, (values == UNSEEN).sum(0).tolist(), strict=True)
        if count
    ]


def placeholder_notes(text: TextRows, item_name: str, known: Collection[str | None]) -> list[str]:
    """A test set often conceals each user's last step behind one value, such as 0, which no other row has."""
    is_last = np.diff(text.start, append=-1) != 0
    ((value, users),) = Counter(text.item.filter(is_last).to_pylist()).most_common(1)
    if users < 2 or 2 * users <= is_last.sum() or is_last.all() or value in text.item.filter(~is_last).to_pylist():
        return []
    if value in known and not _PLACEHOLDER.fullmatch(value):
        return []
    return [
        f"{item_name}: the last row of {users:,} of {is_last.sum():,} users has {value or ''!r}, and no other row "
        "does. It is read as a visit. If it is a placeholder for the step to predict, leave that row out."
    ]
