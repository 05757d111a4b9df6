"""Rows that are read correctly and still dropped: forgotten users', future ones and bots'."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from chaml_core.api import load_model
from chaml_core.data.config import RolesConfig, SampleConfig
from chaml_core.data.forgotten import ForgottenUsers
from chaml_core.data.plan import plan_cities
from chaml_core.ingest.config import ReadConfig
from chaml_core.ingest.events import read_events
from helpers import ROOT
from reading.support import HEADER, ROWS, as_text, read, refusal

SMALL, LARGE = "Simulated 5", "Simulated 1"
TOKYO = pa.table({"city": ["Tokyo"], "poi_id": ["p1"], "lat": [35.6812], "lon": [139.7671], "category": ["Café"]})


def dated(moment, user="ann"):
    return [user, "p1", moment, *ROWS[0][3:]]


def bot(events, count, days, cities=(SMALL,), user="bot"):
    rows = events[events["city"].isin(cities)].sample(count, replace=True, random_state=0)
    seconds = np.linspace(0, days * 86_400, count).round()
    return rows.assign(user_id=user, timestamp=events["timestamp"].max() - pd.to_timedelta(seconds, unit="s"))


def plan_and_report(*frames):
    with read_events([pd.concat(frames)], ReadConfig(max_bad_share=0)) as log:
        return plan_cities(log.connection, RolesConfig(), SampleConfig()), log.report


@pytest.fixture(scope="module")
def clean_plan(events):
    return plan_and_report(events)[0]


def test_a_forgotten_user_is_counted_and_named_nowhere(save, tmp_path):
    gone = "o'gone"
    theirs = [dated(time, gone) for time in ("2012-04-05T10:00Z", "2012-04-05T10:00Z", "2098-01-01T10:00Z", "never")]
    path, rejects = save([HEADER, *ROWS, *theirs, [gone, "p1"]]), tmp_path / "rejects.csv"
    forgotten = ForgottenUsers(salt="pepper").including([gone, "07"])
    with read_events([path], ReadConfig(rejects=str(rejects)), forgotten=forgotten) as log:
        assert (log.report.events, log.report.dropped) == (4, {"forgotten_user": 4, "ragged_row": 1})
        assert "gone" not in log.report.model_dump_json() + rejects.read_text()
    assert rejects.read_text().count(",forgotten_user,{}") == 4


@pytest.mark.parametrize("known_places", [None, TOKYO], ids=["training", "evaluating"])
def test_future_rows_are_dropped_after_a_days_grace(save, known_places):
    now = pd.Timestamp.now("UTC").floor("s")
    rows = [dated((now + pd.Timedelta(hours=hours)).isoformat()) for hours in (-1, 20, 30, 24 * 365)]
    report = read(save([HEADER, *rows]), known_places=known_places, max_bad_share=0).report
    assert (report.events, report.dropped) == (2, {"future_time": 2})


def test_a_request_keeps_its_history_in_the_future(events):
    model = load_model(ROOT / "tests/stored/release-257b7a4/model")
    history = events[events["city"] == SMALL].head(3).assign(timestamp=pd.Timestamp("2098-01-01T10:00Z"))
    request = history[["city", "user_id"]].head(1).assign(request_id="r", timestamp=pd.Timestamp("2098-01-02T10:00Z"))
    with_history, without = (model.recommend(rows, request) for rows in (history, history.head(0)))
    assert with_history["poi_id"].tolist() != without["poi_id"].tolist()


def test_a_whole_file_in_the_future_is_refused(save, clean):
    rows = [dated(f"2098-01-{day}T10:00Z") for day in range(10, 22)]
    assert "future.csv: every row has a time in the future" in refusal(clean, save([HEADER, *rows], "future.csv"))
    stray = save([HEADER, rows[0]], "stray.csv")
    assert "in the future, such as 2098-01-10" in refusal(stray)
    assert read(clean, stray).report.future_rows == {"Tokyo": 1}


@pytest.mark.parametrize(
    ("count", "days", "cities"),
    [(50_000, 1, [SMALL]), (20_000, 119, [f"Simulated {n}" for n in range(1, 6)]), (600, 119, [SMALL])],
)
def test_a_bot_changes_no_count_no_role_and_not_the_cut(events, clean_plan, count, days, cities):
    plan, report = plan_and_report(events, bot(events, count, days, cities))
    assert plan == clean_plan
    assert report.events + sum(report.dropped.values()) == len(events) + count
    assert {user.city for user in report.heavy_users if user.dropped} == set(cities)


def test_bots_cannot_hide_behind_each_other_or_in_a_city_of_their_own(events, clean_plan):
    twins = [bot(events, 700, 100, user=name) for name in ("one", "two")]
    alone = bot(events, 5000, 100, user="three").assign(city="Nowhere", lat=48.0, lon=2.0)
    assert plan_and_report(events, *twins, alone)[0] == clean_plan


def test_a_burst_is_dropped_though_it_is_less_than_the_rest_of_the_city(events):
    assert plan_and_report(events, bot(events, 520, 0.5, [LARGE]))[1].dropped == {"dominant_user": 520}
    assert plan_and_report(events, bot(events, 520, 100, [LARGE]))[1].dropped == {}


def test_a_heavy_user_who_goes_everywhere_at_a_persons_pace_is_kept(events):
    regular = bot(events, 3000, 119)
    explorer = regular.assign(poi_id=[f"spot {number // 2}" for number in range(3000)], lat=-30.0, lon=-132.2)
    assert plan_and_report(events, regular)[1].dropped == {"dominant_user": 3000}
    assert plan_and_report(events, explorer)[1].dropped == {}


def test_a_tiny_log_keeps_its_heavy_user(events):
    town = events[events["city"] == SMALL]
    few = town[town["user_id"].isin(town["user_id"].unique()[:4])]
    assert set(plan_and_report(few, bot(events, 5000, 1))[1].dropped) == {"repeated_visit"}
    assert plan_and_report(town, bot(events, 2000, 119))[1].dropped == {}
    assert plan_and_report(town, bot(events, 5000, 1))[1].dropped == {"dominant_user": 5000}


def test_a_file_is_cut_off_if_its_last_row_lacks_its_end(save):
    whole = as_text([HEADER, *ROWS])
    files = [
        save(whole[:-20], "cut.csv"),
        save(whole.rstrip(), "no-line-end.csv"),
        save([HEADER, ["ragged"], *ROWS], "ragged.csv"),
        save(as_text([["user_id", "poi_id", "lat", "lon", "timestamp"], [*"ab12", ROWS[0][2]]]) + "a,b,1,2,2012-0"),
    ]
    assert read(*files).report.cut_off_files == [str(files[0]), str(files[3])]
