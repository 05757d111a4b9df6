"""Requests and histories, which are read for a saved model."""

import pandas as pd
import pyarrow as pa
import pytest

from chaml_core.ingest.config import ReadConfig
from chaml_core.ingest.requests import read_requests
from chaml_core.runtime.errors import ChamlError
from chaml_core.serving.matching import KnownPlaces
from reading.support import EXPECTED, HEADER, ROWS, read, us

MOMENT = us("2012-04-03T18:00:09Z")
CATALOGUE = pa.table(
    {
        "city": ["Tokyo", "Tokyo", "New York", "Tokyo", "New York"],
        "poi_id": ["p1", "p2", "p3", "both", "both"],
        "lat": [35.6812, 35.6586, 40.758, 35.7, 40.7],
        "lon": [139.7671, 139.7454, -73.9855, 139.7, -74.0],
        "category": ["Café", "Bar, wine", "Park", None, None],
    }
)


def requests(source, several_cities=False, **settings):
    known = KnownPlaces(CATALOGUE if several_cities else CATALOGUE[:2])
    return [request[:-1] for request in read_requests(source, ReadConfig(**settings), known).requests]


def test_requests_get_the_same_reading_and_keep_their_order(save):
    text = (
        "Requests\r\nRequest ID;City;User ID;Time;User Lat;User Lng\r\n"
        "9;São Paulo;007;03.04.2012 18:00:09;-23,55;-46,63\r\n;;;;;\r\n01;;7;1333476009;;\r\n"
    )
    assert requests(save(text, encoding="cp1252")) == [
        ("9", "São Paulo", "007", MOMENT, None, -23.55, -46.63),
        ("01", None, "7", MOMENT, None, None, None),
    ]


def test_request_never_takes_its_position_from_the_place():
    frame = pd.DataFrame({"id": [1], "user_id": ["u"], "timestamp": [1333476009], "lat": [35.6], "lon": [139.7]})
    assert requests(frame, city="Tokyo") == [("1", "Tokyo", "u", MOMENT, None, None, None)]


def test_local_request_time_takes_its_citys_zone(save):
    path = save("request_id,city,user_id,time\n1,Tokyo,u,2012-04-04 03:00:09\n2,New York,u,2012-04-03 14:00:09\n")
    assert [row[3] for row in requests(path, True, timezone="local")] == [MOMENT, MOMENT]


def test_zone_column_gives_a_requests_offset(save):
    path = save("request_id,user_id,time,tz\n1,u,2012-04-04 03:00:09,Asia/Tokyo\n2,u,2012-04-03 18:00:09,UTC\n")
    assert [row[3:5] for row in requests(path)] == [(MOMENT, 32400), (MOMENT, None)]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("1,u,1333476009,,", "request '1' has an id that appears twice"),
        (",u,1333476009,,", "the request has no request id"),
        (
            "2,,1333476009,,",
            "request '2' has no user id. If the wrong column was taken, give --column requests.user_id",
        ),
        ("2,u,soon,,", "request '2' has an unreadable time ('soon')"),
        ("2,u,1333476009,35.6,", "request '2' has only one of user_lat and user_lon"),
        ("2,u,1333476009,139.7,35.6", "request '2' has an impossible user_lat"),
        ("for-ann,ann,soon,,", "the request has an unreadable time"),
        ("2,u", "the request has cells that do not match"),
    ],
)
def test_bad_request_is_an_error_with_its_line(save, line, cause):
    with pytest.raises(ChamlError) as caught:
        requests(save(f"request_id,user_id,timestamp,user_lat,user_lon\n1,u,1333476009,,\n{line}\n", "requests.csv"))
    assert f"requests.csv, line 3: {cause}" in str(caught.value)


def test_a_request_needs_a_city_if_the_model_has_several(save):
    with pytest.raises(ChamlError, match="line 2: request '1' has no city"):
        requests(save("request_id,user_id,timestamp\n1,u,1333476009\n"), several_cities=True)


def test_no_requests(save):
    assert requests(save("request_id,user_id,timestamp\n")) == []
    with pytest.raises(ChamlError, match="is empty"):
        requests(save(""))


def test_history_borrows_from_the_catalogue(save):
    extra = [["u", "unheard of", ROWS[0][2]], ["u", "both", ROWS[0][2]]]
    result = read(save([row[:3] for row in [HEADER, *ROWS, *extra]]), known_places=CATALOGUE)
    assert result.events == EXPECTED
    assert result.report.dropped == {"unknown_place": 1, "ambiguous_place": 1}


def test_history_goes_to_the_models_cities(save):
    rows = [
        ["u", "both", 1333476009, 40.7, -74.0, ""],
        ["u", "p1", 1333476009, 35.6812, 139.7671, "Chiyoda"],
        ["u", "new", 1333476009, 35.69, 139.7, "Shinjuku"],
        ["u", "labelled", 1333476009, 48.85, 2.35, "Paris"],
        ["u", "nowhere", 1333476009, 48.85, 2.35, ""],
    ]
    result = read(save([HEADER[:6], *rows]), known_places=CATALOGUE)
    assert result.by_place("city") == {"both": "New York", "p1": "Tokyo", "new": "Tokyo", "labelled": "Paris"}
    assert result.report.dropped == {"outside_model": 1}


@pytest.mark.parametrize("content", ["", ",,\n \n", "user_id,poi_id,timestamp\n"])
def test_history_may_be_empty(save, content):
    result = read(save(content), known_places=CATALOGUE)
    assert (result.events, result.report.first, result.report.dropped) == ([], None, {})


def test_events_to_test_on_stay_in_the_city_that_they_name():
    twin = CATALOGUE[:1].set_column(0, "city", [["Twin"]])
    visits = pd.DataFrame(ROWS[:2], columns=HEADER)
    for known in (pa.concat_tables([CATALOGUE, twin]), CATALOGUE):
        found = read(visits, visits.assign(city="Twin", user_id="bob"), known_places=known)
        assert found.column("city") == ["Tokyo", "Tokyo", "Twin", "Twin"]


def test_history_takes_the_models_spelling_of_a_city(save):
    result = read(save("user_id,poi_id,time,city\nu,both,1333476009,new york\n"), known_places=CATALOGUE)
    assert (result.column("city"), result.column("lat")) == (["New York"], [40.7])


def test_history_that_the_model_cannot_match_gets_a_warning(save):
    result = read(save("user_id,poi_id,time\nu,101.0,1333476009\n"), known_places=CATALOGUE)
    assert "most rows have a place that the model lacks, such as '101.0'" in result.notes


def test_swapped_request_position_stops_with_an_option_that_works(save):
    path = save("request_id,user_id,time,user_lat,user_lon\n1,u,1333476009,-73.98,40.75\n")
    with pytest.raises(ChamlError, match=r"look swapped.*--column requests\.user_lat=user_lon"):
        requests(path)
    columns = {"requests.user_lat": "user_lon", "requests.user_lon": "user_lat"}
    assert requests(path, columns=columns)[0][5:] == (40.75, -73.98)
