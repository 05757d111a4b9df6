"""The forms of a time, its zone, and local time at the place."""

import json
import os
import subprocess
import sys
from datetime import UTC, datetime

import numpy as np
import pytest

from chaml_core.data.zones import offset_seconds, utc_offsets
from chaml_core.ingest.config import ReadConfig
from chaml_core.ingest.events import read_events
from chaml_core.storage.database import statement
from reading.support import HEADER, read, refusal, us

MOMENT = us("2012-04-03T18:00:09Z")
TOKYO, NEW_YORK = ["35.68", "139.76", "Tokyo"], ["40.75", "-73.98", "New York"]


@pytest.fixture
def visits(save):
    """A file of one visit for each time, at a place that is named after its text."""
    return lambda *times: save([HEADER[:6], *(["u", time, time, *TOKYO] for time in times)])


def test_forms_of_one_moment(visits):
    forms = [
        "2012-04-03T18:00:09Z",
        "2012-04-03 18:00:09",
        "2012-04-03T18:00:09.000Z",
        "2012-04-04T03:00:09+09:00",
        "2012-04-03 14:00:09-04",
        "2012-04-03 23:30:09 +0530",
        "2012-04-03 18:00:09 UTC",
        "2012-04-04T03:00:09+09:00[Asia/Tokyo]",
        "2012/4/3 18:00:09",
        "2012年4月3日 18:00:09",
        "20120403T180009Z",
        "20120403180009",
        "1333476009",
        "1333476009.0",
        "1333476009000",
        "1333476009000000",
        "1.333476009e9",
        "41002.750104",
        "Tue Apr 03 18:00:09 +0000 2012",
        "Tue, 03 Apr 2012 18:00:09 GMT",
        "Tue Apr 03 2012 14:00:09 GMT-0400 (Eastern Daylight Time)",
        "April 3, 2012 at 6:00:09\u202fPM",
        "Tues. 3 April 2012 11:30:09 pm GMT+5:30",
        "2012/04/04 03:00:09 UTC+9",
        "03-Apr-12 18:00:09",
        "03.04.2012 18:00:09",
    ]
    assert read(visits(*forms), trust=["ids"]).by_place("time_us") == dict.fromkeys(forms, MOMENT)


def test_fractions_noon_and_midnight(visits):
    expected = {
        "2012-04-03T18:00:09.123456Z": MOMENT + 123456,
        "1333476009123": MOMENT + 123000,
        "1333476009,5": MOMENT + 500000,
        "2012-04-03 12:05 AM": us("2012-04-03T00:05Z"),
        "2012-04-03 12:05 PM": us("2012-04-03T12:05Z"),
        "2012-04-03 0:05 a.m.": us("2012-04-03T00:05Z"),
        "2012-04-03 24:00": us("2012-04-04T00:00Z"),
        "2012/04/03 18:00:09,1234567": MOMENT + 123457,
    }
    assert read(visits(*expected)).by_place("time_us") == expected


def test_what_only_resembles_a_time_is_dropped(visits):
    near_misses = ["12-04-03 18:00", "2012/04/03 18:00:0", "2012/04/03 18:00-20:00", "2012/04/03 13:00 PM", "2012043"]
    result = read(visits("2012/04/03 18:00:09", *near_misses), max_bad_share=1)
    assert result.report.dropped == {"unreadable_time": len(near_misses)}


@pytest.mark.parametrize(
    ("proof", "order", "moment"),
    [("26/05/2012 10:00", "day", "2012-04-03T18:00Z"), ("5/26/2012 10:00", "month", "2012-03-04T18:00Z")],
)
def test_one_date_settles_the_column(visits, proof, order, moment):
    result = read(visits("03/04/2012 6:00 PM", "03/04/12 18:00", proof))
    assert result.column("time_us") == [us(moment), us(moment), us("2012-05-26T10:00Z")]
    assert f"read {order} first" in result.notes


def test_ambiguous_dates_ask_for_a_format_that_works(visits):
    path = visits("03/04/2012 6:00:09 PM")
    message = refusal(path)
    assert "line 2 has '03/04/2012 6:00:09 PM'" in message
    assert "--time-format '%d/%m/%Y %I:%M:%S %p' for day first" in message
    assert read(path, time_format="%d/%m/%Y %I:%M:%S %p").column("time_us") == [MOMENT]
    assert read(path, time_format="%m/%d/%Y %I:%M:%S %p").column("time_us") == [us("2012-03-04T18:00:09Z")]


def test_contradicting_dates_name_both_lines(visits):
    message = refusal(visits("26/05/2012 10:00", "05/27/2012 10:00"))
    assert "line 2 has '26/05/2012 10:00'" in message and "line 3 has '05/27/2012 10:00'" in message


def test_date_and_time_in_two_columns(save):
    path = save([["user", "place", "Date", "Time", "lat", "lon", "city"], ["u", "p", "2012-04-03", "18:00:09", *TOKYO]])
    assert read(path).column("time_us") == [MOMENT]


@pytest.mark.parametrize(
    ("timezone", "hours", "note"),
    [(None, (0, 0), "as UTC"), ("local", (9, -4), "as local time"), ("europe/paris", (2, 2), "in europe/paris")],
)
def test_times_with_no_zone(save, timezone, hours, note):
    rows = [["u", "a", "2012-04-03 18:00:09", *TOKYO], ["u", "b", "2012-04-03 18:00:09", *NEW_YORK]]
    result = read(save([HEADER[:6], *rows, ["u", "c", "2012-04-03T18:00:09Z", *TOKYO]]), timezone=timezone)
    assert result.column("time_us") == [MOMENT - hour * 3600_000000 for hour in (*hours, 0)]
    assert f"Times state no zone, and are read {note}" in result.notes


@pytest.mark.parametrize(("name", "hours"), [("time", 9), ("utc_time", 0)])
def test_zone_column_applies_unless_the_time_is_named_utc(save, name, hours):
    rows = [["u", zone, "2012-04-03 18:00:09", *TOKYO, zone] for zone in ("Asia/Tokyo", "+09:00", "540", "9")]
    result = read(save([["user_id", "poi_id", name, "lat", "lon", "city", "timezone"], *rows]))
    assert result.column("time_us") == [MOMENT - hours * 3600_000000] * 4


def test_offsets_as_people_write_them():
    expected = {"Z": 0, "GMT-0500": -18000, "+05:45": 20700, "5,5": 19800, "-300": -18000, "32400": 32400, "CST": None}
    assert {text: offset_seconds(text) for text in expected} == expected


def test_mistaken_time_settings(visits):
    path = visits("2012-04-03 18:00:09")
    assert "Did you mean 'Asia/Tokyo'" in refusal(path, timezone="Asia/Tokio")
    assert "is not a strptime format" in refusal(path, time_format="%Q")


def test_dates_without_a_time_of_day_get_a_warning(visits):
    assert "Every time is midnight" in read(visits("2012-04-03", "2012-04-04")).notes


@pytest.mark.parametrize("order", ["CBAB", "BABC"])
def test_visits_a_second_apart_keep_their_order_and_ties_are_fixed(save, order):
    # These three times are one value in float32.
    times = {"A": 1700000000, "B": 1700000001, "C": 1700000030, "D": 1700000030}
    places = ["D", *order] if order[0] == "C" else [*order, "D"]
    with read_events([save([HEADER[:6], *(["u", p, times[p], *TOKYO] for p in places)])], ReadConfig()) as log:
        history = log.connection.sql(statement("samples/histories")).select("poi_id, time_us, earlier").fetchall()
    assert history == [(p, times[p] * 10**6, earlier) for p, earlier in zip("ABCD", (0, 1, 2, 2), strict=True)]
    assert log.report.dropped == {"duplicate": 1}


_PRINT_TIMES = """
import json, sys
from chaml_core.ingest.config import ReadConfig
from chaml_core.ingest.events import read_events
with read_events(sys.argv[1:], ReadConfig()) as log:
    times = log.connection.sql("SELECT time_us // 1000000, utc_offset FROM events ORDER BY poi_id").fetchall()
print(json.dumps(times))
"""


def test_local_hour_ignores_the_hosts_zone(save):
    rows = [
        ["u", "a", "2012-04-03T18:00:09Z", *TOKYO],
        ["u", "b", "2012-04-03T18:00:09Z", *NEW_YORK],
        ["u", "c", "2012-11-04T05:30:00Z", *NEW_YORK],
        ["u", "d", "2012-11-04T06:30:00Z", *NEW_YORK],
        ["u", "e", "2012-04-03 18:00:09", *NEW_YORK],
    ]
    # DuckDB takes the host's zone once in a process.
    command = [sys.executable, "-c", _PRINT_TIMES, save([HEADER[:6], *rows])]
    times = json.loads(subprocess.check_output(command, env=os.environ | {"TZ": "Asia/Kolkata"}))
    local = [datetime.fromtimestamp(seconds + offset, UTC).strftime("%a %H") for seconds, offset in times]
    assert local == ["Wed 03", "Tue 14", "Sun 01", "Sun 01", "Tue 14"]
    assert times[3][0] - times[2][0] == 3600


def test_utc_offsets_follow_the_change_of_clocks():
    times = np.array([us("2012-11-04T06:00:00Z"), us("2012-11-04T05:59:59Z"), MOMENT])
    assert utc_offsets(40.75, -73.98, times).tolist() == [-18000, -14400, -14400]
    assert utc_offsets(27.7, 85.3, times).tolist() == [20700] * 3


def test_zone_abbreviation_gets_a_warning_whose_advice_works(visits):
    path = visits("2012-04-03 19:00:09 BST")
    assert "BST is Bangladesh" in read(path, time_format="%Y-%m-%d %H:%M:%S %Z").notes
    assert read(path, time_format="%Y-%m-%d %H:%M:%S BST", timezone="Europe/London").column("time_us") == [MOMENT]
