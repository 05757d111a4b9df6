"""DuckDB connections, and the statements in `sql/`."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from importlib.resources import files

import duckdb

from chaml_core.runtime.core_count import core_count


@cache
def statement(name: str) -> str:
    """Return the text of `sql/<name>.sql`."""
    return files("chaml.sql").joinpath(f"{name}.sql").read_text(encoding="utf-8")


@contextmanager
def connect() -> Iterator[duckdb.DuckDBPyConnection]:
    """Open an in-memory database that works in UTC, downloads nothing and spills to a temporary folder."""
    with tempfile.TemporaryDirectory(prefix="chaml-") as spill:
        options = {"autoinstall_known_extensions": False, "temp_directory": spill, "memory_limit": "2GB"}
        options["threads"] = core_count()
        with duckdb.connect(config=options) as connection:  # type: ignore[arg-type]
            connection.execute("SET TimeZone = 'UTC'")
            with suppress(duckdb.InvalidInputException):  # a notebook without ipywidgets has no bar to turn off
                connection.execute("SET enable_progress_bar = false")
            yield connection
