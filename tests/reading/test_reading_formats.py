"""File formats, and the ways to name several files."""

import gzip
import json
import zipfile

import duckdb
import pandas as pd
import pytest

from chaml_core.ingest.formats.table import BATCH_ROWS
from chaml_core.ingest.sources import source_files
from reading.support import EXPECTED, HEADER, ROWS, as_text, read, refusal, us


@pytest.fixture
def frame():
    table = pd.DataFrame(ROWS, columns=HEADER).astype({"lat": float, "lon": float})
    return table.assign(timestamp=pd.to_datetime(table["timestamp"]))


JSON_LINES = "".join(json.dumps(dict(zip(HEADER, row, strict=True))) + "\n" for row in ROWS)
TEXTS = {"csv": as_text([HEADER, *ROWS]), "tsv": as_text([HEADER, *ROWS], delimiter="\t"), "jsonl": JSON_LINES}


@pytest.mark.parametrize("pack", [bytes, gzip.compress], ids=["plain", "gzip"])
@pytest.mark.parametrize("kind", [*TEXTS, "parquet"])
def test_format_is_told_from_content(tmp_path, frame, kind, pack):
    path = tmp_path / "export.dat"
    path.write_bytes(pack(frame.to_parquet() if kind == "parquet" else TEXTS[kind].encode()))
    assert read(path).events == EXPECTED


def test_json_numbers_nesting_and_missing_keys(save):
    lines = [
        '{"user_id": 9007199254740993, "venue": {"id": 1e5, "lat": 35.68, "lng": 139.76}, "ts": 1333476009}',
        '{"user_id": 1, "venue": {"id": "b", "lat"',
        '{"user_id": 9007199254740992, "venue": {"id": "b", "lat": 35.6, "lng": 139.7}, "ts": 1333476010, '
        '"categories": ["Bar", "Food"]}',
    ]
    result = read(save("\n".join(lines), "events.jsonl"), city="Tokyo")
    assert result.events == [
        ("9007199254740992", "b", 1333476010_000000, 35.6, 139.7, "Tokyo", "Bar, Food"),
        ("9007199254740993", "1e5", 1333476009_000000, 35.68, 139.76, "Tokyo", None),
    ]
    assert result.report.dropped == {"ragged_row": 1}


def test_files_of_different_formats_and_columns_are_one_log(save, frame):
    reversed_columns = save([row[::-1] for row in [HEADER, *ROWS[:2]]])
    result = read(reversed_columns, frame[1:])
    assert result.events == EXPECTED
    assert result.report.dropped == {"duplicate": 1}


def test_folder_is_read_without_its_clutter(tmp_path, save):
    save([HEADER, *ROWS[:2]], "data [2012]/a.csv")
    save([HEADER, *ROWS[2:]], "data [2012]/later/b.CSV")
    for clutter in ["README.txt", "_SUCCESS", ".a.csv", "~$a.csv", "notes.pdf"]:
        save("not, a table\n", f"data [2012]/{clutter}")
    assert read(tmp_path / "data [2012]").events == EXPECTED


def test_glob_and_repeated_names_give_each_file_once(tmp_path, save):
    first, second = save("", "data [2012]/a.csv"), save("", "data [2012]/deep/b.csv")
    save("", "data [2012]/c.tsv")
    assert source_files([f"{tmp_path}/data [2012]/**/*.csv", first]) == [first, second]


def test_place_table_and_rejects_in_the_folder_are_not_events(tmp_path, clean, save):
    places = save("poi_id,lat,lon,city\nnew,35.6,139.7,Tokyo\n", "places.csv")
    rejects = save("file,line,reason,detail\n", "rejects.csv")
    assert read(tmp_path, places=places, rejects=rejects).events == EXPECTED


def test_partition_folders_give_their_column(tmp_path, frame):
    frame.to_parquet(tmp_path / "export", partition_cols=["city"])
    assert read(tmp_path / "export").events == EXPECTED


def test_duckdb_file_gives_the_table_that_fits(tmp_path, frame):
    path = tmp_path / "shop.duckdb"
    with duckdb.connect(path) as connection:
        connection.from_df(frame).create("visits")
        connection.execute("CREATE TABLE prices AS SELECT 1 AS amount")
    assert read(path).events == EXPECTED

    with duckdb.connect(path) as connection:
        connection.execute('CREATE TABLE "last ""year" AS FROM visits WHERE user_id = \'ann\'')
    assert "--table NAME" in refusal(path)
    assert read(path, table='last "year').events == EXPECTED[-1:]
    assert "Did you mean 'visits'" in refusal(path, table="visit")


def test_dataframe_with_an_index_categories_and_a_zone(frame):
    frame = frame.astype({"city": "category"}).assign(timestamp=frame["timestamp"].dt.tz_convert("Asia/Tokyo"))
    assert read(frame.set_index(["user_id", "timestamp"])).events == EXPECTED


def test_whole_ids_that_pandas_made_floats(frame):
    result = read(frame.assign(user_id=[7, 8, None, 10]))
    assert result.column("user_id") == ["10", "7", "8"]
    assert result.report.dropped == {"no_user_id": 1}


def test_ids_stay_text_past_the_first_batch(save):
    rows = [[number, number, 1333476009, 35, 139, "Tokyo", "Bar"] for number in range(BATCH_ROWS + 1)]
    result = read(save([HEADER, *rows, ["007", "1e5", "2012-04-03T18:00:09Z", 35.7, 139.7, "Tokyo", "Bar"]]))
    assert result.report.users == BATCH_ROWS + 2
    assert ("007", "1e5", us("2012-04-03T18:00:09Z"), 35.7, 139.7, "Tokyo", "Bar") in result.events


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "no events"),
        (as_text([HEADER]).encode(), "no events"),
        (b"PAR1 cut short", "cannot be read"),
        (gzip.compress(TEXTS["csv"].encode())[:-20], "cannot be read"),
        (b"SQLite format 3\x00", "an SQLite database"),
    ],
    ids=["empty", "header only", "parquet cut short", "gzip cut short", "sqlite"],
)
def test_unreadable_file_is_named(tmp_path, content, cause):
    path = tmp_path / "input.csv"
    path.write_bytes(content)
    message = refusal(path)
    assert cause in message and "input.csv" in message


def test_workbook_and_missing_inputs_are_named(tmp_path):
    assert "no file that ends in" in refusal(tmp_path)
    assert "absent.csv: no such file" in refusal(tmp_path / "absent.csv")
    with zipfile.ZipFile(tmp_path / "book.xlsx", "w") as book:
        book.writestr("xl/workbook.xml", "")
    assert "Save the sheet as CSV" in refusal(tmp_path / "book.xlsx")


def test_json_lines_under_a_comment(save):
    assert read(save("// exported 2025-03-20\n" + JSON_LINES)).events == EXPECTED


def test_times_in_float32_get_a_warning(frame):
    assert "32-bit floats" in read(frame.assign(timestamp=1700000000).astype({"timestamp": "float32"})).notes
