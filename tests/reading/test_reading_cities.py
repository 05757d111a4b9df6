"""Cities, metropolitan areas and the place table."""

import pandas as pd
import pyarrow as pa
import pytest

from chaml_core.ingest.config import ReadConfig
from chaml_core.ingest.events import read_events
from chaml_core.pipeline.event_tables import read_event_tables
from chaml_core.pipeline.stage import Runner
from chaml_core.storage.cache import Cache
from reading.support import EXPECTED, HEADER, ROWS, read, refusal

POINTS = {
    "manhattan": (40.758, -73.985),
    "midtown": (40.754, -73.984),
    "brooklyn": (40.678, -73.944),
    "queens": (40.728, -73.795),
    "shibuya": (35.659, 139.700),
    "shinjuku": (35.690, 139.700),
}
NEW_YORK = ["manhattan", "midtown", "brooklyn", "queens"]


@pytest.fixture
def labelled(save):
    """A file of one visit to each place, under the city given."""
    return lambda cities, points=POINTS: save(
        [HEADER[:6], *(["u", place, 1333476009, *points[place], city] for place, city in cities.items())]
    )


def test_no_city_column_gives_named_areas(save):
    result = read(save([HEADER[:5], *(["u", place, 1333476009, *point] for place, point in POINTS.items())]))
    assert result.by_place("city") == {place: "New York City" if place in NEW_YORK else "Tokyo" for place in POINTS}
    assert "grouped into 2 areas with a radius of 50 km" in result.notes


def test_radius_sets_the_size_of_an_area(labelled):
    cities = read(labelled(dict.fromkeys(NEW_YORK, "")), radius_km=5).by_place("city")
    assert cities["manhattan"] == cities["midtown"]
    assert len(set(cities.values())) == 3


def test_districts_are_merged_unless_refused(labelled):
    labels = {place: place.title() for place in POINTS}
    merged = read(labelled(labels))
    assert set(merged.column("city")) == {"New York City", "Tokyo"}
    assert "look like districts" in merged.notes
    assert read(labelled(labels), group_cities="never").by_place("city") == labels


def test_twin_cities_stay_apart_unless_asked(labelled):
    labels = {"manhattan": "NYC", "midtown": "NYC", "brooklyn": "Brooklyn", "shibuya": "Tokyo"}
    kept = read(labelled(labels))
    assert kept.by_place("city") == labels
    assert "'Brooklyn' lies within 25 km of a larger city" in kept.notes
    assert read(labelled(labels), group_cities="always").by_place("city") == labels | {"brooklyn": "NYC"}


def test_empty_city_goes_to_the_city_nearby_or_a_new_area(labelled):
    result = read(labelled({"manhattan": "NYC", "brooklyn": "", "queens": "NULL", "shibuya": ""}))
    assert result.by_place("city") == {"manhattan": "NYC", "brooklyn": "NYC", "queens": "NYC", "shibuya": "Tokyo"}


def test_area_spans_the_date_line_and_a_remote_one_is_named_by_position(labelled):
    points = {"west": (-16.8, 179.99), "east": (-16.8, -179.99), "desert": (-25.0, 127.0)}
    cities = read(labelled(dict.fromkeys(points, ""), points)).by_place("city")
    assert cities["west"] == cities["east"]
    assert cities["desert"] == "Area 25.00S 127.00E"


def test_city_option_overrides_the_column(clean):
    result = read(clean, city="東京")
    assert result.column("city") == ["東京"] * 4
    assert "The city column is ignored" in result.notes


@pytest.fixture
def place_rows():
    return [["ID", *HEADER[3:]], *([row[1], *row[3:]] for row in ROWS[1:])]


def test_place_table_supplies_columns_and_unvisited_places(save, place_rows):
    places = save([*place_rows, ["new", "35.7", "139.8", "Tokyo", "Zoo"]], "places.csv")
    result = read(save([row[:3] for row in [HEADER, *ROWS]] + [["u", "p9", ROWS[0][2]]]), places=places)
    assert result.events == EXPECTED
    assert ("Tokyo", "new", 35.7, 139.8, "Zoo", None, None) in result.listed
    assert (result.report.places, result.report.listed_places) == (3, 4)
    assert result.report.dropped == {"unlisted_place": 1}


def test_place_ids_need_be_unique_only_within_a_city(save):
    places = save("poi_id,lat,lon,city\n1,35.68,139.76,Tokyo\n1,40.75,-73.98,NYC\n", "places.csv")
    events = save("user_id,poi_id,time,city\na,1,1333476009,Tokyo\nb,1,1333476009,NYC\nc,1,1333476009,\n")
    result = read(events, places=places)
    assert result.column("lat") == [35.68, 40.75]
    assert result.report.places == 2
    assert result.report.dropped == {"ambiguous_place": 1}


def test_place_table_has_its_own_column_map_and_losses(save, place_rows):
    rows = [["Nr", *HEADER[3:]], *place_rows[1:], place_rows[1], ["bad", "", "", "Tokyo", ""]]
    events, places = save([row[:3] for row in [HEADER, *ROWS]]), save(rows, "places.csv")
    assert "--column places.poi_id=NAME" in refusal(events, places=places)
    result = read(events, places=places, columns={"places.poi_id": "Nr"})
    assert result.events == EXPECTED
    assert result.report.dropped_places == {"duplicate": 1, "no_coordinates": 1}


def test_spellings_of_one_city_are_joined(labelled):
    spellings = ["São Paulo", "São Paulo", "SÃO PAULO", "Sao Paulo.", "Ｓａｏ Ｐａｕｌｏ"]
    labels = {f"p{number}": name for number, name in enumerate(spellings)} | {"far": "são paulo"}
    path = labelled(labels, dict.fromkeys(labels, (-23.55, -46.63)) | {"far": (-3.1, -60.0)})
    result = read(path)
    assert result.by_place("city") == dict.fromkeys(labels, "São Paulo") | {"far": "são paulo"}
    assert "Spellings of one city are joined" in result.notes
    assert read(path, group_cities="never").by_place("city") == labels


def test_place_table_may_spell_the_city_another_way(save):
    places = save("poi_id,lat,lon,city\np,35.68,139.76,TOKYO\n", "places.csv")
    events = save("user_id,poi_id,time,city\na,p,1333476009,Tokyo\nb,p,1333476009,Tokyo\n")
    result = read(events, places=places)
    assert (result.column("lat"), result.listed) == ([35.68] * 2, [("Tokyo", "p", 35.68, 139.76, None, None, None)])


def test_one_name_for_two_towns_gets_a_warning(labelled):
    points = {"oregon": (45.52, -122.68), "maine": (43.66, -70.26), "seattle": (47.6, -122.33)}
    path = labelled({"oregon": "Portland", "maine": "Portland", "seattle": "Seattle"}, points)
    assert "Many places of 'Portland' lie over 200 km" in read(path).notes
    assert len(set(read(path, group_cities="always").column("city"))) == 3


@pytest.mark.parametrize(
    ("content", "cause"),
    [("", "places.csv has no rows"), ("poi_id,lat,lon\np1,north,east\n", "places.csv: 1 of 1 rows cannot be used")],
)
def test_fault_in_the_place_table_is_not_blamed_on_the_events(save, content, cause):
    assert cause in refusal(save([row[:3] for row in [HEADER, *ROWS]]), places=save(content, "places.csv"))


def visited(*sites, city=None):
    """One visit to each place. A site is a longitude on the 45th parallel, about 79 km a degree, and its places."""
    rows = [(f"{lon}/{n}", 45 + n / 100, lon) for lon, places in sites for n in range(places)]
    return pd.DataFrame(rows, columns=["poi_id", "lat", "lon"]).assign(user_id="u", timestamp=1333476009, city=city)


def cities_by_lon(events, champion=None, **settings):
    known = None if champion is None else pa.Table.from_pandas(champion.assign(category="Bar"))
    with read_events([events], ReadConfig(**settings), known) as log:
        return dict(log.connection.sql("SELECT lon, string_agg(DISTINCT city) FROM events GROUP BY lon").fetchall())


def test_a_city_keeps_the_champions_spelling():
    champion = visited((7.7, 3), city="Torino")
    assert cities_by_lon(visited((7.7, 3), city="TORINO"), champion) == {7.7: "Torino"}
    assert cities_by_lon(visited((7.7, 3)), champion, city="torino") == {7.7: "Torino"}
    assert cities_by_lon(visited((7.7, 3), city="Other"), champion) == {7.7: "Other"}


def test_an_area_keeps_its_name_when_it_grows_splits_or_runs_into_another():
    west, east = visited((7.2, 3), (7.7, 5), city="West"), visited((8.6, 4), city="East")
    both = pd.concat([west, east])
    split = visited((7.2, 3), (7.7, 5), (8.1, 9), (12.0, 2))
    alone = cities_by_lon(split)
    assert alone[7.2] != alone[7.7]
    assert cities_by_lon(split, west) == {7.2: "West", 7.7: "West", 8.1: "West", 12.0: alone[12.0]}
    merged = visited((7.7, 5), (8.1, 9), (8.6, 4))
    assert len(set(cities_by_lon(merged).values())) == 1
    assert cities_by_lon(merged, both) == {7.7: "West", 8.1: "West", 8.6: "East"}
    assert cities_by_lon(visited((8.65, 2)), both) == {8.65: "East"}


def test_labels_are_districts_or_cities_as_the_champion_took_them():
    towns = [visited((7.7 + n / 20, 5 - n), city=name) for n, name in enumerate("ABC")]
    log = pd.concat(towns)
    assert len(set(cities_by_lon(log).values())) == 1
    assert set(cities_by_lon(log, pd.concat(towns[:2])).values()) == set("ABC")
    assert set(cities_by_lon(log, log, group_cities="always").values()) == {"A"}
    assert set(cities_by_lon(pd.concat(towns[:2])).values()) == set("AB")
    assert set(cities_by_lon(pd.concat(towns[:2]), log.assign(city="Metro")).values()) == {"Metro"}


def test_the_cached_reading_depends_on_the_champions_places_and_not_on_their_order(tmp_path, save):
    path, runner = save(visited((7.7, 3), city="TORINO").to_csv(index=False)), Runner(Cache(tmp_path / "cache"))
    known = pa.Table.from_pandas(visited((7.7, 3), city="Torino").assign(category="Bar"))
    readings = [
        read_event_tables(runner, [path], ReadConfig(), known_places=places)
        for places in (None, known, known.take([2, 0, 1]))
    ]
    assert [(one.cities, one.entry.reused) for one in readings] == [
        (["TORINO"], False),
        (["Torino"], False),
        (["Torino"], True),
    ]
