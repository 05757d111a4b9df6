"""A Parquet body, as the records that the same JSON would give. A small file can unpack to any size."""

from datetime import date
from decimal import Decimal
from typing import Any
from uuid import UUID

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from chaml.flows.server.limits import Limits, require_at_most
from chaml.flows.server.params import Params
from chaml.flows.server.refusals import malformed

_BYTES_PER_VALUE = 8


def read_parquet(body: bytes, limits: Limits) -> tuple[list[Any], Params]:
    try:
        metadata = pq.read_metadata(pa.BufferReader(body))
        _check_sizes(metadata, limits)
        # As dictionaries, so that a long text that is repeated is measured before it is copied.
        texts = [column.path for column in metadata.schema if column.physical_type == "BYTE_ARRAY"]
        table = pq.ParquetFile(pa.BufferReader(body), read_dictionary=texts).read(use_threads=False)
        table.validate(full=True)
        text_bytes = sum(_text_bytes(chunk) for column in table.columns for chunk in column.chunks)
        require_at_most(limits.max_body_bytes, text_bytes, "bytes of text when unpacked")
        return _as_json(table.to_pylist()), Params()
    except (pa.ArrowException, OSError, ValueError, OverflowError, KeyError, RecursionError):
        raise malformed("The body is not a Parquet file that can be read.") from None


def _check_sizes(metadata: pq.FileMetaData, limits: Limits) -> None:
    groups = [metadata.row_group(number) for number in range(metadata.num_row_groups)]
    require_at_most(limits.max_requests, max(metadata.num_rows, sum(group.num_rows for group in groups)), "requests")
    unpacked = 0
    for number, column in enumerate(metadata.schema):
        for chunk in (group.column(number) for group in groups):
            unpacked += max(chunk.total_uncompressed_size, chunk.num_values * max(column.length, _BYTES_PER_VALUE))
    require_at_most(limits.max_body_bytes, unpacked, "bytes when unpacked")


def _text_bytes(array: pa.Array) -> int:
    if isinstance(array, pa.DictionaryArray):
        return pc.sum(pc.binary_length(array.dictionary).take(array.indices)).as_py() or 0
    if isinstance(array, pa.StructArray):
        return sum(map(_text_bytes, array.flatten()))
    if isinstance(array, pa.ExtensionArray):
        return _text_bytes(array.storage)
    return _text_bytes(array.values) if pa.types.is_nested(array.type) else array.nbytes


def _as_json(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _as_json(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_as_json(item) for item in value]
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, bytes):
        return value.decode(errors="surrogateescape")
    if isinstance(value, Decimal | UUID):
        return str(value)
    return None if value != value else value
