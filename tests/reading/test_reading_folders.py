"""A folder is read as its writer meant."""

import bz2
import gzip
import os
import sys
from pathlib import Path

import duckdb
import pandas as pd
import pytest
from deltalake import DeltaTable, write_deltalake

from chaml_core.ingest.config import ReadConfig
from chaml_core.pipeline.event_tables import read_event_tables
from chaml_core.pipeline.stage import Runner
from chaml_core.storage.cache import Cache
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
    left_out = ["NOTES", "_old/events.csv", "events.csv.bak", "plot.png"]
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


@pytest.mark.parametrize("name", ["b.csv.bz2", "b.zip", "part-3.orc", "rest"])
def test_a_packed_part_stops_the_reading(tmp_path, name):
    write(tmp_path / "a.csv", [HEADER, *ROWS])
    (tmp_path / name).write_bytes(bz2.compress(as_text([HEADER, *ROWS]).encode(), 1))
    assert f"{tmp_path / name} is " in refusal(tmp_path)


def test_linked_and_rotated_parts_are_read_and_a_broken_link_stops(tmp_path):
    log = write(tmp_path / "log/events.csv.1", [HEADER, *ROWS[:3]]).parent
    (log / "linked").symlink_to(write(tmp_path / "elsewhere/b.csv", [HEADER, ROWS[3]]).parent)
    (log / "circle").symlink_to(log)
    assert read(log).events == EXPECTED
    (log / "unmounted").symlink_to(tmp_path / "gone")
    assert "unmounted" in refusal(log)


def test_a_folder_that_may_not_be_listed_stops_the_reading(tmp_path, monkeypatch):
    for day in ("open", "locked"):
        write(tmp_path / day / "events.csv", [HEADER, *ROWS])

    def denying(listing):  # root may list any folder, whatever its mode
        def listed(path):
            if not isinstance(path, int) and Path(path).name == "locked":
                raise PermissionError(13, "Permission denied", str(path))
            return listing(path)

        return listed

    for name in ("listdir", "scandir"):
        monkeypatch.setattr(os, name, denying(getattr(os, name)))
    for given in (tmp_path, f"{tmp_path}/*/*.csv", f"{tmp_path}/**/*.csv"):
        assert "locked: Permission denied" in refusal(given)


def test_uncommitted_and_deleted_parts_are_never_read(tmp_path, table):
    draft = write(tmp_path / "log/_temporary/0/part-1.csv", [HEADER, ["draft", *ROWS[0][1:]]])
    part = write(tmp_path / "log/part-0.csv", [HEADER, *ROWS])
    assert read(f"{tmp_path}/log/**/*.csv").events == read(f"{tmp_path}/log/**").events == EXPECTED
    assert "uncommitted" in refusal(part, draft)
    (table / "city=Tokyo").rename(table / "x7")
    assert f"Give the table: {table}" in refusal(f"{table}/??/*.parquet")


def events_through_the_cache(tmp_path, source):
    return read_event_tables(Runner(Cache(tmp_path / "cache"), 1), [source], ReadConfig())


def test_the_cache_does_not_hide_new_rows_behind_a_view_or_in_a_wal(tmp_path):
    FRAME[:3].to_parquet(tmp_path / "0.parquet")
    with duckdb.connect(view := tmp_path / "view.duckdb") as file:
        file.execute(f"CREATE VIEW visits AS FROM '{tmp_path}/*.parquet'")
    with duckdb.connect(stored := tmp_path / "stored.duckdb") as file:
        file.execute(f"CREATE TABLE visits AS FROM '{tmp_path}/0.parquet'")
    assert [events_through_the_cache(tmp_path, one).index.report.events for one in (view, stored)] == [3, 3]
    assert events_through_the_cache(tmp_path, stored).entry.reused
    FRAME[3:].to_parquet(tmp_path / "1.parquet")
    with duckdb.connect(stored) as file:
        file.execute(f"PRAGMA disable_checkpoint_on_shutdown; INSERT INTO visits FROM '{tmp_path}/1.parquet'")
    assert [events_through_the_cache(tmp_path, one).index.report.events for one in (view, stored)] == [4, 4]


def test_a_users_partition_is_read_and_never_quoted(tmp_path):
    log = tmp_path / "log"
    for user in ("secret-ann", "secret bob"):
        write(log / f"user_id={user}/0.csv", [row[1:] for row in [HEADER, *ROWS]])
    write(log / "user_id=secret-ann/plot.png", "")
    index = events_through_the_cache(tmp_path, log).index
    assert (index.report.users, len(index.file_digests)) == (2, 2)
    assert "secret" not in index.model_dump_json()
    for name, content in {"1.csv": "a,b\nc,d", "1.csv.xz": "", "1.parquet": "PAR1"}.items():
        broken = write(log / "user_id=secret-cy" / name, content)
        assert "user_id=*" in (message := refusal(log)) and "secret" not in message
        broken.unlink()
    write(tmp_path / "own/who=secret/0.csv", "a,b\nc,d")
    assert "secret" not in refusal(tmp_path / "own", columns={"user_id": "who"})
