"""Opens a Delta table at one version, through the deltalake library."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from chaml_core.ingest.folders import DELTA_LOG, shown
from chaml_core.ingest.formats.table import InputTable
from chaml_core.ingest.formats.typed import typed_table
from chaml_core.runtime.errors import ChamlError
from chaml_core.storage.remote_folders import download_into
from chaml_core.storage.urls import Location, Url


@contextmanager
def _naming_failures(folder: str, user_column: str) -> Iterator[None]:
    try:
        yield
    except ImportError:
        raise ChamlError(
            f"{folder} is a Delta table, which needs an extra. In chaml's folder: pip install '.[delta]'"
        ) from None
    except ChamlError:
        raise
    except Exception as error:  # the library raises bare exceptions too
        cause = shown(str(error).partition("\n")[0], user_column)[:300]
        raise ChamlError(f"The Delta table {folder} cannot be read: {cause}") from None


def _load(folder: Path, version: int) -> Any:
    from deltalake import DeltaTable

    return DeltaTable(folder.absolute(), version=version)


def _download(folder: Url, version: int, target: Path) -> Path:
    """The log, the deletion vectors, and only those parts that the version uses."""
    names = folder.files_below()
    download_into(target, folder, [name for name in names if name.startswith(f"{DELTA_LOG}/") or name.endswith(".bin")])
    used = {unquote(uri).rpartition("/")[2] for uri in _load(target, version).file_uris()}
    download_into(target, folder, [name for name in names if name.rpartition("/")[2] in used])
    return target


def open_delta(entry: Location, scratch: Path, user_column: str) -> InputTable:
    """`entry` is the file of the table's log that has the version. A table at a URL is fetched to `scratch`."""
    folder, version = entry.parent.parent, int(entry.name[:20])
    name = shown(folder, user_column)
    with _naming_failures(name, user_column):
        table = _load(_download(folder, version, scratch) if isinstance(folder, Url) else folder, version)
        schema = pa.schema(table.schema().to_arrow())

    def read(positions: list[int]) -> Iterator[list[pa.Array]]:
        wanted = pa.schema([schema.field(position) for position in positions])
        with _naming_failures(name, user_column):
            for batch in pa.RecordBatchReader.from_stream(table.scan(columns=wanted.names)):
                yield [batch.column(field.name).cast(field.type) for field in wanted]

    return typed_table(name, f"Delta table at version {version}", schema, read)
