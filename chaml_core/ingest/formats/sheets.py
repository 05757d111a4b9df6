"""Opens a workbook's sheet. It is read as the same rows saved as CSV would be: under a title, or with empty rows."""

import csv
import io
from dataclasses import replace
from typing import Any

from chaml_core.ingest.formats.delimited import open_delimited
from chaml_core.ingest.formats.table import InputTable
from chaml_core.ingest.formats.text import File, NamedFile, open_bytes
from chaml_core.ingest.formats.typed import choose_table
from chaml_core.ingest.formats.values import as_text
from chaml_core.ingest.roles import RoleFinder
from chaml_core.runtime.errors import ChamlError


def _as_tsv(rows: list[list[Any]]) -> bytes:
    """One line a row, so that a message's number is the sheet's."""
    text = io.StringIO()
    csv.writer(text, delimiter="\t").writerows(
        [" ".join(as_text(cell).strip().splitlines()) for cell in row] for row in rows
    )
    return text.getvalue().encode()


def open_sheet(path: File, asked: str | None, finder: RoleFinder) -> InputTable:
    from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    try:
        with open_bytes(path) as stream, CalamineWorkbook.from_filelike(stream) as book:
            names = [
                sheet.name
                for sheet in book.sheets_metadata
                if sheet.typ == SheetTypeEnum.WorkSheet and (asked or sheet.visible == SheetVisibleEnum.Visible)
            ]
            texts = {name: _as_tsv(book.get_sheet_by_name(name).to_python(skip_empty_area=False)) for name in names}
    except CalamineError:
        raise ChamlError(
            f"{path} is a zip archive, or an Excel workbook that is damaged or has a password. "
            "Save the sheet as CSV, or unpack the archive."
        ) from None
    tables, refusals = {}, []
    for name, text in texts.items():
        try:
            tables[name] = open_delimited(NamedFile(f"{path}, sheet {name}", text), "utf-8", finder)
        except ChamlError as refusal:  # a sheet of notes
            refusals.append(refusal)
    tables = {name: table for name, table in tables.items() if table.columns}
    if refusals and not tables:
        raise refusals[0]
    chosen = choose_table(path, {name: table.columns for name, table in tables.items()}, asked, finder)
    return replace(tables[chosen], name=str(path), format=f"sheet {chosen}", row_word="row", encoding=None)
