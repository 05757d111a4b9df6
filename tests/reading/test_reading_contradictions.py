"""Input that contradicts itself is read as it plainly means, or else stops and says how to settle it."""

import os
import shlex
import subprocess
import sys

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from chaml_core.data.zones import utc_offsets, zone_names, zone_offsets
from chaml_core.ingest.config import ReadConfig
from chaml_core.ingest.requests import read_requests
from chaml_core.runtime.errors import ChamlError
from chaml_core.serving.matching import KnownPlaces
from chaml_core.storage import database
from reading.support import read, refusal, us, zoned_log

PLACES = pd.DataFrame({"poi_id": ["a", "b", "c"], "city": "Graz", "lat": [47.07, 47.072, 47.074], "lon": 15.44})
VISITS = PLACES.assign(user_id="ann", timestamp=[f"2024-03-14T0{hour}:00:00Z" for hour in (7, 8, 9)])
FROM_VIENNA = VISITS.assign(user_id="bob", city="Vienna", lat=48.21, lon=16.37)
KNOWN = pa.Table.from_pandas(PLACES.assign(category="Café"))


@pytest.fixture
def places(save):
    return save(PLACES.to_csv(index=False), "places.csv")


def test_the_devices_point_is_noticed_and_the_option_offered_settles_it(places):
    events = pd.concat([VISITS, FROM_VIENNA])
    warning = refusal(events, places=places)
    assert "3 events" in warning and "'a' 145 km" in warning
    columns = dict(word.split("=") for word in shlex.split(warning.rpartition("give ")[2])[1::2])
    settled = read(events, places=places, columns=columns)
    assert (settled.report.places, set(settled.column("city")), settled.report.warnings) == (3, {"Graz"}, [])
    assert settled.column("user_lat")[-1] == 48.21


def test_an_event_with_no_point_goes_to_the_city_that_lists_its_place(places):
    events = pd.concat([VISITS, FROM_VIENNA]).assign(lat=None, lon=None)
    found = read(events, places=places)
    assert (found.report.events, found.report.places, set(found.column("city"))) == (6, 3, {"Graz"})
    assert read(events, places=places, group_cities="never", max_bad_share=1).report.dropped == {"unlisted_place": 3}


def test_one_id_at_points_far_apart_is_noticed_unless_ids_are_numbered_by_city(save):
    wandering = pd.concat([VISITS, VISITS[:1].assign(user_id="bob", lat=47.16)])
    assert "apart: 1, such as 'a', whose events span 10 km" in read(wandering).notes
    piled = pd.concat([FROM_VIENNA, VISITS.assign(lat=47.07)])
    assert "apart: 3, such as 'a', whose events span 145 km" in read(piled).notes
    assert "--column user_lat=lat" in refusal(piled.assign(device_id="phone"))
    by_city = pd.concat([VISITS, FROM_VIENNA.assign(lat=[48.21, 48.22, 48.23])])
    table = save(by_city[PLACES.columns].to_csv(index=False), "places.csv")
    assert read(by_city).report.warnings == read(by_city, places=table).report.warnings == []
    assert read(pd.concat([VISITS, VISITS.assign(user_id="bob", lon=15.443)])).report.warnings == []


def test_a_few_stray_points_take_the_tables_and_a_devices_points_need_a_table(places):
    visits = [VISITS.assign(user_id=user) for user in ("ann", "cy", "di")]
    found = read(pd.concat([*visits, FROM_VIENNA[:1]]), places=places)
    assert (found.report.events, found.report.places, set(found.column("lon"))) == (10, 3, {15.44})
    assert "The table's point is taken" in found.notes
    roaming = zoned_log().assign(lon=np.linspace(139.7, 139.8, 200))
    assert "--places FILE --column user_lat=lat" in refusal(roaming)
    assert read(roaming, trust=["points"]).report.events == 200


@pytest.mark.parametrize(("lat", "lon"), [(40.41, -3.7), (41.88, 12.49)], ids=["at sea", "on other land"])
def test_swapped_points_stop_wherever_they_land_and_however_few(lat, lon):
    right = zoned_log(lat=lat, lon=lon)
    swapped = right.rename(columns={"lat": "lon", "lon": "lat"})
    assert "--column lat=lon --column lon=lat" in refusal(swapped)
    assert "look swapped" in refusal(pd.concat([zoned_log(), swapped.assign(poi_id="x" + swapped["poi_id"])]))
    assert read(swapped, columns={"lat": "lon", "lon": "lat"}).events == read(right).events
    assert read(swapped, trust=["points"]).report.events == 200


def test_offsets_that_oppose_the_zone_are_noticed_in_events_histories_and_requests(save):
    rows = VISITS.assign(timestamp=VISITS["timestamp"].str[:-1], utc_offset=-60, request_id=["1", "2", "3"])
    for source in (rows, save(rows.to_csv(index=False))):
        for known in (None, KNOWN):
            warning = refusal(source, known_places=known)
            assert "are: 3." in warning and "-60 in Europe/Vienna" in warning and "--timezone local" in warning
            settled = read(source, known_places=known, timezone="local")
            assert (settled.column("time_us")[0], settled.report.warnings) == (us("2024-03-14T06:00Z"), [])
    with pytest.raises(ChamlError, match="-60 in Europe/Vienna"):
        read_requests(rows, ReadConfig(), KnownPlaces(KNOWN))
    request = read_requests(rows, ReadConfig(timezone="local"), KnownPlaces(KNOWN)).requests[0]
    assert (request.time_us, request.utc_offset) == (us("2024-03-14T06:00Z"), None)
    assert read(rows.assign(utc_offset=60)).report.warnings == read(rows.assign(utc_offset=-300)).report.warnings == []
    assert "write -01:00 itself in --time-format" in refusal(VISITS.assign(timestamp=rows["timestamp"] + "-01:00"))


def test_training_and_serving_read_the_same_clock():
    """British Columbia stayed on summer time from 2026, which older databases do not know."""
    vancouver = VISITS[:1].assign(city="Vancouver", lat=49.28, lon=-123.12, timestamp="2026-12-01 12:00:00")
    for known in (None, KNOWN):
        (row,) = read(vancouver, timezone="local", known_places=known).rows
        assert (row["time_us"], row["utc_offset"]) == (us("2026-12-01T19:00Z"), -7 * 3600)
    assert utc_offsets(49.28, -123.12, [row["time_us"]]) == [-7 * 3600]


def test_past_offsets_agree_with_duckdbs_own_database():
    names, rng = sorted(zone_names().values()), np.random.default_rng(0)
    query = "SELECT (epoch_us(timezone($zone, make_timestamptz(t))) - t) // 1000000 FROM unnest($times) AS _(t)"
    with database.connect() as connection:
        for zone in rng.choice(names, 25).tolist():
            times = rng.integers(us("2018-01-01T00:00Z"), us("2022-01-01T00:00Z"), 40)
            expected = connection.execute(query, {"zone": zone, "times": times.tolist()}).fetchall()
            assert zone_offsets(zone, times).tolist() == [offset for (offset,) in expected], zone


def test_neither_the_hosts_zone_nor_its_database_is_read(tmp_path):
    with duckdb.connect(tmp_path / "log.duckdb") as file:
        file.register("rows", VISITS)
        file.execute("CREATE TABLE raw AS SELECT * RENAME (timestamp AS stamp) FROM rows")
        file.execute("CREATE VIEW visits AS SELECT *, stamp::TIMESTAMPTZ::TIMESTAMP AS timestamp FROM raw")
    (tmp_path / "Europe").mkdir()
    (tmp_path / "Europe/Vienna").write_text("not a zone")
    command = [sys.executable, "-m", "chaml.flows.cli", "inspect", "log.duckdb"]
    host = os.environ | {"TZ": "Asia/Tokyo", "PYTHONTZPATH": str(tmp_path)}
    assert "from 2024-03-14T07:00:00Z" in subprocess.check_output(command, cwd=tmp_path, env=host, text=True)


def test_many_cores_do_not_outgrow_duckdbs_memory(monkeypatch):
    monkeypatch.setattr(database, "core_count", lambda: 96)
    with database.connect() as connection:
        assert connection.sql("SELECT current_setting('threads')").fetchall() == [(4,)]
