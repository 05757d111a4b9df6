"""Opens each input as a table, one at a time."""

import tempfile
from collections.abc import Generator, Sequence
from pathlib import Path

from chaml_core.ingest.config import ReadConfig
from chaml_core.ingest.formats import naming_failures, open_file
from chaml_core.ingest.geometry import with_points
from chaml_core.ingest.roles import PLACES, RoleFinder
from chaml_core.ingest.sources import Source, given_paths, list_sources
from chaml_core.ingest.table import Table
from chaml_core.ingest.typed import open_frame
from chaml_core.runtime.errors import ChamlError, UnreadableError
from chaml_core.storage.urls import Location, location


def open_sources(
    sources: Sequence[Source], config: ReadConfig, finder: RoleFinder, leave_out: Sequence[Location]
) -> Generator[Table, None, list[Location]]:
    """Returns the files of folders that were not read, other than those of `leave_out`."""
    named = {location(source).resolve() for source in given_paths(sources)}
    unwanted, listing = {path.resolve() for path in leave_out} - named, list_sources(sources)
    left_out = [path for path in listing.left_out if path.resolve() not in unwanted]
    needs_points = finder.kind is PLACES or not config.place_tables
    for path in listing.files:
        if path.resolve() in unwanted:
            continue
        if config.rejects and path.resolve() == location(config.rejects).resolve():
            raise ChamlError(f"--rejects would overwrite the input {path}. Give another name.")
        with tempfile.TemporaryDirectory(prefix="chaml-") as scratch:
            try:
                table = _with_points(open_file(path, config, finder, Path(scratch)), finder, needs_points)
                if path in listing.doubtful and table.columns:
                    finder.assign(table.name, table.columns)
            except ChamlError as error:
                # One that could not be fetched or unpacked is no stray file, and one alone has to be the data.
                if path not in listing.doubtful or isinstance(error, UnreadableError) or len(listing.files) == 1:
                    raise
                left_out.append(path)
                continue
            yield table
    for source in sources:
        if not isinstance(source, str | Path):
            yield _with_points(open_frame(source, f"The DataFrame of {finder.kind.name}"), finder, False)
    return left_out


def _with_points(table: Table, finder: RoleFinder, look_everywhere: bool) -> Table:
    open_roles = {"lat", "user_lat"}.intersection(finder.kind.roles) - finder.named_roles(table.columns)
    with naming_failures(table.name):
        return with_points(table, open_roles, finder.given.values(), look_everywhere)
