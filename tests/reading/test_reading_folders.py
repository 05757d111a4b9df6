"""A folder is read as its writer meant."""

import gzip
import sys

import pandas as pd
import pytest
from deltalake import DeltaTable, write_deltalake

from reading.support import EXPECTED, HEADER, ROWS, as_text, events_of, read, refusal, write

FRAME = pd.DataFrame(ROWS, columns=HEADER).astype({"lat": float, "lon": float})


@pytest.fixture
def table(tmp_path):
    """Two users were written, and one of them deleted."""
    folder = tmp_path / "lake" / "visits"
    write_deltalake(folder, pd.concat([FRAME, FRAME.assign(user_id="gone")], ignore_index=True), partition_by=["city"])
    DeltaTable(folder).create_checkpoint()
    DeltaTable(folder).delete("user_id = 'gone'")
    return folder


def test_a_delta_table_gives_its_current_rows_also_below_the_folder_given(table):
    for given in (table, table.parent, f"{table.parent}/*"):
        found = read(given)
        assert (found.events, found.report.warnings) == (EXPECTED, [])
    assert found.report.files[0].format == "Delta table at version 1"


def test_a_part_of_a_delta_table_is_refused(table):
    for given in (table / "city=Tokyo", f"{table}/*/*.parquet", next(table.glob("city=*/*.parquet"))):
        assert f"Give the table: {table}" in refusal(given)


def test_a_delta_table_that_is_damaged_or_lacks_its_library_is_named(table, monkeypatch):
    for part in table.glob("city=Tokyo/*"):
        part.unlink()
    assert f"The Delta table {table} cannot be read" in refusal(table)
    monkeypatch.setitem(sys.modules, "deltalake", None)
    assert "pip install '.[delta]'" in refusal(table)


@pytest.mark.parametrize(
    ("mark", "name"), [("metadata/00001-ab.metadata.json", "Iceberg"), (".hoodie/hoodie.properties", "Hudi")]
)
def test_other_table_formats_are_refused_by_name(mark, name, tmp_path):
    write(tmp_path / "visits" / mark, "{}")
    (data := tmp_path / "visits/data/day=1").mkdir(parents=True)
    FRAME.to_parquet(data / "0.parquet")
    for given in (tmp_path, tmp_path / "visits", data, f"{tmp_path}/**/*.parquet"):
        assert f"{name} table" in refusal(given)


def test_parts_with_no_suffix_are_read_and_files_left_out_are_named(tmp_path):
    FRAME[:1].to_parquet(tmp_path / "20240316_0102_bucket-00000")
    write(tmp_path / "part-00001.c000", [HEADER, ROWS[1]])
    (tmp_path / "part-00002.gz").write_bytes(gzip.compress(as_text([HEADER, ROWS[2]]).encode()))
    write(tmp_path / "_source=app/rest", [HEADER, ROWS[3]])
    left_out = ["NOTES", "_old/events.csv", "events.csv.bak", "part-3.orc"]
    for name in (*left_out, "_SUCCESS", ".part-0.crc", "README.md"):
        write(tmp_path / name, "Nothing to read")
    found = read(tmp_path)
    assert found.events == EXPECTED
    assert sorted(found.report.left_out) == [str(tmp_path / name) for name in left_out]
    assert all(name in found.report.warnings[0] for name in left_out)


def test_a_damaged_part_stops_the_reading_whatever_its_name(tmp_path):
    write(tmp_path / "events.csv", [HEADER, ROWS[0]])
    assert read(tmp_path).events == events_of(ROWS[:1])
    (tmp_path / "rest").write_bytes(FRAME.to_parquet()[:-20])
    assert "rest cannot be read" in refusal(tmp_path)
