"""Splits lines of delimited text into cells.

DuckDB's own reader is not used: in strict mode it stops at mixed line ends, otherwise it cuts long rows short
without a word, and in neither does it number the rows that it keeps.
"""

import csv
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import islice

from chaml_core.ingest.limits import MAX_LINES_IN_A_ROW


def _with_stray_quotes(line: str, delimiter: str) -> list[str]:
    """Read one line whose quotes break the standard: Spark's backslashes, or an inch mark."""
    escape = "\\" if '\\"' in line else None
    try:
        return next(csv.reader([line.rstrip("\n")], delimiter=delimiter, skipinitialspace=True, escapechar=escape))
    except csv.Error:
        return [line]


def split_rows(lines: Iterable[tuple[int, str]], delimiter: str) -> Iterator[tuple[int, list[str]]]:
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
