"""Nothing vanishes silently, and inputs past the limits are refused."""

import csv
import json

import pytest

from chaml_core.ingest.cleaning import cities
from chaml_core.ingest.limits import MAX_COLUMNS, MAX_LINE_CHARACTERS
from reading.support import EXPECTED, HEADER, ROWS, as_text, read, refusal


def spoiled(**cells):
    return list((dict(zip(HEADER, ROWS[0], strict=True)) | cells).values())


def rejected(path):
    with path.open(encoding="utf-8", newline="") as stream:
        return list(csv.DictReader(stream))


def test_every_dropped_row_is_counted_and_written_with_its_line(tmp_path, save):
    bad = [
        ("duplicate", ROWS[0]),
        ("ragged_row", ROWS[0][:3]),
        ("ragged_row", [*ROWS[0], "extra"]),
        ("no_user_id", spoiled(user_id=" ")),
        ("no_poi_id", spoiled(poi_id="")),
        ("no_time", spoiled(timestamp="NULL")),
        ("unreadable_time", spoiled(timestamp="yesterday")),
        ("unreadable_time", spoiled(timestamp="2012-02-30 10:00:00")),
        ("unreadable_time", spoiled(timestamp="1.33E+12")),
        ("impossible_time", spoiled(timestamp="1970-01-01T00:00:00Z")),
        ("no_coordinates", spoiled(lat="nan")),
        ("unreadable_coordinates", spoiled(lon="east")),
        ("impossible_coordinates", spoiled(lat="139.7")),
        ("impossible_coordinates", spoiled(lon="inf")),
        ("zero_coordinates", spoiled(lat="0", lon="0.0")),
    ]
    path = save([["Title"], HEADER, *ROWS, [], *(row for _, row in bad)])
    result = read(path, max_bad_share=1, rejects=tmp_path / "rejects.csv")
    reasons = [reason for reason, _ in bad]
    assert result.events == EXPECTED
    assert result.report.dropped == {reason: reasons.count(reason) for reason in reasons}
    assert result.report.files[0].rows == len(ROWS) + len(bad)
    written = [(row["file"], int(row["line"]), row["reason"]) for row in rejected(tmp_path / "rejects.csv")]
    assert written == [(str(path), line, reason) for line, reason in enumerate(reasons, 8)]


def test_line_numbers_count_breaks_inside_cells_and_formulas_stay_inert(tmp_path, save):
    path = save([HEADER, spoiled(category="two\nlines"), spoiled(user_id="=1+1", timestamp="@now")])
    read(path, rejects=tmp_path / "rejects.csv")
    (row,) = rejected(tmp_path / "rejects.csv")
    assert row["line"] == "4"
    assert json.loads(row["detail"]) == {"user_id": "=1+1", "poi_id": "p1", "value": "@now"}


def test_open_quote_spoils_only_its_own_line(save):
    result = read(save(as_text([HEADER]) + 'u,"p,1333476009,35,139,Tokyo,Bar\n' + as_text(ROWS)))
    assert result.events == EXPECTED
    assert result.report.dropped == {"ragged_row": 1}


def test_too_many_bad_rows_stop_the_reading_and_name_the_cause(tmp_path, save):
    def with_bad(count):
        return save([HEADER, *(spoiled(user_id=n, **({"timestamp": "soon"} if n < count else {})) for n in range(100))])

    assert read(with_bad(5)).report.events == 95
    message = refusal(with_bad(6), rejects=tmp_path / "rejects.csv")
    assert "events.csv: 6 of 100 rows cannot be used, more than 5%" in message
    assert "from line 2, have an unreadable time ('soon')" in message and "--time-format" in message
    assert len(rejected(tmp_path / "rejects.csv")) == 6
    assert read(with_bad(6), max_bad_share=0.3).report.events == 94
    assert read(save([HEADER, *ROWS]), save([HEADER, spoiled(timestamp="soon")], "one.csv")).events == EXPECTED


def test_duplicates_do_not_count_as_bad(save):
    assert read(save([HEADER, *ROWS * 5]), max_bad_share=0).report.dropped == {"duplicate": 16}


def test_rejects_never_overwrite_an_input(clean):
    before = clean.read_bytes()
    assert "would overwrite the input" in refusal(clean, rejects=clean)
    assert clean.read_bytes() == before


@pytest.mark.parametrize("rows", [ROWS[:3], ROWS[3:]], ids=["beyond the pole", "in Antarctica"])
def test_swapped_coordinates_stop_with_an_option_that_works(save, rows):
    path = save([["user_id", "poi_id", "timestamp", "lon", "lat", "city", "category"], *rows])
    message = refusal(path)
    assert "look swapped" in message and "--column lat=lon --column lon=lat" in message
    assert read(path, columns={"lat": "lon", "lon": "lat"}).column("lat") == [float(row[3]) for row in rows]


def test_line_limit(save):
    assert read(save([HEADER, spoiled(category="x" * 500_000)])).column("category") == ["x" * 500_000]
    assert "line 2: longer than 1,000,000" in refusal(save([HEADER, spoiled(category="x" * MAX_LINE_CHARACTERS)]))


def test_column_limit(save):
    def with_columns(count):
        extra = [f"x{number}" for number in range(count - len(HEADER))]
        return save([row + extra for row in [HEADER, *ROWS]])

    assert read(with_columns(MAX_COLUMNS)).events == EXPECTED
    assert "more than 2,000 columns" in refusal(with_columns(MAX_COLUMNS + 1))


def test_city_limit(clean, monkeypatch):
    monkeypatch.setattr(cities, "MAX_CITIES", 1)
    assert "2 cities, more than 1. If the wrong column" in refusal(clean)
    assert "2 cities, more than 1. Give a larger --radius-km" in refusal(clean, columns={"city": ""})


def test_swapped_user_position_is_noticed(save):
    message = refusal(save([[*HEADER, "user_lat", "user_lon"], [*ROWS[3], "-73.98", "40.75"]]))
    assert "--column user_lat=user_lon --column user_lon=user_lat" in message
