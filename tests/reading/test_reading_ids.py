"""A visit counts once, a word for no value is none, and one thing has one id."""

from uuid import UUID

import pandas as pd
import pyarrow as pa
import pytest

from chaml_core.data.labels import plain_id
from chaml_core.ingest.config import ReadConfig
from chaml_core.ingest.staging import open_staging
from reading.support import read, refusal, zoned_log

LOG = zoned_log(60).assign(city="Tokyo", category="Café")
PLACES = LOG[["poi_id", "lat", "lon", "city", "category"]].drop_duplicates().sort_values("poi_id", ignore_index=True)
UUIDS = [str(UUID(int=2**127 + 0xABC0 + number)) for number in range(10)]


def later(rows, seconds):
    return rows.assign(timestamp=(pd.to_datetime(rows["timestamp"]) + pd.Timedelta(seconds=seconds)).astype(str))


def respelled(rows, role, spell):
    return rows.assign(**{role: [spell(int(name[1:])) for name in rows[role]]})


@pytest.fixture
def table(save):
    return lambda places: save(places.to_csv(index=False), "places.csv")


@pytest.mark.parametrize("known", [None, pa.Table.from_pandas(PLACES)], ids=["log", "history"])
def test_a_visit_that_is_sent_again_counts_once(known):
    found = read(later(LOG[:9], 2), LOG, later(LOG[:9], 62), known_places=known)
    assert (found.events, found.report.dropped) == (read(LOG).events, {"repeated_visit": 18})
    assert "within 60 seconds" in found.notes
    others = later(LOG[:3], 61), later(LOG[:3], 1).assign(user_id=["a", "b", "c"])
    assert read(LOG, *others, known_places=known).report.dropped == {}


@pytest.mark.parametrize(
    "word", ["NULL", "\\N", "(not set)", "undefined", "None", "<unset>", "GUEST", str(UUID(int=0))]
)
def test_a_word_for_none_is_an_empty_cell_and_no_bad_row(word):
    log = LOG.copy()
    log.loc[:9, "user_id"] = log.loc[10:19, "poi_id"] = log.loc[20:29, ["city", "category"]] = word
    found = read(log, max_bad_share=0)
    assert found.report.dropped == {"no_user_id": 10, "no_poi_id": 10}
    assert (set(found.column("city")), set(found.column("category"))) == ({"Tokyo"}, {"Café", None})
    assert sum(problem.code == "none_word" for problem in found.report.problems) == 4


def test_the_id_0_is_none_only_among_long_ids():
    counted, long = (respelled(LOG, "user_id", lambda number, step=step: str(number * step)) for step in (1, 70_001))
    assert (read(counted).report.users, read(long).report.dropped) == (10, {"no_user_id": 6})
    assert read(long, keep_words=["0"]).report.users == 10


@pytest.mark.parametrize("shown", ["'{:07}", '="{}"', "{:,}"])
def test_a_number_as_a_spreadsheet_shows_it_is_the_same_id(shown):
    plain, other = (lambda number, form=form: form.format(120_000 + number) for form in ("{}", shown))
    assert plain_id(other(3)) == plain(3)
    assert "10 pairs" in refusal(respelled(LOG[:30], "user_id", plain), respelled(LOG[30:], "user_id", other))
    assert read(respelled(LOG[:30], "poi_id", plain), respelled(LOG[30:], "poi_id", other)).report.places == 5


def test_place_ids_in_two_cases_within_a_file_are_one_only_on_the_same_point():
    capitals = LOG[30:].assign(poi_id=LOG["poi_id"].str.upper())
    assert read(pd.concat([LOG[:30], capitals])).report.places == 5
    assert read(pd.concat([LOG[:30], capitals.assign(lat=capitals["lat"] + 0.0003)])).report.places == 10


def test_a_real_name_that_looks_like_none_is_reported_and_can_be_kept():
    log = LOG.assign(city="None", poi_id=LOG["poi_id"].replace("p0", "NA"))
    assert "poi_id ('NA')" in read(log).notes and "city ('None')" in read(log).notes
    kept = read(log, keep_words=["NA", "None"])
    assert (kept.report.events, set(kept.column("city"))) == (60, {"None"})
    known = pa.Table.from_pandas(log[PLACES.columns].drop_duplicates())
    assert read(log, known_places=known).events == kept.events


@pytest.mark.parametrize(
    ("one", "other"),
    [("{:03}".format, str), ("{}.0".format, str), (UUIDS.__getitem__, lambda number: UUIDS[number].upper())],
    ids=["zeros", "floats", "case"],
)
def test_users_in_two_spellings_stop_and_places_are_joined(one, other, table):
    users = respelled(LOG[:30], "user_id", one), respelled(LOG[30:], "user_id", other)
    assert "10 pairs" in refusal(*users) and "10 pairs" in refusal(pd.concat(users))
    assert read(*users, trust=["ids"]).report.users == 20

    events = respelled(LOG[:30], "poi_id", one), respelled(LOG[30:], "poi_id", other)
    assert (read(*events).report.places, read(*events, trust=["ids"]).report.places) == (5, 10)
    for spell in (one, other):
        places, expected = respelled(PLACES, "poi_id", spell), read(respelled(LOG, "poi_id", spell)).events
        bare = pd.concat(events).drop(columns=["lat", "lon"])
        assert read(bare, places=table(places)).events == expected
        assert read(bare, known_places=pa.Table.from_pandas(places)).events == expected


def test_ids_that_are_one_number_at_two_points_stay_two():
    log = LOG.assign(poi_id=LOG["poi_id"].replace({"p0": "1.1", "p1": "1.10"}))
    assert read(log).report.places == 5


@pytest.mark.parametrize(
    "spell",
    [
        "9.007{}E+15".format,
        "1,2345{}E+11".format,
        "98765432101234{}0000".format,
        lambda number: 2.0**60 + 1024 * number,
    ],
    ids=["exponent", "comma", "15 digits", "float"],
)
def test_rounded_ids_stop_the_reading_and_are_not_quoted(spell):
    log = respelled(LOG, "user_id", spell)
    assert "looks rounded" in (message := refusal(log)) and str(spell(0)) not in message
    assert read(log, trust=["ids"]).report.users == 10


def test_long_ids_that_are_whole_are_read():
    assert read(respelled(LOG, "user_id", "987654321012345678{}".format)).report.users == 10


def test_python_and_sql_agree_on_an_ids_plain_form():
    ids = [
        "0",
        "000",
        "007",
        "7.",
        "7.0",
        "0.50",
        "100",
        "100.010",
        "1e5",
        "p1",
        "0" * 50,
        "{" + UUIDS[0].upper() + "}",
    ]
    with open_staging(ReadConfig()) as staging:
        found = staging.connection.execute("SELECT read_plain_id(unnest($ids))", {"ids": ids}).fetchall()
    assert [plain for (plain,) in found] == list(map(plain_id, ids))


def test_merged_into_carries_visits_to_the_last_successor(table):
    places = PLACES.assign(merged_into=["p1", "p2", None, "NULL", "p4"])
    places.loc[0, ["lat", "lon"]] = None
    expected = read(
        LOG.assign(poi_id=LOG["poi_id"].replace(["p0", "p1"], "p2"), lat=None, lon=None), places=table(PLACES)
    )
    for events in (LOG, LOG.drop(columns=["lat", "lon", "city"])):
        found = read(events, places=table(places))
        assert found.events == expected.events
        assert [row[1] for row in found.listed if row[-1]] == ["p0", "p1"]
    assert "in a circle" in refusal(LOG, places=table(PLACES.assign(merged_into=["p1", "p0", None, None, None])))


def test_a_merge_stays_in_its_city_if_ids_are_numbered_by_city(table):
    osaka = {"city": "Osaka", "lon": 135.5}
    places = pd.concat([PLACES.assign(merged_into=["p1", *[None] * 4]), PLACES.assign(**osaka)])
    rows = read(LOG, LOG.assign(**osaka), places=table(places)).rows
    assert {row["city"] for row in rows if row["poi_id"] == "p0"} == {"Osaka"}
