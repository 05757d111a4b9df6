"""Decodes a history into `Rows`: a small DataFrame in memory, and anything else through DuckDB."""

from collections.abc import Collection, Sequence

import numpy as np
import pyarrow as pa

from chaml_core.data.labels import Labels, where
from chaml_core.ingest.cells import names_of, texts_of
from chaml_core.ingest.columns import Points, Reason, Rows, Times
from chaml_core.ingest.contradictions import borrow_from_places, check_places
from chaml_core.ingest.decoding import Cells, decode_points, decode_positions, decode_times
from chaml_core.ingest.known_places import KnownPlaces
from chaml_core.ingest.roles import EVENTS, PLACES, RoleFinder
from chaml_core.ingest.signals import signal_lists
from chaml_core.ingest.sources import Source, source_files
from chaml_core.ingest.spellings import join_reordered_categories, respell_labels, respell_staged
from chaml_core.ingest.staging import Staging
from chaml_core.ingest.swaps import check_for_swaps, check_staged_for_swaps
from chaml_core.ingest.table_cells import read_cells
from chaml_core.ingest.times import check_timezone, release_times, settle_times
from chaml_core.runtime.errors import ChamlError
from chaml_core.storage.urls import location

MAX_ROWS_IN_MEMORY = 50_000  # past this, DuckDB earns the time that it takes to start


def read_rows(staging: Staging, sources: Sequence[Source], known: KnownPlaces) -> Rows:
    is_small_frame = len(sources) == 1 and hasattr(sources[0], "columns") and len(sources[0]) <= MAX_ROWS_IN_MEMORY  # type: ignore[arg-type]
    if is_small_frame and not staging.config.place_tables:
        check_timezone(staging.config.timezone)
        finder = RoleFinder(EVENTS, staging.config.columns)
        (table,) = staging.open(sources, finder)
        found = read_cells(staging, table, staging.register(table, finder))
        return decode_rows(staging, found.cells, found.line, found.zones, known)
    stage_events(staging, sources, known.city_codes)
    return _fetch_rows(staging)


def decode_rows(
    staging: Staging, cells: Cells, line: np.ndarray, zones: Sequence[str | None], known: KnownPlaces
) -> Rows:
    """Decode the cells of the one file in `staging`."""
    rows = len(line)

    def labels(role: str, is_name: bool = False) -> Labels:
        if role not in cells:
            return Labels.repeated(None, rows)
        return Labels.of(cells[role], names_of if is_name else texts_of)

    file = np.zeros(rows, np.int64)
    point, position = decode_points(cells, rows), decode_positions(cells, rows)
    check_for_swaps(staging, staging.files[0], "", point, line)
    check_for_swaps(staging, staging.files[0], "user_", position, line)
    return Rows(
        file=file,
        line=line,
        listed=np.zeros(rows, bool),
        user=labels("user_id"),
        poi=labels("poi_id"),
        city=respell_labels(staging, known.city_codes, labels("city", is_name=True), point),
        category=labels("category", is_name=True),
        time=decode_times(staging, cells, file, line, zones),
        point=point,
        position=position,
        signals=signal_lists(cells, staging.signals.of_events, rows) if staging.signals.of_events else None,
    )


def stage_events(
    staging: Staging, sources: Sequence[Source], known_cities: Collection[str] = (), is_log: bool = False
) -> None:
    """Stream events and the place table into DuckDB, where each lends the other what it lacks.

    A log is checked against itself. A history is not, since it is matched to a model's places.
    """
    config = staging.config
    check_timezone(config.timezone)
    rejects = [location(config.rejects)] if config.rejects else []
    places = config.place_tables
    staging.add(sources, EVENTS, leave_out=[*source_files(places), *rejects])
    staging.add(places, PLACES, leave_out=rejects)
    check_staged_for_swaps(staging)
    respell_staged(staging, known_cities)
    if is_log:
        join_reordered_categories(staging)
        check_places(staging)
    if places:
        if not any(file.kind is PLACES and file.report.rows for file in staging.files):
            raise ChamlError(f"The place table {config.places or 'DataFrame'} has no rows.")
        _warn_about_closures(staging)
    if places and sources:
        borrow_from_places(staging)


def _warn_about_closures(staging: Staging) -> None:
    for file, count, line, text in staging.run("unread_closures"):
        staging.warnings.append(
            f"{staging.files[file].at(line)}: {text[:60]!r} says neither open nor closed, and is passed over, like "
            f"{count - 1:,} more. Write true or false, or the date of closing."
        )


def _reasons(values: pa.ChunkedArray) -> np.ndarray:
    reasons = Labels.from_arrow(values)
    return reasons.spread([Reason[name] for name in reasons.names], empty=0).astype(np.int8)


def _by_row(texts: pa.ChunkedArray) -> dict[int, str]:
    return dict(zip(where(texts.is_valid().to_numpy()).tolist(), texts.drop_null().to_pylist(), strict=True))


def _fetch_rows(staging: Staging) -> Rows:
    settle_times(staging)
    table = staging.select("decoded_rows").to_arrow_table()
    release_times(staging)
    signals = None
    if staging.signals.of_events:
        staging.connection.register("decoded", table.select(["file", "line"]).append_column("row", [range(len(table))]))
        signals = staging.select("decoded_signals").to_arrow_table()[0].combine_chunks()
    ragged = staging.connection.execute("SELECT file, line, value FROM rejected").fetchall()
    # Each column is let go as soon as it is converted, which halves the memory at its peak.
    take = dict(zip(table.column_names, table.columns, strict=True)).pop
    del table

    def numbers(name: str) -> np.ndarray:
        return np.require(take(name).to_numpy(), requirements="W")

    def labels(name: str) -> Labels:
        return Labels.from_arrow(take(name))

    return Rows(
        file=numbers("file"),
        line=numbers("line"),
        listed=numbers("listed"),
        user=labels("user_id"),
        poi=labels("poi_id"),
        city=labels("city"),
        category=labels("category"),
        time=Times(numbers("clock_us"), labels("zone"), _reasons(take("clock_problem")), _by_row(take("clock_value"))),
        point=Points(numbers("lat"), numbers("lon"), _reasons(take("point_problem")), _by_row(take("point_text"))),
        position=Points(numbers("user_lat"), numbers("user_lon"), _reasons(take("position_problem")), {}),
        signals=signals,
        ragged=ragged,
    )
