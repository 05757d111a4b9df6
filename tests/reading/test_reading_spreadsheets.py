"""Text as spreadsheets and people save it."""

import pytest

from reading.support import EXPECTED, HEADER, ROWS, as_text, events_of, read, refusal

CLEAN = as_text([HEADER, *ROWS])
DECIMAL_COMMAS = [[*row[:3], row[3].replace(".", ","), row[4].replace(".", ","), *row[5:]] for row in ROWS]
FORMS = {
    "semicolons and decimal commas": as_text([HEADER, *DECIMAL_COMMAS], delimiter=";"),
    "quoted decimal commas": as_text([HEADER, *DECIMAL_COMMAS]),
    "bom and crlf": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "mixed line ends": CLEAN.replace("\n", "\r", 1).replace("\n", "\r\n", 1),
    "empty rows": "\n" + CLEAN.replace("\n", "\n,,,,,,\n\n"),
    "title": "Check-ins by user, place and time\n\n" + CLEAN,
    "padded title": "Export 2012,,,,,,\n,,,,,,\n" + CLEAN,
    "files joined end to end": as_text([HEADER, *ROWS[:2], HEADER, *ROWS[2:]]),
    "sep line": "sep=;\n" + as_text([HEADER, *ROWS], delimiter=";"),
    "empty columns": as_text([["", *row, "", ""] for row in [HEADER, *ROWS]]),
    "padded cells": as_text([[f" {cell}\xa0" for cell in row] for row in [HEADER, *ROWS]]),
    "line break in a cell": as_text([["note", *HEADER], *(["one,\ntwo", *row] for row in ROWS)]),
    "quote left open": CLEAN.replace("Park", '"Park'),
}


def test_saved_forms(save):
    """Each file has its own user, so that one reading shows what became of every form."""
    files = [save(text.replace("007", name), f"{name}.csv") for name, text in FORMS.items()]
    result = read(*files)
    expected = {(name if user == "007" else user, *rest) for name in FORMS for user, *rest in EXPECTED}
    assert result.events == sorted(expected)
    assert result.report.dropped == {"duplicate": 2 * (len(FORMS) - 1)}
    assert [file.rows for file in result.report.files] == [len(ROWS)] * len(FORMS)


@pytest.mark.parametrize(
    ("category", "encoding", "name"),
    [
        ("Café", "latin-1", "Windows-1252"),
        ("Joe’s €1 crêpes", "cp1252", "Windows-1252"),
        ("咖啡馆", "utf-8-sig", "UTF-8-SIG"),
        ("咖啡馆", "utf-16", "UTF-16"),
    ],
)
def test_encodings_load_exactly(save, category, encoding, name):
    rows = [[*ROWS[0][:6], category]]
    result = read(save([HEADER, *rows], encoding=encoding))
    assert result.events == events_of(rows)
    assert result.report.files[0].encoding == name


def test_big_endian_utf16(save):
    assert read(save("\ufeff" + CLEAN, encoding="utf-16-be")).events == EXPECTED


def test_first_accent_deep_in_a_file(save):
    filler = [["u", number, *ROWS[3][2:], "x" * 10_000] for number in range(120)]
    result = read(save([[*HEADER, "note"], *filler, [*ROWS[0], ""]], encoding="cp1252"))
    assert result.events[0] == EXPECTED[0]


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_only_accent_ends_a_large_file(save, encoding):
    filler = [["u", number, *ROWS[3][2:6], "x" * 10_000] for number in range(120)]
    text = as_text([HEADER, *filler, ROWS[0]]).removesuffix("\n")
    assert read(save(text, encoding=encoding)).events[0] == EXPECTED[0]


def test_utf16_without_a_mark_takes_the_option(save):
    path = save(CLEAN, encoding="utf-16-le")
    assert "--encoding utf-16-le" in refusal(path)
    assert read(path, encoding="utf-16-le").events == EXPECTED


def test_other_encodings_take_the_option(save):
    rows = [[*ROWS[0][:5], "東京", "ラーメン"]]
    path = save([HEADER, *rows], encoding="shift_jis")
    assert "--encoding" in refusal(path)
    assert read(path, encoding="shift_jis").events == events_of(rows)
    assert "is not all utf-8 text" in refusal(path, encoding="utf-8")
    assert "no such text encoding" in refusal(path, encoding="klingon")


def test_awkward_ids_and_names_stay_text(save):
    names = [
        "007",
        "7",
        "7.0",
        "1e5",
        "9007199254740993",
        "O'Fallon",
        "../x",
        "=1+1",
        "<b>",
        "東京",
        "Nan",
        'a"b',
        "%s",
    ]
    rows = [[name, name, ROWS[0][2], str(20 + number), "100", name, name] for number, name in enumerate(names)]
    assert read(save([HEADER, *rows])).events == events_of(rows)
