"""Reads parsed JSON: requests that each hold their own history. Each mistake is one sentence, with no flag in it."""

import re
from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import accumulate, chain
from operator import itemgetter
from typing import Any

import numpy as np

from chaml_core.data.signal_config import NO_SIGNALS, SignalConfig
from chaml_core.ingest.cells import names_of, text_of, texts_of
from chaml_core.ingest.column_names import ranks
from chaml_core.ingest.config import ReadConfig
from chaml_core.ingest.control_names import CONTROLS, find_controls
from chaml_core.ingest.decoding import Cells
from chaml_core.ingest.findings import all_notes
from chaml_core.ingest.history import History, clean_history
from chaml_core.ingest.history_rows import decode_rows
from chaml_core.ingest.json_values import first_wrong_value, wrong_value
from chaml_core.ingest.known_places import KnownPlaces
from chaml_core.ingest.limits import MAX_COLUMNS
from chaml_core.ingest.rejects import RowError
from chaml_core.ingest.report import FileReport
from chaml_core.ingest.requests import POSITION_PROBLEMS, Request, RequestTable, check_requests
from chaml_core.ingest.roles import EVENTS, REQUESTS, Kind, RoleFinder
from chaml_core.ingest.signals import field_of, find_signals
from chaml_core.ingest.staging import StagedFile, Staging, clock_of
from chaml_core.ingest.table_cells import TableCells
from chaml_core.runtime.errors import ChamlError
from chaml_core.runtime.text import fold

_CONFIG = ReadConfig()
_FLAG_ADVICE = re.compile(r" \(--[a-z][^()]*\)|(?<=\.) (?:[A-Z][^.']*)?--[a-z].*$")
_ISO = "write it as in ISO 8601, such as 2026-05-01T12:00:00+02:00"
# What a request or a visit has, where the wording for files would not name the field.
_PROBLEMS = {
    "no_request_id": "no request_id",
    "duplicate": "the request_id of an earlier request",
    "no_poi_id": "no poi_id",
    "no_time": "no timestamp",
    "unreadable_time": f"an unreadable timestamp; {_ISO}",
    "ambiguous_date": f"a timestamp whose day and month could change places; {_ISO}",
    "impossible_time": "a timestamp outside 1971 to 2099",
    "unreadable_zone": "a timestamp whose timezone is not known",
    "unreadable_coordinates": "a lat or lon that is not a number",
    "impossible_coordinates": "an impossible lat or lon",
    "zero_coordinates": "0 for both lat and lon",
    "ambiguous_place": "a poi_id that several cities use, and no city",
    "swapped_lat": "a lat and lon that look swapped",
    "swapped_user_lat": "a user_lat and user_lon that look swapped",
}
Subject = Callable[[int], str]  # names an object by its position, at the start of a sentence


@dataclass(frozen=True)
class _Layout:
    """The key of each field among one set of keys, and the zone of a time that states none."""

    keys: dict[str, str]
    clock: str | None


class _KeyFinder(RoleFinder):
    """A key that is left out is an empty cell, so no role is required. Each request is its own user."""

    def __init__(self, kind: Kind) -> None:
        super().__init__(Kind(kind.name, (), tuple(role for role in kind.roles if role != "user_id")), {})

    def _tie(self, file: str, columns: Sequence[str], role: str, positions: list[int]) -> ChamlError:
        return ChamlError(f"has both {columns[positions[0]]!r} and {columns[positions[1]]!r} for {role}; keep one.")

    def _require(self, file: str, columns: Sequence[str], found: dict[str, int]) -> None:
        pass


def _find_layout(is_request: bool, keys: tuple[str, ...], signals: tuple[str, ...]) -> _Layout:
    positions, _ = _KeyFinder(REQUESTS if is_request else EVENTS).assign("", keys)
    positions |= find_signals(signals, keys)
    if is_request:
        positions |= find_controls(keys, taken=positions.values())
        if histories := [at for at, key in enumerate(keys) if fold(key) == "history"]:
            positions["history"] = keys.index("history") if "history" in keys else histories[0]
    found = {field: keys[position] for field, position in positions.items()}
    return _Layout(found, clock_of(found))


_cached_layout = lru_cache(maxsize=1024)(_find_layout)


def _layout(is_request: bool, keys: tuple[Any, ...], signals: Sequence[str]) -> _Layout:
    if len(keys) > MAX_COLUMNS:
        raise ChamlError(f"has more than {MAX_COLUMNS:,} fields.")
    # No field has a long name, and the cache should not hold on to whatever a client sends.
    names = tuple([key for key in keys if isinstance(key, str) and len(key) <= 80])
    return (_cached_layout if len(names) <= 64 else _find_layout)(is_request, names, tuple(signals))


def _cells(
    objects: list[Any], is_request: bool, subject: Subject, signals: Sequence[str]
) -> tuple[Cells, list[str | None]]:
    """Return the objects' values by field, and for each object the zone of a time that states none."""
    if not set(map(type, objects)) <= {dict}:
        for at, found in enumerate(objects):
            if not isinstance(found, dict):
                raise ChamlError(f"{subject(at)} must be an object.")
    keys = list(map(tuple, objects))
    layouts = {}
    for shape in keys[:1] if keys and keys.count(keys[0]) == len(keys) else dict.fromkeys(keys):
        try:
            layouts[shape] = _layout(is_request, shape, signals)
        except ChamlError as error:
            raise ChamlError(f"{subject(keys.index(shape))} {error}") from None

    if len(layouts) == 1:
        (layout,) = layouts.values()
        cells = {field: list(map(itemgetter(key), objects)) for field, key in layout.keys.items()}
        clocks = [layout.clock] * len(objects)
    else:
        cells, clocks = _mixed_cells(objects, keys, layouts), [layouts[shape].clock for shape in keys]
    for field in cells.keys() & set(map(field_of, signals)):
        cells[field] = [str(value) if isinstance(value, bool) else value for value in cells[field]]
    _check_values(cells, subject)
    for pair in (("lat", "lon"), ("user_lat", "user_lon")):
        if pair[0] in cells or pair[1] in cells:
            cells |= {field: [None] * len(objects) for field in pair if field not in cells}
    if "timestamp" not in cells:
        cells["timestamp"] = [None] * len(objects)
    if "timezone" in cells:
        clocks = [clock or zone for clock, zone in zip(clocks, texts_of(cells["timezone"]), strict=True)]
    return cells, clocks


def _mixed_cells(objects: list[Any], keys: list[tuple[Any, ...]], layouts: dict[Any, _Layout]) -> Cells:
    """For objects that differ in their keys. Most often they only leave some out."""
    cells = {}
    for field in dict.fromkeys(field for layout in layouts.values() for field in layout.keys):
        key_in = {shape: layout.keys.get(field) for shape, layout in layouts.items()}
        key = next(filter(None, key_in.values()))
        if all(own == key if own else key not in shape for shape, own in key_in.items()):
            cells[field] = [found.get(key) for found in objects]
        else:
            cells[field] = [found.get(key_in[shape]) for found, shape in zip(objects, keys, strict=True)]
    return cells


def _check_values(cells: Cells, subject: Subject) -> None:
    for field, values in cells.items():
        if field == "history" or field in CONTROLS:
            continue
        wrong = first_wrong_value(field, values)
        if wrong and field == "category":  # a list of categories is one text, as in JSON Lines
            cells[field] = values = [_joined(value) for value in values]
            wrong = first_wrong_value(field, values)
        if wrong:
            raise ChamlError(f"{subject(wrong[0])} has a {field} that {wrong[1]}.")


def _joined(value: Any) -> Any:
    return ", ".join(value) if isinstance(value, list) and all(isinstance(part, str) for part in value) else value


def _staging(
    kind: Kind, name: str, cells: Cells, clocks: list[str | None], signals: SignalConfig = NO_SIGNALS
) -> Staging:
    columns = {field: field for field in cells}
    report = FileReport(
        name=name, kind=kind.name, format="JSON", encoding=None, layout=None, columns=columns, rows=len(clocks)
    )
    clock = None if "timezone" in cells else "local" if "local" in clocks else "UTC"
    staging = Staging(_CONFIG, signals)
    staging.files.append(StagedFile(kind, report, "item", clock, frozenset()))
    return staging


def name_request(request_id: Any, position: int) -> str:
    text = None if wrong_value("request_id", request_id) else text_of(request_id)
    return f"Request {text[:80]!r}" if text else f"Request number {position + 1}"


def _request_subject(records: list[Any], position: int) -> str:
    record = records[position]
    if not isinstance(record, dict) or len(record) > MAX_COLUMNS:
        return name_request(None, position)
    keys = [key for key in record if isinstance(key, str) and len(key) <= 80 and "request_id" in ranks(key)]
    return name_request(record[min(keys, key=lambda key: ranks(key)["request_id"])] if keys else None, position)


def read_request_records(
    records: Any, known: KnownPlaces, signals: SignalConfig = NO_SIGNALS
) -> tuple[RequestTable, list[list[Any]]]:
    """Return the requests, whose users are their positions, and the history of each."""
    if not isinstance(records, list):
        raise ChamlError("The requests must be a list of objects.")
    subject = partial(_request_subject, records)
    cells, clocks = _cells(records, True, subject, signals.context_features)
    histories = cells.pop("history", [None] * len(records))
    for at, history in enumerate(histories):
        if history is None and not any(isinstance(key, str) and fold(key) == "history" for key in records[at]):
            raise ChamlError(f"{subject(at)} has no history; give a list of visits, or [] for none.")
        if not isinstance(history, list | None):
            raise ChamlError(f"{subject(at)} has a history that is not a list of visits.")
    cells["user_id"] = list(map(str, range(len(records))))
    with _staging(REQUESTS, "The requests", cells, clocks) as staging:
        try:
            requests = check_requests(staging, [TableCells(cells, np.arange(len(records)), clocks, [])], known)
        except RowError as error:
            problem = POSITION_PROBLEMS.get(error.reason) or _PROBLEMS[error.reason]
            cause, separator, remedy = problem.partition(";")
            value = f" ({error.value[:40]!r})" if error.value else ""  # the request's own time, never a visit's
            raise ChamlError(f"{subject(error.line)} has {cause}{value}{separator}{remedy}.") from None
    return RequestTable.of(requests, cells, signals), [history or [] for history in histories]


def read_history_records(
    requests: Sequence[Request], histories: list[list[Any]], known: KnownPlaces, signals: SignalConfig = NO_SIGNALS
) -> tuple[History, list[str]]:
    """Return the visits of all the requests, and the notes on them. A visit with no city is in its request's."""

    def subject(visit: int) -> str:
        starts = [0, *accumulate(map(len, histories))]
        at = bisect_right(starts, visit) - 1
        return f"{name_request(requests[at].request_id, at)}: history[{visit - starts[at]}]"

    visits = list(chain.from_iterable(histories))
    cells, clocks = _cells(visits, False, subject, signals.of_events)
    users, cities = [], []
    for request, history in zip(requests, histories, strict=True):
        users += [request.user_id] * len(history)
        cities += [request.city] * len(history)
    if "city" in cells:
        cities = [own or city for own, city in zip(names_of(cells["city"]), cities, strict=True)]
    cells |= {"user_id": users, "city": cities}
    with _staging(EVENTS, "The history", cells, clocks, signals) as staging:
        try:
            cleaned = clean_history(staging, decode_rows(staging, cells, np.arange(len(visits)), clocks, known), known)
        except RowError as error:
            raise ChamlError(f"{subject(error.line)} has {_PROBLEMS[error.reason]}.") from None
    return cleaned, [_FLAG_ADVICE.sub("", note) for note in all_notes(staging, cleaned.losses)]
