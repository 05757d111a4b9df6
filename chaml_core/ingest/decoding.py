"""Decodes cells that are in memory by the rules of sql/ingest/stage.sql, without starting DuckDB.

A cell is text, a number or None. Only times in unusual forms go to the time parser in DuckDB.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np
import pyarrow as pa

from chaml_core.data.labels import Labels, where
from chaml_core.data.zones import SECOND_US
from chaml_core.ingest.cells import is_blank, number_of, text_of
from chaml_core.ingest.columns import Points, Reason, Times
from chaml_core.ingest.rejects import RowError
from chaml_core.ingest.staging import Staging, plain_column
from chaml_core.ingest.table import Batch
from chaml_core.ingest.times import settle_times
from chaml_core.runtime.errors import ChamlError

Cells = dict[str, list[Any]]  # by role; a role that no column fills is left out

# Times are grouped by their shape, in which every digit is 0, so that a pattern is matched once for a whole column.
_TO_SHAPE = bytes.maketrans(b"123456789", b"0" * 9)
_ISO_SHAPE = re.compile(rb"0000-00-00(?:[T ]00:00(?::00(?:\.0{1,9})?)?(Z|[+-]00(?::?00)?)?)?")
_EPOCH_SHAPE = re.compile(rb"0{9,19}(\.0+)?")
_COMPACT_DATE = re.compile(r"(19|20)\d\d(0[1-9]|1[0-2])\d{6}(\d\d)?")
_EITHER_WAY = re.compile(r"(?<![\d./-])\d\d?[./-] ?\d\d?[./-] ?\d\d")
_EARLIEST_US, _LATEST_US = 31_536_000 * SECOND_US, 4_102_444_800 * SECOND_US - 1  # 1971 to 2099


def arrow_cells(role: str, values: pa.Array) -> list[Any]:
    values = plain_column(role, values)
    kind = values.type
    if pa.types.is_timestamp(kind):
        moments = values.to_numpy(zero_copy_only=False)
        return np.datetime_as_string(moments, timezone="UTC" if kind.tz else "naive").tolist()
    if pa.types.is_boolean(kind):
        return values.cast(pa.string()).to_pylist()
    if pa.types.is_integer(kind) or pa.types.is_floating(kind) or kind in (pa.string(), pa.large_string()):
        return values.to_pylist()
    return [None if cell is None else str(cell) for cell in values.to_pylist()]


def _degrees(cells: list[Any]) -> np.ndarray:
    try:
        return np.array(cells, np.float64)
    except ValueError:
        return np.array([number_of(cell) for cell in cells], np.float64)


def _point_problem(lat: Any, lon: Any) -> Reason:
    if is_blank(lat) or is_blank(lon):
        return Reason.no_coordinates
    north, east = number_of(lat), number_of(lon)
    if north is None or east is None:
        return Reason.unreadable_coordinates
    return Reason.zero_coordinates if north == east == 0 else Reason.impossible_coordinates


def _no_points(rows: int, problem: int) -> Points:
    lat, lon = np.full((2, rows), np.nan)
    return Points(lat, lon, np.full(rows, problem, np.int8), {})


def decode_points(cells: Cells, rows: int) -> Points:
    if "lat" not in cells:
        return _no_points(rows, Reason.no_coordinates.value)
    return _points(cells["lat"], cells["lon"])


def decode_positions(cells: Cells, rows: int) -> Points:
    """The users' positions, which may be left out. One that is unusable becomes NaN."""
    if "user_lat" not in cells:
        return _no_points(rows, 0)
    lats, lons = cells["user_lat"], cells["user_lon"]
    points = _points(lats, lons)
    unusable = where(points.problem)
    points.lat[unusable] = points.lon[unusable] = np.nan
    points.problem[[row for row in unusable.tolist() if is_blank(lats[row]) and is_blank(lons[row])]] = 0
    return points


def _points(lats: list[Any], lons: list[Any]) -> Points:
    lat, lon = _degrees(lats), _degrees(lons)
    usable = (abs(lat) <= 90) & (abs(lon) <= 180) & np.logical_or(lat, lon)
    problem, texts = np.where(usable, np.int8(0), np.int8(Reason.no_coordinates.value)), {}
    for row in where(problem).tolist():
        if lats[row] is not None and (reason := _point_problem(lats[row], lons[row])) != Reason.no_coordinates:
            problem[row], texts[row] = reason, f"{lats[row]} {lons[row]}"
    return Points(lat, lon, problem, texts)


@lru_cache(maxsize=256)
def _suffix_us(suffix: str) -> int:
    """The offset of 'Z', '+02', '+0200' or '+02:00'."""
    digits = suffix[1:].replace(":", "").ljust(4, "0")
    hours, minutes = int(digits[:2]), int(digits[2:])
    if hours > 19 or minutes > 59:
        raise ValueError(suffix)
    return (-1 if suffix[0] == "-" else 1) * (hours * 3600 + minutes * 60) * SECOND_US


def _iso_times(suffix_length: int, texts: list[str]) -> np.ndarray:
    if not suffix_length:
        return np.array(texts, "datetime64[us]").view(np.int64)
    clock_us = np.array([text[:-suffix_length] for text in texts], "datetime64[us]").view(np.int64)
    suffixes = [text[-suffix_length:] for text in texts]
    if suffixes.count(suffixes[0]) == len(suffixes):
        return clock_us - _suffix_us(suffixes[0])
    return clock_us - np.array(list(map(_suffix_us, suffixes)))


def _epoch_times(texts: list[str]) -> np.ndarray:
    if min(texts)[0] == "0" or (len(texts[0]) in (12, 14) and any(map(_COMPACT_DATE.fullmatch, texts))):
        raise ValueError("not a count from the epoch")
    ticks = np.array(list(map(float, texts)))
    # Seconds, milliseconds, microseconds or nanoseconds: only one of them gives a date in our age.
    finer = np.where(ticks < 1e17, ticks, ticks / 1e3)
    return np.rint(np.where(ticks < 1e11, ticks * 1e6, np.where(ticks < 1e14, ticks * 1e3, finer))).astype(np.int64)


def _quick_parser(shape: bytes) -> tuple[Callable[[list[str]], np.ndarray], bool]:
    """Return the parser for times of this shape, and whether they lack a zone."""
    if iso := _ISO_SHAPE.fullmatch(shape):
        return partial(_iso_times, len(iso[1] or b"")), not iso[1]
    if _EPOCH_SHAPE.fullmatch(shape):
        return _epoch_times, False
    raise ValueError("not a quick form")


def _by_shape(texts: list[str]) -> dict[bytes, Any]:
    """The rows of each shape."""
    # No quick form holds a line break, so one within a cell may as well be a question mark.
    joined = "\n".join(texts)
    if joined.count("\n") >= len(texts):
        joined = "\n".join(text.replace("\n", "?") for text in texts)
    shapes = joined.encode().translate(_TO_SHAPE).split(b"\n") if texts else []
    if len(set(shapes)) == 1:
        return {shapes[0]: slice(None)}
    rows = defaultdict(list)
    for row, shape in enumerate(shapes):
        rows[shape].append(row)
    return rows


def decode_times(staging: Staging, cells: Cells, file: np.ndarray, line: np.ndarray, zones: Sequence[Any]) -> Times:
    """`zones` holds, for each row, the zone of its time if that states none. An empty one is UTC."""
    rows = len(line)
    texts = [cell if type(cell) is str else "" if cell is None else str(cell) for cell in cells.get("timestamp", [])]
    clock_us, zoneless = np.zeros(rows, np.int64), np.zeros(rows, bool)
    for shape, members in _by_shape(texts).items() if staging.config.time_format is None else ():
        try:
            parse, zoneless[members] = _quick_parser(shape)
            clock_us[members] = parse(texts if isinstance(members, slice) else [texts[row] for row in members])
        except ValueError:
            continue  # these rows stay at 0, which is out of range
    problem, faulty = np.zeros(rows, np.int8), {}
    unread = where((clock_us < _EARLIEST_US) | (clock_us > _LATEST_US)).tolist()
    problem[[row for row in unread if is_blank(texts[row])]] = Reason.no_time.value
    if unusual := [row for row in unread if not problem[row]]:
        dates = cells.get("date") or [None] * rows
        for row, parsed in _parse_unusual(staging, unusual, texts, dates, file, line):
            clock_us[row], zoneless[row], reason, text = parsed
            if reason:
                problem[row], faulty[row] = Reason[reason], text
    if not np.count_nonzero(zoneless):
        return Times(clock_us, Labels.repeated(None, rows), problem, faulty)
    needs_zone = (zoneless & (problem == 0)).tolist()
    names = [(zone or "UTC") if needed else None for zone, needed in zip(zones, needs_zone, strict=True)]
    return Times(clock_us, Labels.of(names), problem, faulty)


def _parse_unusual(
    staging: Staging, rows: list[int], texts: list[str], dates: list[Any], file: np.ndarray, line: np.ndarray
) -> list[tuple[int, Any]]:
    """Return each of `rows` with its (clock_us, zoneless, reason, text)."""
    for number in np.unique(file[rows]).tolist():
        members = [row for row in rows if file[row] == number]
        columns = [[texts[row] for row in members], [text_of(dates[row]) for row in members]]
        batch = Batch(pa.array(line[members]), [pa.array(column, pa.string()) for column in columns])
        staging.insert(number, [batch], ["timestamp", "date"])
    try:
        settle_times(staging)
    except ChamlError as error:
        undecided = (row for row in rows if _EITHER_WAY.search(f"{dates[row] or ''} {texts[row]}"))
        raise RowError(str(error), int(line[next(undecided, rows[0])]), "ambiguous_date") from None
    return list(zip(rows, staging.run("decoded_times"), strict=True))
