"""Refuses a Parquet file that would unpack past the limits, before its rows are read."""

from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from chaml_core.ingest.formats.table import cell_sizes
from chaml_core.ingest.formats.text import File, on_disk, open_bytes
from chaml_core.ingest.limits import ALWAYS_UNPACKED_BYTES, MAX_CELL_BYTES, UnopenedError, check_rows, check_unpacked

_SHORT_CELL_BYTES = 500  # however often such a cell is repeated, the limit on rows bounds it
_ROWS_AT_ONCE = 1024


def _dictionaries(values: pa.Array) -> Iterator[pa.DictionaryArray]:
    if pa.types.is_dictionary(values.type):
        yield values
    elif pa.types.is_struct(values.type):
        for field in values.flatten():
            yield from _dictionaries(field)
    elif pa.types.is_list(values.type) or pa.types.is_large_list(values.type):
        yield from _dictionaries(values.flatten())


def check_parquet(path: File, metadata: pq.FileMetaData, columns: list[str]) -> None:
    """Only the `columns` that are to be read count."""
    stored, prefixes = on_disk(path).stat().st_size, tuple(f"{name}." for name in columns)
    leaves = [at for at, leaf in enumerate(metadata.schema) if f"{leaf.path}.".startswith(prefixes)]
    groups = [metadata.row_group(number) for number in range(metadata.num_row_groups)]
    for at in leaves:  # the members of a list count as rows
        check_rows(path, sum(group.column(at).num_values for group in groups), stored)
    chunks = [group.column(at) for group in groups for at in leaves]
    unpacked = sum(chunk.total_uncompressed_size for chunk in chunks)
    check_unpacked(path, unpacked, stored)
    if any(chunk.total_uncompressed_size > 2 * ALWAYS_UNPACKED_BYTES + 2000 * chunk.num_values for chunk in chunks):
        raise UnopenedError(f"{path} has cells that are too large. The limit for one is {MAX_CELL_BYTES:,} bytes.")

    # The sizes above count a dictionary's text once, however many rows repeat it.
    texts = [leaf.path for leaf in map(metadata.schema.column, leaves) if leaf.physical_type == "BYTE_ARRAY"]
    with open_bytes(path) as stream:
        file = pq.ParquetFile(stream, metadata=metadata, read_dictionary=texts, pre_buffer=False, buffer_size=2**20)
        for group in range(len(groups)) if texts else ():
            for batch in file.iter_batches(_ROWS_AT_ONCE, [group], texts, use_threads=False):
                found = [one for values in batch.columns for one in _dictionaries(values)]
                long = [one for one in found if (pc.max(cell_sizes(one.dictionary)).as_py() or 0) > _SHORT_CELL_BYTES]
                if not long and all(len(one.dictionary) for one in found):
                    break
                unpacked += sum(pc.sum(cell_sizes(one)).as_py() or 0 for one in long)
                check_unpacked(path, unpacked, stored)
