"""Opens JSON Lines. Numbers are kept as written, whereas DuckDB's reader turns the id 1.10 into 1.1."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from chaml_core.ingest.control_names import holds_list
from chaml_core.ingest.table import Batch, Record, Table, check_width, text_batches
from chaml_core.ingest.text import numbered_lines
from chaml_core.runtime.errors import ChamlError

_DECODER = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=lambda _: None, strict=False)


def _flattened(record: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    # pandas.json_normalize moves nested keys to the end, which would change what --column user_id=1 means.
    flat = {}
    for key, value in record.items():
        if isinstance(value, dict):
            flat.update(_flattened(value, f"{prefix}{key}."))
        else:
            flat[prefix + key] = value
    return flat


def _objects(path: Path, encoding: str) -> Iterator[tuple[int, dict[str, Any] | str]]:
    for number, line in numbered_lines(path, encoding):
        if line.strip():
            try:
                record = _DECODER.decode(line)
                yield number, _flattened(record) if isinstance(record, dict) else line
            except (ValueError, RecursionError):
                yield number, line


def _as_text(key: str, value: Any) -> str | None:
    if isinstance(value, list):
        value = json.dumps(value) if holds_list(key) else ", ".join(map(str, value))
    # JSON can hold half of a surrogate pair, which Arrow refuses.
    return None if value is None else str(value).encode(errors="backslashreplace").decode()


def open_json_lines(path: Path, encoding: str) -> Table:
    # Writers leave out the keys of missing values, so only the whole file shows every column.
    keys: dict[str, Any] = {}
    for _, record in _objects(path, encoding):
        if isinstance(record, dict):
            keys.update(record)
            check_width(path, len(keys))
    if not keys:
        raise ChamlError(f"{path}: no line is a whole JSON object. Save it as JSON Lines, with one object a line.")
    columns = list(keys)

    def batches(positions: list[int]) -> Iterator[Batch]:
        wanted = [columns[position] for position in positions]
        records: Iterator[Record] = (
            (number, record if isinstance(record, str) else [_as_text(key, record.get(key)) for key in wanted])
            for number, record in _objects(path, encoding)
        )
        return text_batches(records, list(range(len(wanted))))

    return Table(str(path), "JSON Lines", columns, batches, row_word="line", encoding=encoding)
