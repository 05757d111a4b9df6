"""Opens CSV and its relatives: finds the delimiter and the header, which may lie under a title or be absent."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from chaml_core.ingest.cells import split_rows
from chaml_core.ingest.layouts import headerless_layout
from chaml_core.ingest.limits import MAX_COLUMNS, MAX_LINES_ABOVE_HEADER
from chaml_core.ingest.roles import RoleFinder
from chaml_core.ingest.table import Record, Table, check_width, text_batches
from chaml_core.ingest.text import numbered_lines
from chaml_core.runtime.errors import ChamlError

_DELIMITERS = {",": "commas", "\t": "tabs", ";": "semicolons", "|": "bars"}

Rows = list[tuple[int, list[str]]]


@dataclass(frozen=True)
class _Dialect:
    delimiter: str
    columns: list[str]
    header_line: int = 0
    layout: str | None = None


def _is_blank(cells: list[str]) -> bool:
    return not "".join(cells).strip(" \t\n\xa0\x00\x1a")


def _with_header(delimiter: str, line: int, cells: list[str]) -> _Dialect:
    names = [cell.strip() for cell in cells]
    while names and not names[-1]:
        names.pop()
    return _Dialect(delimiter, names, line)


def _named_header(splits: dict[str, Rows], finder: RoleFinder) -> _Dialect | None:
    """The earliest row that names the most roles, if it names two."""
    rows = [(delimiter, line, cells) for delimiter, split in splits.items() for line, cells in split]
    best = max(rows, key=lambda row: (len(finder.named_roles(row[2][: MAX_COLUMNS + 1])), -row[1]))
    return _with_header(*best) if len(finder.named_roles(best[2][: MAX_COLUMNS + 1])) >= 2 else None


def _usual_width(rows: Rows) -> tuple[int, int]:
    """How many rows share the commonest width above one, and that width."""
    widths = Counter(len(cells) for _, cells in rows if len(cells) > 1)
    return max(((count, width) for width, count in widths.items()), default=(0, 1))


def _find_dialect(path: Path, head: list[tuple[int, str]], finder: RoleFinder) -> _Dialect:
    splits = {
        delimiter: [row for row in split_rows(head, delimiter) if not _is_blank(row[1])] for delimiter in _DELIMITERS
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
        line, (text,) = splits[delimiter][0]
        raise ChamlError(
            f"{path}, line {line}: {text[:120]!r} is one column. Separate columns by commas, tabs, semicolons or bars."
        )
    layout = headerless_layout([cells for _, cells in rows])
    if layout and any(character.isdigit() for character in "".join(rows[0][1])):
        return _Dialect(delimiter, list(layout.columns), layout=layout.name)
    if finder.has_positions() and any(character.isdigit() for character in "".join(rows[0][1])):
        return _Dialect(delimiter, [f"column {position + 1}" for position in range(width)])
    return _with_header(delimiter, *rows[0])


def _records(path: Path, encoding: str, dialect: _Dialect) -> Iterator[Record]:
    width = len(dialect.columns)
    for line, cells in split_rows(numbered_lines(path, encoding), dialect.delimiter):
        if line <= dialect.header_line or _is_blank(cells):
            continue
        # Files that were joined end to end repeat their header.
        if cells[0].strip() == dialect.columns[0] and [cell.strip() for cell in cells[:width]] == dialect.columns:
            continue
        if len(cells) == width or (len(cells) > width and _is_blank(cells[width:])):
            yield line, cells
        else:
            yield line, dialect.delimiter.join(cells)


def open_delimited(path: Path, encoding: str, finder: RoleFinder) -> Table:
    head = list(islice(numbered_lines(path, encoding), MAX_LINES_ABOVE_HEADER + 1))
    if head and head[0][1].count("\x00") > len(head[0][1]) / 3:
        raise ChamlError(f"{path} is binary, or UTF-16 with no byte-order mark. For that, give --encoding utf-16-le.")
    dialect = _find_dialect(path, head, finder)
    header = f"header on line {dialect.header_line}" if dialect.header_line else "no header"
    return Table(
        name=str(path),
        format=f"text with {_DELIMITERS[dialect.delimiter]}, {header}",
        columns=dialect.columns,
        batches=lambda positions: text_batches(_records(path, encoding, dialect), positions),
        row_word="line",
        encoding=encoding,
        layout=dialect.layout,
    )
