"""A program that writes each sheet of a workbook as tab-separated text. `sheets` runs it in a process of its own.

A workbook of a few kilobytes can make the library ask for gigabytes, by a far cell or a repeated one, and the library
then ends its process. Only a limit on memory holds for every kind of workbook. It imports little, to start quickly.
"""

import csv
import io
import json
import sys
from typing import Any

from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

DAMAGED = 3  # the exit status for a file that the library refuses, which then prints its reason


def _text(cell: Any) -> str:
    """On one line, so that a message's number is the sheet's."""
    is_whole = isinstance(cell, float) and cell.is_integer() and abs(cell) < 2**53
    return " ".join(str(int(cell) if is_whole else cell).strip().splitlines())


def _sheets(book: CalamineWorkbook, hidden_too: bool, characters: int) -> dict[str, str]:
    texts = {}
    for sheet in book.sheets_metadata:
        if sheet.typ == SheetTypeEnum.WorkSheet and (hidden_too or sheet.visible == SheetVisibleEnum.Visible):
            writer = csv.writer(text := io.StringIO(), delimiter="\t")
            for row in book.get_sheet_by_name(sheet.name).to_python(skip_empty_area=False):
                characters -= writer.writerow(map(_text, row))
                if characters < 0:
                    raise MemoryError
            texts[sheet.name] = text.getvalue()
    return texts


def main(memory_bytes: int, characters: int, hidden_too: int) -> None:
    """Read the workbook from standard input, and print a JSON object of each sheet's name and text."""
    if sys.platform == "linux":  # other systems lack the limit, or do not enforce it
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_DATA, (memory_bytes, resource.getrlimit(resource.RLIMIT_DATA)[1]))
    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(sys.stdin.buffer.read()))
        json.dump(_sheets(book, bool(hidden_too), characters), sys.stdout)
    except CalamineError as error:
        json.dump(str(error), sys.stdout)
        sys.exit(DAMAGED)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
