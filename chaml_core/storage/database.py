"""DuckDB connections, and the statements in `sql/`."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any

import duckdb

from chaml_core.runtime.core_count import core_count
from chaml_core.runtime.errors import UnreadableError

MEMORY_MB = 2000  # past this, rows spill to a temporary folder
MB_A_THREAD = 500  # each thread holds blocks that cannot spill, so too many run out of memory


@cache
def statement(name: str) -> str:
    """Return the text of `sql/<name>.sql`."""
    return files("chaml.sql").joinpath(f"{name}.sql").read_text(encoding="utf-8")


@contextmanager
def connect(file: Path | None = None) -> Iterator[duckdb.DuckDBPyConnection]:
    """Open a database that works in UTC and downloads nothing: a user's `file` to read, or one in memory."""
    with tempfile.TemporaryDirectory(prefix="chaml-") as spill:
        options: dict[str, Any] = {"autoinstall_known_extensions": False, "memory_limit": f"{MEMORY_MB}MB"}
        options["threads"] = min(core_count(), MEMORY_MB // MB_A_THREAD)
        options |= {} if file else {"temp_directory": spill}  # all who have a file open must give the same options
        with duckdb.connect(
            file.absolute() if file else ":memory:", read_only=bool(file), config=options
        ) as connection:
            connection.execute("SET TimeZone = 'UTC'")
            with suppress(duckdb.InvalidInputException):  # a notebook without ipywidgets has no bar to turn off
                connection.execute("SET enable_progress_bar = false")
            try:
                yield connection
            except duckdb.IOException as error:  # such as a full disk; the text names the file
                raise UnreadableError(str(error)) from None
