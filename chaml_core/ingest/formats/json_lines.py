"""Opens JSON Lines and GeoJSON. Numbers are kept as written, whereas DuckDB's reader turns the id 1.10 into 1.1."""

import json
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any

from chaml_core.ingest.column_names import ranks
from chaml_core.ingest.formats.table import Batches, InputTable, Record, check_width, text_batches
from chaml_core.ingest.formats.text import File, numbered_lines, open_text
from chaml_core.ingest.limits import MAX_GEOJSON_CHARACTERS, UnopenedError
from chaml_core.ranking.controls import LIST_CONTROLS
from chaml_core.runtime.errors import ChamlError
from chaml_core.runtime.text import fold

_DECODER = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=lambda _: None, strict=False)
_PAIR = {"key", "value"}


def _is_key_value_list(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(type(one) is dict and one.keys() == _PAIR for one in value)


def _untyped(value: Any) -> Any:
    """Google Analytics has a field for each type, such as `string_value`, and fills one."""
    if not isinstance(value, dict):
        return value
    return next((one for name, one in value.items() if name.endswith("_value") and one is not None), None)


def _flattened(record: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    # pandas.json_normalize moves nested keys to the end, which would change what --column user_id=1 means.
    flat = {}
    if record.get("type") == "Feature" and isinstance(record.get("properties"), dict):
        record = record | record["properties"]
    for key, value in record.items():
        if isinstance(value, dict):
            flat.update(_flattened(value, f"{prefix}{key}."))
        elif _is_key_value_list(value):
            flat.update({f"{prefix}{key}.{pair['key']}": _untyped(pair["value"]) for pair in value})
        else:
            flat[prefix + key] = value
    return flat


def _objects(path: File, encoding: str) -> Iterator[tuple[int, dict[str, Any] | str]]:
    for number, line in numbered_lines(path, encoding):
        if line.strip():
            try:
                record = _DECODER.decode(line.lstrip("\x1e"))  # GeoJSON sequences start each line so
                yield number, _flattened(record) if isinstance(record, dict) else line
            except (ValueError, RecursionError):
                yield number, line


def _as_text(key: str, value: Any) -> str | None:
    if isinstance(value, list):
        is_parsed_later = (
            fold(key) in map(fold, LIST_CONTROLS) or key.endswith("coordinates") or "category" in ranks(key)
        )
        value = json.dumps(value) if is_parsed_later else ", ".join(map(str, value))
    # JSON can hold half of a surrogate pair, which Arrow refuses.
    return None if value is None else str(value).encode(errors="backslashreplace").decode()


def open_json_lines(path: File, encoding: str) -> InputTable:
    return _table_of(path, encoding, lambda: _objects(path, encoding))


def open_geojson(path: File, encoding: str) -> InputTable:
    """A FeatureCollection is one JSON object, and is held in memory."""
    with open_text(path, encoding) as stream:
        text = stream.read(MAX_GEOJSON_CHARACTERS + 1)
    if len(text) > MAX_GEOJSON_CHARACTERS:
        raise UnopenedError(
            f"{path} is over the limit of {MAX_GEOJSON_CHARACTERS:,} characters. Save one feature a line."
        )
    try:
        collection = _DECODER.decode(text)
        features = [_flattened(feature) for feature in collection["features"]]
        crs = _flattened(collection.get("crs") or {}).get("properties.name")
    except (ValueError, RecursionError, LookupError, TypeError, AttributeError):
        raise ChamlError(f"{path} is not a whole GeoJSON FeatureCollection.") from None
    table = _table_of(path, encoding, lambda: enumerate(features, 1))
    return replace(table, format="GeoJSON", row_word="feature", geometries={"geometry.coordinates": crs})


def _table_of(
    path: File, encoding: str, objects: Callable[[], Iterable[tuple[int, dict[str, Any] | str]]]
) -> InputTable:
    # Writers leave out the keys of missing values, so only the whole file shows every column.
    keys: dict[str, Any] = {}
    for _, record in objects():
        if isinstance(record, dict):
            keys.update(record)
            check_width(path, len(keys))
    if not keys:
        raise ChamlError(f"{path}: no line is a whole JSON object. Save it as JSON Lines, with one object a line.")
    columns = list(keys)

    def batches(positions: list[int]) -> Batches:
        wanted = [columns[position] for position in positions]
        records: Iterator[Record] = (
            (number, record if isinstance(record, str) else [_as_text(key, record.get(key)) for key in wanted])
            for number, record in objects()
        )
        return text_batches(records, list(range(len(wanted))))

    return InputTable(str(path), "JSON Lines", columns, batches, row_word="line", encoding=encoding)
