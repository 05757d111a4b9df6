"""Writes recommendations in the format that the file's name asks for."""

import gzip
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as csv
import pyarrow.parquet as pq

from chaml_core.ingest.sources import Source, source_files
from chaml_core.runtime.errors import ChamlError
from chaml_core.storage.files import atomic_file
from chaml_core.storage.urls import Location


def _json_lines(table: pa.Table, stream: Any) -> None:
    table.to_pandas().to_json(stream, orient="records", lines=True, force_ascii=False, double_precision=15)


WRITERS: dict[str, Callable[[pa.Table, Any], None]] = {
    ".parquet": pq.write_table,
    ".csv": csv.write_csv,
    ".tsv": lambda table, stream: csv.write_csv(table, stream, csv.WriteOptions(delimiter="\t")),
    ".jsonl": _json_lines,
}


def output_format(path: Location) -> str:
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix not in WRITERS or path.is_dir():
        raise ChamlError(f"{path}: give a file whose name ends in {', '.join(WRITERS)}.")
    return suffix


def _is_same_file(first: Location, second: Location) -> bool:
    return first.samefile(second) if isinstance(first, Path) and isinstance(second, Path) else first == second


def check_output(path: Location, inputs: Sequence[Source], flag: str) -> None:
    output_format(path)
    if any(_is_same_file(path, one) for one in (source_files(inputs) if path.exists() else ())):
        raise ChamlError(f"{path} is one of the inputs, and would be overwritten. Give another {flag}.")


def write_lists(table: pa.Table, path: Location, rows: str = "rows") -> list[str]:
    """Write atomically, and return what the user should know. Ids are written exactly, since programs join on them."""
    suffix, opener = output_format(path), gzip.open if path.name.lower().endswith(".gz") else open
    with atomic_file(path) as draft, opener(draft, "wb") as stream:
        WRITERS[suffix](table, stream)
    texts = [column.cast(pa.string()) for column in table.columns if column.type in (pa.string(), pa.large_string())]
    ids = pa.chunked_array([chunk for column in texts for chunk in column.chunks], pa.string())
    formulas = ids.filter(pc.match_substring_regex(ids, r"^([=@\t\r]|[+-].*[^0-9.])"))
    notes = [f"Wrote {len(table):,} {rows} to {path}."]
    if suffix in (".csv", ".tsv") and len(formulas):
        notes.insert(0, "A spreadsheet would take text that starts with =, +, - or @ for formulas. Import it as text.")
    return notes
