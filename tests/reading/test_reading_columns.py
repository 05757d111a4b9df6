"""Which column fills which role."""

import pytest

from chaml_core.ingest.roles import EVENTS, RoleFinder
from reading.support import EXPECTED, HEADER, ROWS, read, refusal


@pytest.mark.parametrize(
    "header",
    [
        "User ID,Venue ID,TimeStamp,Latitude,Longitude,City,Category",
        "userid,location_id,checkin_time,lat,lng,city_name,venue_category",
        "uid,placeId,created_at,LAT,LONG,town,theme",
        "customer-id,business_id,Date/Time,Latitude (deg),Longitude (deg),venue_city,categories",
        "user_id:token,item_id:token,timestamp:float,latitude:float,longitude:float,city:token,category:token",
    ],
)
def test_usual_names(header):
    found, notes = RoleFinder(EVENTS, {}).assign("file", ["rating", *header.split(","), "photo_id"])
    assert found == {role: position for position, role in enumerate(HEADER, 1)}
    assert notes == []


def test_renamed_columns_need_a_map_and_the_message_says_so(save):
    path = save([["Wer", "Wo", "Wann", "Breite", "Länge", "Stadt", "Art"], *ROWS])
    message = refusal(path)
    assert "events.csv has no column for user_id, poi_id, timestamp" in message
    assert "'Wer'" in message and "--column user_id=NAME" in message
    names = ["wer", "Wo", "Wann", "Breite", "Länge", "Stadt", "Art"]
    assert read(path, columns=dict(zip(HEADER, names, strict=True))).events == EXPECTED


def test_positions_map_a_file_with_no_header(save):
    columns = {role: str(position) for position, role in enumerate(HEADER, 1)}
    assert read(save(ROWS), columns=columns).events == EXPECTED


def test_two_equal_candidates_stop_with_the_option_that_settles_it(save):
    path = save([["user_id", "venue_id", *HEADER[2:], "place_id"], *([*row, "other"] for row in ROWS)])
    assert "'venue_id', 'place_id' could each be poi_id. Choose one: --column poi_id=venue_id" in refusal(path)
    assert read(path, columns={"poi_id": "venue_id"}).events == EXPECTED


def test_repeated_name_is_settled_by_position(save):
    path = save([[*HEADER, "lat"], *([*row, "1"] for row in ROWS)])
    assert "--column lat=4" in refusal(path)
    assert read(path, columns={"lat": "4"}).events == EXPECTED


def test_weaker_candidate_is_mentioned(save):
    result = read(save([["Venue ID", *HEADER], *(["other", *row] for row in ROWS)]))
    assert result.events == EXPECTED
    assert "could also be 'Venue ID'. For that, give --column 'poi_id=Venue ID'" in result.notes


def test_empty_name_switches_a_role_off(clean):
    assert read(clean, columns={"category": ""}).column("category") == [None] * 4


def test_mistakes_in_the_map(clean):
    assert "Did you mean 'user_id'" in refusal(clean, columns={"userid": "x"})
    assert "has no column 'Member' for user_id" in refusal(clean, columns={"user_id": "Member"})


def test_missing_coordinates(save):
    assert "--places FILE" in refusal(save([row[:3] for row in [HEADER, *ROWS]]))
    assert "no column for lon" in refusal(save([row[:4] for row in [HEADER, *ROWS]]))


def test_user_position_is_kept_apart_from_the_place(save):
    positions = [["35.1", "139.1"], ["", ""], ["0", "0"], ["40.7", "-74"]]
    rows = [row + position for row, position in zip(ROWS, positions, strict=True)]
    result = read(save([[*HEADER, "User Latitude", "user_lng"], *rows]))
    assert result.events == EXPECTED
    assert result.column("user_lat") == [35.1, None, None, 40.7]
    assert result.column("user_lon") == [139.1, None, None, -74]
    assert "unusable user_lat and user_lon: 1" in result.notes


@pytest.mark.parametrize(
    ("line", "layout", "category"),
    [
        ("007\t2012-04-03T18:00:09Z\t35.68\t139.76\t42", "SNAP Gowalla or Brightkite", None),
        ("007\t42\t4bf5\tBar\t35.68\t139.76\t540\tTue Apr 03 18:00:09 +0000 2012", "Foursquare TSMC2014", "Bar"),
    ],
)
def test_headerless_layouts(save, line, layout, category):
    result = read(save(line), city="Tokyo")
    assert result.events == [("007", "42", 1333476009_000000, 35.68, 139.76, "Tokyo", category)]
    assert result.report.files[0].layout == layout


def test_foursquare_global_layout(save):
    venue = "4b0588f1f964a52079c522e3"
    places = save(f"{venue}\t35.68\t139.76\tBar\tJP\n", "pois.txt")
    result = read(save(f"007\t{venue}\tTue Apr 03 18:00:09 +0000 2012\t540\n"), places=places, city="Tokyo")
    assert result.events == [("007", venue, 1333476009_000000, 35.68, 139.76, "Tokyo", "Bar")]
