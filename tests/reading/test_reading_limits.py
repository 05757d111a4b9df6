"""A small file that unpacks to a great deal is refused, and the limit is named."""

import gzip
import zipfile

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from chaml_core.ingest.formats import json_lines
from reading.support import HEADER, ROWS, as_text, refusal, zoned_log

_SHEET = "http://schemas.openxmlformats.org/spreadsheetml/2006/main"
_LINKS = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"


def write_workbook(path, rows):
    """`rows` are pieces of the sheet's XML."""
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as book:
        link = '<Relationships><Relationship Id="r1" Type="{}/{}" Target="{}"/></Relationships>'
        book.writestr("_rels/.rels", link.format(_LINKS, "officeDocument", "xl/workbook.xml"))
        book.writestr("xl/_rels/workbook.xml.rels", link.format(_LINKS, "worksheet", "worksheets/sheet1.xml"))
        sheets = '<sheets><sheet name="a" sheetId="1" r:id="r1"/></sheets>'
        book.writestr("xl/workbook.xml", f'<workbook xmlns="{_SHEET}" xmlns:r="{_LINKS}">{sheets}</workbook>')
        with book.open("xl/worksheets/sheet1.xml", "w", force_zip64=True) as sheet:
            for piece in (f'<worksheet xmlns="{_SHEET}"><sheetData>', *rows, "</sheetData></worksheet>"):
                sheet.write(piece.encode())
    return path


def write_parquet(path, rows, category):
    """One row, over and over."""
    row = dict(zip(HEADER, ROWS[0], strict=True)) | {"category": category}
    columns = {name: pa.DictionaryArray.from_arrays(np.zeros(rows, np.int8), [cell]) for name, cell in row.items()}
    pq.write_table(pa.table(columns), path, compression="zstd", store_schema=False)
    return path


@pytest.mark.parametrize("piece", ["x", as_text(ROWS[:1]), "\n"], ids=["endless line", "rows", "empty lines"])
def test_gzip(tmp_path, piece):
    block = gzip.compress((piece * (10**7 // len(piece))).encode())
    (path := tmp_path / "events.csv.gz").write_bytes(gzip.compress(as_text([HEADER]).encode()) + block * 300)
    assert "limit of 64 MB or 100 times its size" in refusal(path)


@pytest.mark.parametrize(
    ("rows", "cell_bytes", "limit"),
    [
        (1, 70_000_000, "64 MB"),
        (1, 5_000_000, "4,000,000 bytes"),
        (50_000, 500_000, "64 MB"),
        (2_000_001, 1, "2,000,000 rows"),
    ],
    ids=["huge cell", "large cell", "repeated cell", "rows"],
)
def test_parquet(tmp_path, rows, cell_bytes, limit):
    assert limit in refusal(write_parquet(tmp_path / "events.parquet", rows, "x" * cell_bytes))


def test_workbook_with_a_huge_cell_or_a_far_one(tmp_path):
    huge = ['<row><c t="inlineStr"><is><t>', *["x" * 10**7] * 7, "</t></is></c></row>"]
    assert "limit of 64 MB" in refusal(write_workbook(tmp_path / "huge.xlsx", huge))
    far = ['<row r="1"><c r="A1"><v>1</v></c></row><row r="900000"><c r="CV900000"><v>1</v></c></row>']
    assert "limit of 1,100 MB of memory" in refusal(write_workbook(tmp_path / "far.xlsx", far))


def test_duckdb_with_a_huge_count_of_rows(tmp_path):
    with duckdb.connect(tmp_path / "log.duckdb") as file:
        file.register("one", zoned_log(1))
        file.execute("CREATE TABLE visits AS SELECT one.* FROM one, range(2000001)")
    assert "rows, which is the limit" in refusal(tmp_path / "log.duckdb")


def test_geojson(save, monkeypatch):
    monkeypatch.setattr(json_lines, "MAX_GEOJSON_CHARACTERS", 30)
    assert "limit of 30 characters" in refusal(save('{"type": "FeatureCollection", "features": []}'))
