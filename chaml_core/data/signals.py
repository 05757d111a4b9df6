"""The cells of the user's own columns as tensors, and the cells that describe a place."""

import hashlib
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Tensor

from chaml_core.data.signal_config import CELL, PLACE_SIGNALS, as_lists

NUMBER, LABEL = 0, 1  # along the last axis


def label_code(label: str) -> int:
    """From 1 to 2^48, which a float64 holds exactly. It needs no vocabulary, so it is the same in every city."""
    return int.from_bytes(hashlib.blake2b(label.casefold().encode(), digest_size=6).digest()) + 1


def encode_signals(lists: pa.Array | pa.ChunkedArray | None, rows: int) -> Tensor:
    """[rows, signals, 2] each cell's number and its label's code. NaN is none."""
    if lists is None or not rows:
        return no_signals(rows, 0)
    cells = pc.list_flatten(lists)
    numbers, labels = pc.struct_field(cells, "number"), pc.struct_field(cells, "label")
    names = pc.unique(labels).drop_null()
    codes = pa.array(map(label_code, names.to_pylist()), pa.float64()).take(pc.index_in(labels, names))
    both = np.stack([values.to_numpy(zero_copy_only=False) for values in (numbers, codes)], -1)
    return torch.from_numpy(both).view(rows, -1, 2)


def no_signals(rows: int, count: int) -> Tensor:
    return torch.from_numpy(np.full((rows, count, 2), np.nan))


def with_place_signals(places: pa.Table, sources: Sequence[pa.Table]) -> pa.Table:
    """Give each of `places` each signal from the first row of `sources` that has a value for it."""
    sources = [table for table in sources if PLACE_SIGNALS in table.column_names and len(table)]
    if not sources:
        return places
    cells = []
    for signal in range(len(sources[0][PLACE_SIGNALS][0])):
        rows = pa.concat_tables(
            pa.table({"poi_id": one["poi_id"], "cell": pc.list_element(one[PLACE_SIGNALS], signal).cast(CELL)})
            for one in sources
        ).drop_null()
        cells.append(rows["cell"].take(pc.index_in(places["poi_id"], rows["poi_id"].combine_chunks())))
    kept = [name for name in places.column_names if name != PLACE_SIGNALS]
    return places.select(kept).append_column(PLACE_SIGNALS, as_lists(cells))
