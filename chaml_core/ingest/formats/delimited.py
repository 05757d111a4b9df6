"""Opens CSV and its relatives: finds the delimiter and the header, which may lie under a title or be absent.

DuckDB's and Arrow's readers lose every row after a quote left open, and give no line number for a row that they keep.
"""

import csv
import re
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice

from chaml_core.ingest.formats.table import InputTable, Record, check_width, text_batches
from chaml_core.ingest.formats.text import File, numbered_lines
from chaml_core.ingest.limits import MAX_COLUMNS, MAX_LINES_ABOVE_HEADER, MAX_LINES_IN_A_ROW
from chaml_core.ingest.roles import RoleFinder
from chaml_core.runtime.errors import ChamlError

_DELIMITERS = {",": "commas", "\t": "tabs", ";": "semicolons", "|": "bars"}

_ID, _TEXT, _TIME, _MINUTES = r"\S+", r".*", r".*\d:\d\d.*", r"-?\d{1,3}"
_DEGREES, _FOURSQUARE_ID = r"-?\d+([.,]\d+)?([eE][+-]?\d+)?", r"[0-9a-f]{24}"
_POINT = {"lat": _DEGREES, "lon": _DEGREES}
# Public data sets that have no header: the name and the shape of each column.
_LAYOUTS = {
    "SNAP Gowalla or Brightkite": {"user_id": _ID, "utc_time": _TIME, **_POINT, "poi_id": _ID},
    "Foursquare TSMC2014": {"user_id": _ID, "poi_id": _ID, "category_id": _ID, "category": _TEXT}
    | {**_POINT, "utc_offset": _MINUTES, "utc_time": _TIME},
    "Foursquare global check-ins": {
        "user_id": _ID,
        "poi_id": _FOURSQUARE_ID,
        "utc_time": _TIME,
        "utc_offset": _MINUTES,
    },
    "Foursquare global places": {"poi_id": _FOURSQUARE_ID, **_POINT, "category": _TEXT, "country": "[A-Z]{2}"},
}
_VALUE = re.compile(r"\d:\d\d|\d[./-]\d\d?[./-]\d|^\W*\d+([.,]\d+)?\W*$")  # a time, a date or a number

NumberedRows = list[tuple[int, list[str]]]


@dataclass(frozen=True)
class _Dialect:
    delimiter: str
    columns: list[str]
    header_line: int = 0
    layout: str | None = None


def _with_stray_quotes(line: str, delimiter: str) -> list[str]:
    """Read one line whose quotes break the standard: Spark's backslashes, or an inch mark."""
    escape = "\\" if '\\"' in line else None
    try:
        return next(csv.reader([line.rstrip("\n")], delimiter=delimiter, skipinitialspace=True, escapechar=escape))
    except csv.Error:
        return [line]


def _split_rows(lines: Iterable[tuple[int, str]], delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Yield each row's first line number and its cells. A quote left open spoils its own line and no other."""
    source = iter(lines)
    ahead: deque[tuple[int, str]] = deque()

    def continued(first: str) -> Iterator[str]:
        yield first
        yield from [line for _, line in ahead]
        for numbered in islice(source, MAX_LINES_IN_A_ROW - len(ahead)):
            ahead.append(numbered)
            yield numbered[1]

    while numbered := ahead.popleft() if ahead else next(source, None):
        number, line = numbered
        if '"' not in line:
            yield number, line.rstrip("\n").split(delimiter)
            continue
        reader = csv.reader(continued(line), delimiter=delimiter, skipinitialspace=True, strict=True)
        try:
            cells = next(reader)
        except csv.Error:
            cells = []
        # If each line is a whole row already, two stray quotes have paired up.
        spanned = [line, *(text for _, text in islice(ahead, reader.line_num - 1))]
        if not cells or (len(spanned) > 1 and all(text.count(delimiter) == len(cells) - 1 for text in spanned)):
            yield number, _with_stray_quotes(line, delimiter)
            continue
        for _ in spanned[1:]:
            ahead.popleft()
        yield number, cells


def _is_blank(cells: list[str]) -> bool:
    return not "".join(cells).strip(" \t\n\xa0\x00\x1a")


def _with_header(delimiter: str, line: int, cells: list[str]) -> _Dialect:
    names = [cell.strip() for cell in cells]
    while names and not names[-1]:
        names.pop()
    return _Dialect(delimiter, names, line)


def _named_header(splits: dict[str, NumberedRows], finder: RoleFinder) -> _Dialect | None:
    """The earliest row that names the most roles, if it names two."""
    rows = [(delimiter, line, cells) for delimiter, split in splits.items() for line, cells in split]
    best = max(rows, key=lambda row: (len(finder.named_roles(row[2][: MAX_COLUMNS + 1])), -row[1]))
    return _with_header(*best) if len(finder.named_roles(best[2][: MAX_COLUMNS + 1])) >= 2 else None


def _usual_width(rows: NumberedRows) -> tuple[int, int]:
    """How many rows share the commonest width above one, and that width."""
    widths = Counter(len(cells) for _, cells in rows if len(cells) > 1)
    return max(((count, width) for width, count in widths.items()), default=(0, 1))


def _layout_of(rows: NumberedRows) -> str | None:
    """The public layout whose shapes fit most of these rows, which are of one width."""
    for name, shapes in _LAYOUTS.items():
        fitting = sum(all(map(re.fullmatch, shapes.values(), map(str.strip, cells))) for _, cells in rows)
        if len(shapes) == len(rows[0][1]) and 2 * fitting > len(rows):
            return name
    return None


def _find_dialect(path: File, head: list[tuple[int, str]], finder: RoleFinder) -> _Dialect:
    # DuckDB's sniffer takes a padded title for the header, and finds one column once a row is ragged.
    splits = {
        delimiter: [row for row in _split_rows(head, delimiter) if not _is_blank(row[1])] for delimiter in _DELIMITERS
    }
    if not all(splits.values()):
        return _Dialect(",", [])
    if dialect := _named_header(splits, finder):
        return dialect
    delimiter = max(splits, key=lambda delimiter: _usual_width(splits[delimiter]))
    width = _usual_width(splits[delimiter])[1]
    check_width(path, width)
    rows = [row for row in splits[delimiter] if len(row[1]) == width]
    if width == 1:
        line = splits[delimiter][0][0]
        raise ChamlError(f"{path}, line {line} is one column. Separate columns by commas, tabs, semicolons or bars.")
    first = rows[0][1]
    has_digits = any(character.isdigit() for character in "".join(first))
    if has_digits and (layout := _layout_of(rows)):
        return _Dialect(delimiter, list(_LAYOUTS[layout]), layout=layout)
    # A row of data must not pass for the header: messages quote the header, and the row holds a user's id.
    if (has_digits and finder.has_positions()) or (any(map(_VALUE.search, first)) and not finder.named_roles(first)):
        return _Dialect(delimiter, [f"column {position + 1}" for position in range(width)])
    return _with_header(delimiter, *rows[0])


def _records(path: File, encoding: str, dialect: _Dialect) -> Iterator[Record]:
    width = len(dialect.columns)
    for line, cells in _split_rows(numbered_lines(path, encoding), dialect.delimiter):
        if line <= dialect.header_line or _is_blank(cells):
            continue
        # Files that were joined end to end repeat their header.
        if cells[0].strip() == dialect.columns[0] and [cell.strip() for cell in cells[:width]] == dialect.columns:
            continue
        if len(cells) == width or (len(cells) > width and _is_blank(cells[width:])):
            yield line, cells
        else:
            yield line, dialect.delimiter.join(cells)


def open_delimited(path: File, encoding: str, finder: RoleFinder) -> InputTable:
    head = list(islice(numbered_lines(path, encoding), MAX_LINES_ABOVE_HEADER + 1))
    dialect = _find_dialect(path, head, finder)
    header = f"header on line {dialect.header_line}" if dialect.header_line else "no header"
    return InputTable(
        name=str(path),
        format=f"text with {_DELIMITERS[dialect.delimiter]}, {header}",
        columns=dialect.columns,
        batches=lambda positions: text_batches(_records(path, encoding, dialect), positions),
        row_word="line",
        encoding=encoding,
        layout=dialect.layout,
    )
