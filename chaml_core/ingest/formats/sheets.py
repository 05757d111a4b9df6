"""Opens a workbook's sheet. It is read as the same rows saved as CSV would be: under a title, or with empty rows."""

import io
import json
import subprocess
import sys
import zipfile
from contextlib import suppress
from dataclasses import replace

from chaml_core.ingest.formats.delimited import open_delimited
from chaml_core.ingest.formats.table import InputTable
from chaml_core.ingest.formats.text import File, NamedFile, open_bytes
from chaml_core.ingest.formats.typed import choose_table
from chaml_core.ingest.limits import WORKBOOK_MEMORY_BYTES, UnopenedError, check_unpacked, unpacking_limit
from chaml_core.ingest.roles import RoleFinder
from chaml_core.runtime.errors import ChamlError


def _sheet_texts(path: File, hidden_too: bool) -> dict[str, str]:
    from chaml_core.ingest.formats import sheet_text

    with open_bytes(path) as stream:
        content = stream.read()
    with suppress(zipfile.BadZipFile), zipfile.ZipFile(io.BytesIO(content)) as archive:
        check_unpacked(path, sum(member.file_size for member in archive.infolist()), len(content))
    characters = unpacking_limit(len(content))
    memory = max(WORKBOOK_MEMORY_BYTES, characters)
    command = [sys.executable, "-P", sheet_text.__file__, str(memory), str(characters), str(int(hidden_too))]
    done = subprocess.run(command, input=content, capture_output=True, check=False)
    if done.returncode == sheet_text.DAMAGED:
        raise UnopenedError(
            f"{path} is a zip archive, or an Excel workbook that is damaged, too large or has a password "
            f"({json.loads(done.stdout)[:100]}). Save the sheet as CSV, or unpack the archive."
        )
    if done.returncode:
        raise UnopenedError(
            f"{path} cannot be unpacked within the limit of {memory // 10**6:,} MB of memory and "
            f"{characters:,} characters. Save the sheet as CSV."
        )
    return json.loads(done.stdout)


def open_sheet(path: File, asked: str | None, finder: RoleFinder) -> InputTable:
    tables, refusals = {}, []
    for name, text in _sheet_texts(path, hidden_too=bool(asked)).items():
        try:
            tables[name] = open_delimited(NamedFile(f"{path}, sheet {name}", text.encode()), "utf-8", finder)
        except ChamlError as refusal:  # a sheet of notes
            refusals.append(refusal)
    tables = {name: table for name, table in tables.items() if table.columns}
    if refusals and not tables:
        raise refusals[0]
    chosen = choose_table(path, {name: table.columns for name, table in tables.items()}, asked, finder)
    return replace(tables[chosen], name=str(path), format=f"sheet {chosen}", row_word="row", encoding=None)
