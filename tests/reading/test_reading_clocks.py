"""The clock is checked: against the day's rhythm, file by file, and for rows from another time."""

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from reading.support import ordinary_log, read, refusal, us, zoned_log

NIGHT_LIFE = [21, 22, 23, 0, 1, 2, 3, 4]


def in_utc(log):
    return log.assign(timestamp=pd.to_datetime(log["timestamp"]) - pd.Timedelta(hours=9))


@pytest.mark.parametrize("point", [{}, {"lat": 40.75, "lon": -73.98}], ids=["Tokyo", "New York"])
def test_local_times_are_not_read_as_utc(point):
    log = ordinary_log(**point)
    assert "--timezone local" in refusal(log)
    assert read(log, timezone="local").report.events == read(log, timezone="UTC").report.events == 200


def test_the_rhythm_is_judged_in_one_file_of_many_and_in_many_short_ones():
    log = ordinary_log()
    assert "between 2 and 6" in refusal(*(log[start : start + 20] for start in range(0, 200, 20)))
    assert "between 2 and 6" in refusal(in_utc(ordinary_log(3000)), log)


def test_utc_is_not_read_in_the_zone_of_a_column_beside_it():
    log = in_utc(ordinary_log(1000))
    assert read(log).report.events == 1000
    assert "Give --timezone UTC" in refusal(log.assign(timezone="Asia/Tokyo"))


def test_night_life_with_a_stated_zone_is_read():
    log = ordinary_log(hours=NIGHT_LIFE)
    expected = read(zoned_log(hours=NIGHT_LIFE)).events
    assert read(log.assign(timezone="Asia/Tokyo")).events == read(log, timezone="local").events == expected
    assert read(log.rename(columns={"timestamp": "local_time"})).events == expected


def test_an_offset_that_is_opposite_by_right_is_read():
    log = ordinary_log(lat=1.3, lon=103.8)
    in_california = (pd.to_datetime(log["timestamp"]) - pd.Timedelta(hours=16)).astype(str) + "-08:00"
    assert read(log.assign(timestamp=in_california)).events == read(log, timezone="local").events


def test_sparks_times_are_utc_beside_a_zone_column(tmp_path):
    table = pa.Table.from_pandas(in_utc(ordinary_log(20)).assign(timezone="Asia/Tokyo"))
    pq.write_table(table, tmp_path / "spark.parquet", use_deprecated_int96_timestamps=True)
    assert read(tmp_path / "spark.parquet").events == read(zoned_log(20)).events


def test_each_file_has_its_own_order_of_day_and_month():
    def file(user, *dates):
        return zoned_log(len(dates)).assign(user_id=user, poi_id="p", lat=35.68, timestamp=dates)

    european, american = file("a", "03/04/2024", "13/04/2024"), file("b", "03/04/2024", "03/14/2024")
    days = ["04-03", "04-13", "03-04", "03-14"]
    assert read(european, american).column("time_us") == [us(f"2024-{day}T00:00Z") for day in days]
    assert "--date-order" in refusal(european, american[:1])
    settled = read(european, american[:1], date_order="month")
    assert settled.column("time_us") == [us(f"2024-{day}T00:00Z") for day in days[:3]]


def test_rows_far_from_the_rest_are_dropped_or_stop_the_reading():
    log = zoned_log().assign(city="Tokyo")

    def moved(count, year, **columns):
        return log[:count].assign(timestamp=log["timestamp"].str.replace("2024", str(year)), **columns)

    found = read(log, moved(3, 2001), moved(2, 2021))
    assert (found.events, found.report.dropped) == (read(log).events, {"stray_time": 5})
    assert "31 years away" in refusal(log, moved(60, 1993))
    assert read(log, moved(60, 1993), trust=["times"]).report.dropped == {}
    assert read(log, moved(60, 2021)).report.dropped == {}
    assert read(log, moved(30, 2010, city="Osaka", lon=135.5)).report.dropped == {}


@pytest.mark.parametrize(("lat", "lon"), [(-23.55, -46.63), (28.6, 77.2)], ids=["São Paulo", "Delhi"])
def test_local_times_a_few_hours_from_utc_stop_too(lat, lon):
    log = ordinary_log(400, hours=range(8, 22), lat=lat, lon=lon)
    assert "--timezone local" in refusal(log)
    assert read(log, timezone="local").report.events == 400
