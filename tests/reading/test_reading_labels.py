"""Binary ids, lists of categories, and workbooks."""

import json
from datetime import datetime
from uuid import UUID

import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from chaml_core.data.categories import is_among
from reading.support import EXPECTED, HEADER, ROWS, read, refusal

FRAME = pd.DataFrame(ROWS, columns=HEADER)
USERS = [UUID("f47ac10b-58cc-4372-a567-0e02b2c3d479"), UUID(int=1), UUID(int=2**127), UUID(int=2)]
LISTS = [["Pizza", "Bar"], ["Bar", "Pizza", "Bar"], ["Park"], []]


def parquet(path, **columns):
    pq.write_table(pa.table({name: FRAME[name] for name in HEADER} | columns), path / "events.parquet")
    return path / "events.parquet"


@pytest.mark.parametrize("kind", [pa.binary(), pa.large_binary(), pa.binary(16), pa.uuid()], ids=str)
def test_binary_uuids_are_spelled_as_text_files_spell_them(kind, tmp_path):
    ids, expected = [user.bytes for user in USERS], sorted(map(str, USERS))
    assert read(parquet(tmp_path, user_id=pa.array(ids, kind))).column("user_id") == expected
    assert read(FRAME.assign(user_id=ids)).column("user_id") == expected


def test_other_bytes_are_text_if_they_can_be_and_otherwise_hex(tmp_path):
    ids = [b"sixteen letters.", "zoë".encode(), b"\xff\x01", b"\x00\x07"]
    assert read(parquet(tmp_path, user_id=ids)).column("user_id") == ["0007", "ff01", "sixteen letters.", "zoë"]


@pytest.mark.parametrize(
    ("column", "spell"),
    [
        ("categories", ", ".join),
        ("Categories", "|".join),
        ("category", json.dumps),
        ("category", str),
        ("category", lambda members: "{" + ",".join(f'"{member}"' for member in members) + "}"),
        ("categories", lambda members: [{"title": member} for member in members]),
        ("category", list),
    ],
)
def test_a_list_of_categories_is_the_same_in_any_order_and_spelling(column, spell, save, tmp_path):
    frame = FRAME.drop(columns="category").assign(**{column: list(map(spell, LISTS))})
    frame.to_parquet(tmp_path / "events.parquet")
    for source in (frame, tmp_path / "events.parquet", save(frame.to_json(orient="records", lines=True))):
        found = read(source)
        assert (found.column("category"), found.report.categories) == (["Bar, Pizza", "Bar, Pizza", "Park", None], 2)


def test_under_a_singular_name_commas_make_a_list_only_if_a_second_order_shows_it():
    found = read(FRAME.assign(category=["Pizza, Bar", "Bar, Pizza", "Home, Work and Others", "[closed]"]))
    assert found.column("category") == ["Bar, Pizza", "Bar, Pizza", "Home, Work and Others", "[closed]"]


def test_a_list_can_be_asked_for_by_any_member():
    names = ["pizza", "Pizza, Bar", "Piz", "Pizza, Park"]
    assert [is_among("Bar, Cafe, Pizza", [name]) for name in names] == [True, True, False, False]


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path / "book.xlsx")
    return path / "book.xlsx"


def test_a_workbook_holds_events_and_places_under_titles_with_typed_cells(tmp_path):
    visits = [[7 if user == "7" else user, poi, datetime.fromisoformat(time[:-1])] for user, poi, time, *_ in ROWS]
    places = [[None, row[1], float(row[3]), float(row[4]), *row[5:]] for row in (ROWS[0], ROWS[1], ROWS[3])]
    book = workbook(
        tmp_path,
        Notes=[["Exported on Monday"]],
        Visits=[["Visits, spring"], [], HEADER[:3], *visits[:2], [], *visits[2:]],
        Venues=[[], [None, "Venue ID", "Latitude", "Longitude", "City", "Category"], *places],
    )
    found = read(book, places=book)
    assert (found.events, [file.format for file in found.report.files]) == (EXPECTED, ["sheet Visits", "sheet Venues"])


def test_of_two_sheets_that_fit_one_is_chosen_by_name_and_rows_keep_their_numbers(tmp_path):
    book = workbook(tmp_path, April=[HEADER, *ROWS], May=[[], ["two\nlines"], HEADER, [*ROWS[0][:2], "soon", 1, 2]])
    assert "April, May. Choose one: --table NAME" in refusal(book)
    assert read(book, table="april").events == EXPECTED
    assert "from row 4, has an unreadable time" in refusal(book, table="May")


def test_a_bar_joins_categories():
    found = read(FRAME.assign(category=["Cafe|Bar", "Bar|Cafe", "Gym | Cafe", "Cafeteria"])).column("category")
    assert [is_among(category, ["cafe"]) for category in found] == [True, True, True, False]
    assert found[0] == found[1]


def test_a_list_of_keys_and_values_is_read_or_explained(save, tmp_path):
    rows = FRAME.to_dict("records")
    for row in rows:
        row["params"] = [{"key": "venue", "value": {"int_value": None, "string_value": row.pop("poi_id")}}]
    columns = {"poi_id": "params.venue"}
    assert read(save("\n".join(map(json.dumps, rows))), columns=columns).events == EXPECTED
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "events.parquet")
    assert "UNNEST(params) WHERE key = 'venue'" in refusal(tmp_path / "events.parquet", columns=columns)
