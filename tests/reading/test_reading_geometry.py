"""A point in one column, nested columns, and the open place tables."""

import json

import duckdb
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pyproj
import pytest
import shapely

from reading.support import EXPECTED, HEADER, ROWS, read, refusal

PLAIN = pd.DataFrame(ROWS, columns=HEADER).drop(columns=["lat", "lon"])
POINTS = [shapely.Point(float(row[4]), float(row[3])) for row in ROWS]
MERCATOR = [shapely.Point(*pyproj.Transformer.from_crs(4326, 3857, always_xy=True).transform(p.x, p.y)) for p in POINTS]
VISITS = [["user_id", "poi_id", "timestamp"], ["ann", "a", "2024-03-14T09:00Z"], ["ann", "b", "2024-03-14T10:00Z"]]
SPELLINGS = {
    "WKT": lambda point: point.wkt,
    "lower case": lambda point: f" point({point.x} {point.y}) ",
    "with a height": lambda point: f"POINT Z ({point.x} {point.y} 12)",
    "EWKT": lambda point: f"SRID=4326;{point.wkt}",
    "hex WKB": lambda point: point.wkb_hex,
    "PostGIS": lambda point: shapely.to_wkb(shapely.set_srid(point, 4326), hex=True, include_srid=True, byte_order=0),
    "GeoJSON": shapely.to_geojson,
    "a Python dict": lambda point: str({"type": "Point", "coordinates": [point.x, point.y]}),
    "a footprint": lambda point: point.buffer(1e-4).wkt,
}


def is_right(reading):
    return [(*row[:3], round(row[3], 6), round(row[4], 6), *row[5:]) for row in reading.events] == EXPECTED


def parquet(path, geo=None, **columns):
    table = pa.table({name: PLAIN[name] for name in PLAIN} | columns)
    pq.write_table(table.replace_schema_metadata(geo and {"geo": json.dumps(geo)}), path)
    return path


@pytest.mark.parametrize("spell", SPELLINGS.values(), ids=SPELLINGS)
def test_a_point_as_text_is_found_under_any_name(spell, save):
    rows = PLAIN.assign(geom=list(map(spell, POINTS)))
    likely = save(rows[:2].to_csv(index=False, sep=";"))
    unlikely = save(rows[2:].rename(columns={"geom": "Standort"}).to_csv(index=False, sep=";"), "more.csv")
    assert is_right(read(likely, unlikely))


def test_points_in_parquet_and_dataframes(tmp_path):
    file, wkb = tmp_path / "events.parquet", [point.wkb for point in POINTS]
    assert is_right(read(parquet(file, geometry=wkb)))
    assert is_right(read(parquet(file, place=[shapely.geometry.mapping(point) for point in POINTS])))
    assert is_right(read(parquet(file, location=[{"lng": point.x, "lat": point.y} for point in POINTS])))
    native = {"primary_column": "spot", "columns": {"spot": {"encoding": "point"}}}
    assert is_right(read(parquet(file, native, spot=[{"x": point.x, "y": point.y} for point in POINTS])))
    for cells in (wkb, POINTS, [shapely.geometry.mapping(point) for point in POINTS]):
        assert is_right(read(PLAIN.assign(geometry=cells)))


def test_a_stated_reference_system_is_converted_and_a_missing_one_refused(tmp_path, save):
    geo = {"primary_column": "main", "columns": {"main": {"crs": pyproj.CRS(3857).to_json_dict()}, "geom": {}}}
    wkb = [point.wkb for point in MERCATOR]
    assert is_right(read(parquet(tmp_path / "events.parquet", geo, main=wkb, geom=wkb[::-1])))
    assert is_right(read(PLAIN.assign(geom=[f"SRID=3857;{point.wkt}" for point in MERCATOR])))
    assert "impossible coordinates" in refusal(PLAIN.assign(geom=wkb))
    assert "'EPSG:1' is unknown" in refusal(PLAIN.assign(geom="SRID=1;POINT (1 2)"))


def test_duckdbs_geometry_type_in_its_own_file_and_in_parquet(tmp_path):
    with duckdb.connect(tmp_path / "log.duckdb") as database:
        database.register("rows", PLAIN.assign(wkt=[point.wkt for point in POINTS]))
        database.execute("CREATE TABLE visits AS SELECT * EXCLUDE (wkt), wkt::GEOMETRY AS spot_at FROM rows")
        database.execute(f"COPY visits TO '{tmp_path}/log.parquet' (GEOPARQUET_VERSION 'NONE')")
    assert is_right(read(tmp_path / "log.duckdb")) and is_right(read(tmp_path / "log.parquet"))


def test_geojson_as_a_collection_and_as_lines(save):
    def features(points):
        return [
            {"type": "Feature", "geometry": shapely.geometry.mapping(point), "properties": row}
            for point, row in zip(points, PLAIN.to_dict("records"), strict=True)
        ]

    whole = {"type": "FeatureCollection", "features": features(POINTS)}
    projected = whole | {"crs": {"properties": {"name": "urn:ogc:def:crs:EPSG::3857"}}, "features": features(MERCATOR)}
    lines = [json.dumps(feature) + "\n" for feature in features(POINTS)]
    for text in (json.dumps(whole), json.dumps(projected, indent=2), "".join(lines), "\x1e" + "\x1e".join(lines)):
        assert is_right(read(save(text, "events.geojson")))
    assert "not a whole GeoJSON" in refusal(save(json.dumps(whole)[:-9]))


def test_two_bare_numbers_are_read_only_in_a_stated_order(save):
    pairs = [f"({point.y}, {point.x})" for point in POINTS]
    assert is_right(read(PLAIN.assign(lat_lng=pairs)))
    assert is_right(read(PLAIN.assign(lat_lng=pairs, user_location=pairs)))
    unclear = save(PLAIN.assign(location=pairs).to_csv(index=False))
    assert "--column 'lat=first of location' --column 'lon=second of location'" in refusal(unclear)
    assert is_right(read(unclear, columns={"lat": "first of location", "lon": "second of location"}))


def test_the_users_own_point_a_second_point_and_a_broken_one():
    wkt = [point.wkt for point in POINTS]
    found = read(PLAIN.assign(geom=wkt, user_location="POINT (139.7 35.6)"))
    assert is_right(found) and set(found.column("user_lat")) == {35.6}
    assert "--column 'lat=lat of start_point'" in refusal(PLAIN.assign(start_point=wkt, end_point=wkt))
    assert is_right(read(PLAIN.assign(start_point=wkt[::-1], end=wkt), columns={"lat": "end", "lon": "end"}))
    spoiled = PLAIN[:2].assign(user_id="b", geom=["POINT (1", "POINT EMPTY"])
    broken = read(pd.concat([PLAIN.assign(geom=wkt), spoiled]), max_bad_share=0.5)
    assert is_right(broken) and broken.report.dropped == {"no_coordinates": 1, "unreadable_coordinates": 1}


def test_overtures_places_need_no_option(tmp_path, save):
    places = {
        "id": ["a", "b"],
        "geometry": [shapely.Point(16.37, 48.21).wkb, shapely.Point(16.38, 48.2).wkb],
        "names": [{"primary": "Sperl", "common": None}, {"primary": "Kino", "common": "Cinema"}],
        "categories": [{"alternate": ["bakery"], "primary": "cafe"}, {"alternate": None, "primary": "cinema"}],
        "brand": [{"names": {"primary": "Chain"}}, None],
        "basic_category": ["food", "arts"],
        "operating_status": ["open", "permanently_closed"],
    }
    (folder := tmp_path / "overture/theme=places/type=place").mkdir(parents=True)
    pq.write_table(pa.table(places), folder / "part-0.zstd.parquet")
    assert read(save(VISITS), places=tmp_path / "overture").listed == [
        ("Vienna", "a", 48.21, 16.37, "cafe", "Sperl", False),
        ("Vienna", "b", 48.2, 16.38, "cinema", "Kino", True),
    ]
    named = read(save(VISITS), places=folder, columns={"places.name": "brand.names.primary"})
    assert [place[5] for place in named.listed] == ["Chain", None]


def test_foursquares_places_need_no_option(tmp_path, save):
    places = {
        "fsq_place_id": ["a", "b"],
        "name": ["Sperl", "Kino"],
        "latitude": [48.21, 48.2],
        "longitude": [16.37, 16.38],
        "date_closed": [None, "2023-01-05"],
        "fsq_category_ids": [["1"], ["2", "3"]],
        "fsq_category_labels": [["Dining > Cafe, Coffee, and Tea House"], ["Bar", "Arts > Cinema"]],
    }
    pq.write_table(pa.table(places), tmp_path / "places.parquet")
    assert read(save(VISITS), places=tmp_path / "places.parquet").listed == [
        ("Vienna", "a", 48.21, 16.37, "Dining > Cafe, Coffee, and Tea House", "Sperl", False),
        ("Vienna", "b", 48.2, 16.38, "Arts > Cinema, Bar", "Kino", True),
    ]


def test_a_place_table_with_no_point_is_the_one_blamed(save):
    assert "--column places.lat=NAME" in refusal(save(VISITS), places=save("poi_id,name\na,Sperl\n", "places.csv"))


def test_a_struct_moves_no_other_column(tmp_path):
    table = pa.table(
        {"device": [{"os": "a", "make": "b"}] * 4} | dict(zip("abcdefg", zip(*ROWS, strict=True), strict=True))
    )
    pq.write_table(table, tmp_path / "events.parquet")
    assert is_right(read(tmp_path / "events.parquet", columns={role: str(at) for at, role in enumerate(HEADER, 2)}))


@pytest.mark.parametrize(
    ("column", "text"),
    [
        ("placeLocation", "geo:-33.5,151.25;u=30"),
        ("latLng", "-33.5°, 151.25°"),
        ("spot", "33.5° S, 151.25° E"),
        ("spot", "33°30'00\"S 151°15'E"),
        ("spot", "lat/lng: (-33.5,151.25)"),
    ],
)
def test_points_as_phones_and_people_write_them(column, text):
    (row,) = read(PLAIN[:1].assign(**{column: text}), columns={"lat": column, "lon": column}).rows
    assert (row["lat"], row["lon"]) == (-33.5, 151.25)


@pytest.mark.parametrize(("text", "cause"), [("downtown", "are not points"), ("35.6, 139.7", "lat=first of spot")])
def test_a_column_that_gives_no_points_is_refused_for_its_values(text, cause):
    assert cause in refusal(PLAIN.assign(spot=text), columns={"lat": "spot", "lon": "spot"})
