"""Reads requests. Each one expects an answer, so a bad one is an error and is never dropped."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from chaml_core.data.labels import Labels
from chaml_core.data.signal_config import NO_SIGNALS, SignalConfig
from chaml_core.data.zones import find_zone, zone_offsets
from chaml_core.ingest.cells import names_of, texts_of
from chaml_core.ingest.columns import Points, Reason, Times
from chaml_core.ingest.config import ReadConfig
from chaml_core.ingest.control_names import CONTROLS, find_controls
from chaml_core.ingest.decoding import Cells, decode_positions, decode_times
from chaml_core.ingest.known_places import KnownPlaces
from chaml_core.ingest.local_times import apply_zones, opposed_offsets
from chaml_core.ingest.rejects import RowError, describe
from chaml_core.ingest.roles import REQUESTS, RoleFinder
from chaml_core.ingest.signals import field_of, signal_lists
from chaml_core.ingest.sources import Source
from chaml_core.ingest.staging import Staging
from chaml_core.ingest.swaps import check_for_swaps
from chaml_core.ingest.table_cells import TableCells, read_cells
from chaml_core.ingest.times import check_timezone
from chaml_core.runtime.errors import ChamlError

POSITION_PROBLEMS = {
    "no_coordinates": "only one of user_lat and user_lon",
    "unreadable_coordinates": "a user_lat or user_lon that is not a number",
    "impossible_coordinates": "an impossible user_lat or user_lon",
    "zero_coordinates": "the position (0, 0)",
}


class Request(NamedTuple):
    """`city` is None where none is given, and `utc_offset` unless a zone column gives one other than UTC."""

    request_id: str
    city: str | None
    user_id: str
    time_us: int
    utc_offset: int | None
    user_lat: float | None
    user_lon: float | None


@dataclass(frozen=True)
class RequestTable:
    requests: list[Request]
    controls: dict[str, list[Any]]  # the cells of each control that has a column, as they are
    context: pa.Array | None  # each request's context features, if the model reads any
    notes: list[str]

    @classmethod
    def of(cls, requests: list[Request], cells: Cells, signals: SignalConfig) -> "RequestTable":
        names = signals.context_features
        notes = [
            f"The requests have no {name!r}, which the model reads. They are ranked without it."
            for name in names
            if requests and field_of(name) not in cells
        ]
        context = signal_lists(cells, names, len(requests)) if names else None
        return cls(requests, {name: cells[name] for name in CONTROLS if name in cells}, context, notes)


def read_requests(
    source: Source, config: ReadConfig, known: KnownPlaces, signals: SignalConfig = NO_SIGNALS
) -> RequestTable:
    """Requests are few beside the work of answering them, so they are decoded in memory whatever their medium."""
    check_timezone(config.timezone)
    with Staging(config, signals) as staging:
        finder, parts = RoleFinder(REQUESTS, config.columns), []
        for table in staging.open([source], finder):
            positions = staging.register(table, finder)
            try:
                controls = find_controls(table.columns, taken=positions.values())
            except ChamlError as error:
                raise ChamlError(f"{table.name} {error}") from None
            if isinstance(source, str | Path):
                parts.append(read_cells(staging, table, positions | controls))
            else:  # the table of a DataFrame turns lists into text
                parts.append(read_cells(staging, table, positions))
                parts[0].cells.update(_frame_cells(source, table.columns, controls))
        if not any(file.report.columns for file in staging.files):
            raise ChamlError(f"{staging.files[0].report.name} is empty. It needs request_id, user_id and timestamp.")
        cells = _joined(parts)
        requests = check_requests(staging, parts, known)
    found = RequestTable.of(requests, cells, signals)
    return replace(found, notes=[*found.notes, *staging.warnings])


def _frame_cells(frame: Any, columns: list[str], positions: dict[str, int]) -> Cells:
    """`columns` are the frame's named index levels followed by its own columns."""
    cells, levels = {}, len(columns) - frame.shape[1]
    for name, position in positions.items():
        values = frame.iloc[:, position - levels] if position >= levels else frame.index.to_frame()[columns[position]]
        cells[name] = [None if missing else value for value, missing in zip(values, values.isna(), strict=True)]
    return cells


def _joined(parts: Sequence[TableCells]) -> Cells:
    if len(parts) == 1:
        return parts[0].cells
    names = {name for part in parts for name in part.cells}
    return {
        name: [cell for part in parts for cell in part.cells.get(name) or [None] * len(part.line)] for name in names
    }


def check_requests(staging: Staging, parts: Sequence[TableCells], known: KnownPlaces) -> list[Request]:
    """Decode the cells of each file in `staging`. The first faulty request raises `RowError`."""
    cells = _joined(parts)
    file = np.arange(len(parts)).repeat([len(part.line) for part in parts])
    line = np.concatenate([part.line for part in parts])
    empty = [None] * len(line)
    positions = [decode_positions(part.cells, len(part.line)) for part in parts]
    for staged, part, points in zip(staging.files, parts, positions, strict=True):
        check_for_swaps(staging, staged, "user_", points, part.line)
    lats = [None if math.isnan(lat) else lat for points in positions for lat in points.lat.tolist()]
    lons = [None if math.isnan(lon) else lon for points in positions for lon in points.lon.tolist()]
    ids, users = texts_of(cells.get("request_id", empty)), texts_of(cells.get("user_id", empty))
    cities = names_of(cells.get("city", empty))

    def locate(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A local time is that of the request's city, or of the model's only city, or else of its position."""
        only = known.city.names[0] if len(known.city.names) == 1 else ""
        points = [known.centres.get(cities[row] or only, (lats[row], lons[row])) for row in rows.tolist()]
        lat, lon = np.array(points, np.float64).T
        return lat, lon

    times = decode_times(staging, cells, file, line, [zone for part in parts for zone in part.zones])
    apply_zones(times, locate)
    faults = [(number, at, None, "ragged_row", text) for number, part in enumerate(parts) for at, text in part.ragged]
    if fault := _first_fault(ids, users, positions, times):
        row, reason, value = fault
        faults.append((int(file[row]), int(line[row]), ids[row], reason, value))  # type: ignore[arg-type]
    if faults:
        raise _refusal(staging, *min(faults, key=lambda fault: fault[:2]))
    offsets = empty
    if "timezone" in cells:
        stated = Labels.of(cells["timezone"], texts_of)
        offsets = _stated_offsets(stated, times.clock_us)
        for opposed in opposed_offsets(stated, times.clock_us, locate):
            if staging.config.timezone == "local":
                offsets = empty
            else:
                staging.warnings.append(opposed.warning(staging.files[file[opposed.row]].at(line[opposed.row])))
    return list(map(Request._make, zip(ids, cities, users, times.clock_us.tolist(), offsets, lats, lons, strict=True)))


def _first_fault(
    ids: list[str | None], users: list[str | None], positions: list[Points], times: Times
) -> tuple[int, str, str | None] | None:
    position_problems = [problem for points in positions for problem in points.problem.tolist()]
    seen = set()
    for row, time_problem in enumerate(times.problem.tolist()):
        if ids[row] is None:
            return row, "no_request_id", None
        if users[row] is None:
            return row, "no_user_id", None
        if ids[row] in seen:
            return row, "duplicate", None
        if position_problems[row]:
            return row, Reason(position_problems[row]).name, None
        if time_problem:
            return row, Reason(time_problem).name, times.texts.get(row)
        seen.add(ids[row])
    return None


def _refusal(
    staging: Staging, file: int, line: int, request_id: str | None, reason: str, value: str | None
) -> RowError:
    subject = f"{staging.files[file].at(line)}: " + (f"request {request_id!r}" if request_id else "the request")
    if reason == "duplicate":
        message = f"{subject} appears twice. Each request needs an id of its own."
    elif reason in POSITION_PROBLEMS:
        message = f"{subject} has {POSITION_PROBLEMS[reason]}. Give both in degrees, or leave both empty."
    else:
        message = f"{subject} has {describe(reason, value)}".replace("--column ", "--column requests.")
    return RowError(message, line, reason, value)


def _stated_offsets(zones: Labels, time_us: np.ndarray) -> list[Any]:
    """A zone column that says UTC describes the times and not the city, so it gives no offset."""
    offsets = np.zeros(len(time_us), np.int64)
    for text, rows in zones.groups():
        offsets[rows] = zone_offsets(find_zone(text) or 0, time_us[rows])
    return [offset or None for offset in offsets.tolist()]
