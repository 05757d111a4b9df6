"""Reads the columns that a config names, in the order that `TextRows` expects."""

from collections.abc import Sequence

from chaml_core.ingest.config import ReadConfig
from chaml_core.ingest.sequences import SequenceLog, read_sequences
from chaml_core.ingest.sources import Source
from chaml_core.sequences.config import ColumnsConfig


def read_rows(
    sources: Sequence[Source], columns: ColumnsConfig, reading: ReadConfig, *, with_target: bool
) -> SequenceLog:
    cells = [
        ("--item", columns.item),
        *(("--step-feature", name) for name in columns.step_features),
        *(("--sequence-feature", name) for name in columns.sequence_features),
        *([("--target", columns.target)] if with_target else []),
    ]
    return read_sequences(sources, columns.user, columns.time, cells, reading)
