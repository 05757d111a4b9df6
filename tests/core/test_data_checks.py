"""Each fault is found and named, is serious only as a change from the champion's data, and clean data is left alone."""

import json
import shutil
from dataclasses import dataclass
from itertools import pairwise
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from click.testing import CliRunner

from chaml.flows.cli.main import main
from chaml_core.data.forgotten import ForgottenUsers
from chaml_core.data.profile import DataProfile, place_points, profile_events
from chaml_core.ingest.config import ReadConfig
from chaml_core.ingest.events import read_events
from chaml_core.ingest.report import ReadReport
from chaml_core.pipeline.data_checks import check_cities, check_data, slow_changes
from chaml_core.serving.saved_model import SavedModel
from helpers import ROOT, shared, small_cities
from stored.homes import unpacked

CITY, OTHER = "Simulated 1", "Simulated 5"
END = pd.Timestamp("2024-04-30T09:00Z")
RELEASE = ROOT / "tests/stored/release-257b7a4"


@dataclass
class Log:
    report: ReadReport
    profile: DataProfile
    places: pa.Table

    def against(self, champion, **options):
        """A `Log` stands for a champion that was fitted on it."""
        if isinstance(champion, Log):
            manifest = SimpleNamespace(data=champion.profile, cities=champion.profile.cities, forgotten_users=0)
            champion = SimpleNamespace(manifest=manifest, known_places=champion.places)
        return check_data(self.report, self.profile, self.places, champion, **options)


def log_of(*sources, places=None, **options):
    with read_events(sources, ReadConfig(places=places and str(places)), **options) as log:
        return Log(log.report, profile_events(log.connection), place_points(log.connection))


def kinds(findings):
    return {(finding.kind, finding.city, finding.serious) for finding in findings}


def ago(days):
    return END - pd.Timedelta(days=days)


def since(events, days, city=CITY):
    return (events["city"] == city) & (events["timestamp"] > ago(days))


def with_user(events, count, user="a bot"):
    rows = events[events["city"] == OTHER].sample(count, replace=True, random_state=0)
    return pd.concat([events, rows.assign(user_id=user, timestamp=pd.date_range(ago(60), ago(1), count).round("s"))])


def as_dates(events, rows):
    return events.assign(timestamp=events["timestamp"].mask(rows, events["timestamp"].dt.floor("D")))


def moved(events, rows):
    return events.assign(lat=events["lat"] + 0.05 * rows)


@pytest.fixture(scope="module")
def clean(events):
    return log_of(events)


@pytest.fixture(scope="module")
def last_month(events):
    return log_of(events[events["timestamp"] < ago(30)])


SHARP_CHANGES = {
    "bot": ("dominant_user", OTHER, lambda events: with_user(events, 3000)),
    "sudden heavy user": ("large_share", OTHER, lambda events: with_user(events, 300)),
    "a tenth": ("shrunk_city", CITY, lambda events: events[(events["city"] != CITY) | (events.index % 10 == 0)]),
    "vanished": ("vanished_city", CITY, lambda events: events[events["city"] != CITY]),
    "silent": ("quiet_city", CITY, lambda events: events[~since(events, 25)]),
    "all moved": ("moved_places", CITY, lambda events: moved(events, events["city"] == CITY)),
    "lately moved": ("moved_places", CITY, lambda events: moved(events, since(events, 30))),
    "all dates": ("dates_only", CITY, lambda events: as_dates(events, events["city"] == CITY)),
    "lately dates": ("dates_only", CITY, lambda events: as_dates(events, since(events, 5))),
    "older export": ("log_ends_early", None, lambda events: events[events["timestamp"] < ago(33)]),
}


@pytest.mark.parametrize(("kind", "city", "spoil"), SHARP_CHANGES.values(), ids=SHARP_CHANGES)
def test_a_sharp_change_is_serious_until_it_is_promoted(events, last_month, kind, city, spoil):
    log = log_of(spoil(events))
    findings = log.against(last_month)
    assert kinds(finding for finding in findings if finding.serious) == {(kind, city, True)}
    assert findings[0].serious and (city or "") in findings[0].text
    assert not any(finding.serious for finding in [*log.against(log), *log.against(None)])


def test_a_growing_log_and_a_rolling_window_are_clean(events, clean, last_month):
    assert clean.against(last_month) == clean.against(clean) == clean.against(None) == []
    old, new = (log_of(events[events["timestamp"].between(ago(end + 20), ago(end))]) for end in (14, 0))
    assert new.against(old) == []
    assert ("shrunk_city", CITY, True) in kinds(new.against(clean))  # most of the history is gone at once


def test_times_rounded_to_the_hour_are_no_dates(events):
    hourly = events.assign(timestamp=END - pd.to_timedelta(np.arange(len(events)) % 96, unit="h"), city=CITY)
    assert log_of(hourly).profile.cities[CITY].dates_only == 0


def test_a_city_that_stays_quiet_warns_and_then_is_serious_once(events):
    silent = events[~since(events, 40)]
    logs = [log_of(silent[silent["timestamp"] < ago(40 - days)]) for days in (0, 5, 12, 20, 40)]
    steps = [kinds(new.against(old)) for old, new in pairwise(logs)]
    assert steps == [{("quiet_city", CITY, serious)} for serious in (False, True, False, False)]


def test_a_place_that_travellers_passed_through_is_not_quiet(events):
    stay = events[events["timestamp"].between(ago(80), ago(77)) & (events["city"] == CITY)].assign(city="Resort")
    assert stay["user_id"].nunique() > 5
    commuter = events[events["timestamp"] < ago(60)].sample(90, random_state=0).assign(city="Suburb", user_id="one")
    found = log_of(pd.concat([events, stay, commuter.assign(lat=-30.0, lon=-141.0)])).against(None)
    assert "quiet_city" not in {finding.kind for finding in found}


def test_a_trickle_does_not_hide_a_quiet_city(events):
    dense = events.assign(timestamp=END - (END - events["timestamp"]) / 4)
    lost = since(dense, 9)
    lost[dense[lost]["timestamp"].idxmax()] = False
    assert ("quiet_city", CITY, False) in kinds(log_of(dense[~lost]).against(None))


def test_no_finding_and_no_profile_names_a_bot(events):
    one = log_of(with_user(events, 3000, "u-4711"))
    (finding,) = one.against(None)
    assert "`chaml inspect`" in finding.remedy
    assert "u-4711" not in finding.model_dump_json() + one.profile.model_dump_json()
    assert log_of(with_user(with_user(events, 3000), 2000, "another")).against(one)[0].serious


def test_forgetting_a_heavy_user_is_no_shrinking(events):
    heavy = with_user(events, 450)
    assert log_of(heavy, forgotten=ForgottenUsers().including(["a bot"])).against(log_of(heavy)) == []


@pytest.mark.parametrize("left", [0, 4, 10])
def test_a_city_that_lost_its_users_is_no_fault_only_if_they_were_forgotten(events, clean, left):
    users = events["user_id"][events["city"] == OTHER].unique()[left:]
    forgotten = log_of(events, forgotten=ForgottenUsers().including(users))
    assert not any(finding.serious for finding in forgotten.against(clean, forgotten_users=len(users)))
    assert OTHER in {one.city for one in log_of(events[~events["user_id"].isin(users)]).against(clean) if one.serious}


def test_one_travellers_city_may_vanish(events, clean):
    trip = events.tail(30).assign(city="Passed through", user_id="traveller", lat=10.0)
    assert clean.against(log_of(pd.concat([events, trip]))) == []


def test_a_city_that_shrinks_a_little_each_night_is_serious_against_the_baseline(events):
    logs = [log_of(events[(events["city"] != CITY) | (events.index % 10 >= lost)]) for lost in (0, 2, 4)]
    assert not any(finding.serious for old, new in pairwise(logs) for finding in new.against(old))
    assert kinds(slow_changes(logs[2].report, logs[2].profile, logs[0].profile, 0)) == {("shrunk_city", CITY, True)}


def test_one_day_from_a_year_later_is_no_rolling_window(events, clean, trained):
    day = events[since(events, 1)]
    log = log_of(day.assign(timestamp=day["timestamp"] + pd.Timedelta(days=365)))
    assert ("shrunk_city", CITY, True) in kinds(log.against(clean))
    model, whole = SavedModel(trained.saved_model.folder), log_of(events[events["city"] == CITY])
    assert kinds(check_cities(log.report, log.profile, log.places, model)) == {("shrunk_city", CITY, True)}
    assert check_cities(whole.report, whole.profile, whole.places, model) == []


def test_small_faults_only_warn(events, clean, tmp_path):
    late = events.head(2).assign(timestamp=pd.to_datetime(["2024-12-01T10:00Z", "2098-01-01T10:00Z"]))
    spoilt = pd.concat([moved(events, events["poi_id"] == events["poi_id"].iloc[-1]), late])
    (tmp_path / "cut.csv").write_text(spoilt.to_csv(index=False) + "u0-1,p0-1,2024-04")
    (tmp_path / "header.csv").write_text(events.head(0).to_csv(index=False))
    (tmp_path / "nothing.csv").touch()
    log = log_of(tmp_path)
    findings = log.against(clean)
    expected = {"future_time": CITY, "stragglers": CITY, "moved_places": OTHER, "cut_off_file": None}
    assert kinds(findings) == {(kind, city, False) for kind, city in (expected | {"empty_file": None}).items()}
    assert sum(finding.kind == "empty_file" for finding in findings) == 2
    assert "log_ends_early" not in {finding.kind for finding in clean.against(log)}  # once the straggler is removed


def test_cities_may_be_dropped_on_purpose_but_not_all_be_others(events, clean):
    fewer = log_of(events[events["city"] != CITY])
    assert kinds(fewer.against(clean, may_drop_cities=True)) == {("vanished_city", CITY, False)}
    others = log_of(events.assign(city=events["city"].str.replace("Simulated", "Other")))
    assert kinds(others.against(clean)) == {("other_data_set", None, True)}


def events_with_a_home():
    """What the release's stored model was trained on. One user goes to one place every evening."""
    events = small_cities().query("city in ['Simulated 5', 'Simulated 1']").groupby("city").head(200)
    first = events[events["city"] == "Simulated 5"].iloc[0]
    evenings = pd.date_range("2024-02-01T05:30Z", periods=40, freq="D", unit=events["timestamp"].dt.unit)
    home = first.to_dict() | {"poi_id": "a-home", "category": "Homes", "lat": first["lat"] + 0.002}
    return pd.concat([events, pd.DataFrame(home | {"timestamp": evenings})], ignore_index=True)


def test_the_profile_and_the_points_are_the_catalogues_whatever_the_order(events, tmp_path):
    places = log_of(events_with_a_home()).places
    catalogue = SavedModel(RELEASE / "model").known_places.select(places.column_names)
    assert places.to_pylist() == catalogue.sort_by([("city", "ascending"), ("poi_id", "ascending")]).to_pylist()
    (tmp_path / "places.csv").write_text(f"poi_id,city,lat,lon\np0-1,{CITY},-30.2,-141\n")
    spoilt = moved(events, since(events, 30))
    logs = [log_of(rows, places=tmp_path / "places.csv") for rows in (spoilt, spoilt.sample(frac=1, random_state=0))]
    assert logs[0].profile.model_dump_json() == logs[1].profile.model_dump_json()
    points, first = logs[1].places.to_pandas(), spoilt.sort_values("timestamp").groupby("poi_id")["lat"].first()
    assert dict(zip(points["poi_id"], points["lat"], strict=True)) == first.to_dict() | {"p0-1": -30.2}


def test_a_champion_from_before_profiles_is_compared_too():
    model, history = SavedModel(RELEASE / "model"), events_with_a_home()
    assert log_of(history).against(model) == []
    spoilt = as_dates(history, history["city"] == OTHER)
    spoilt = spoilt[(spoilt["city"] != CITY) | (spoilt.index % 10 == 0)]
    assert {("shrunk_city", CITY, True), ("dates_only", OTHER, True)} <= kinds(log_of(spoilt).against(model))


def inspect(*arguments):
    return CliRunner().invoke(main, ["inspect", *map(str, arguments)], catch_exceptions=False)


@pytest.fixture
def one_city(tmp_path):
    events_with_a_home().query("city == @OTHER").to_parquet(tmp_path / "events.parquet")
    return tmp_path / "events.parquet"


def test_inspect_shows_findings_against_a_folder_and_creates_no_home(one_city, tmp_path):
    home = ["--home", tmp_path / "home"]
    assert f"Serious: {CITY}: The log has no events" in inspect(one_city, "--model", RELEASE / "model", *home).stdout
    alone = json.loads(inspect(one_city, "--json", *home).stdout)
    assert (alone["findings"], alone["checked_against"]) == ([], None)
    assert "has no registered models" in inspect(one_city, "--model", "models:/chaml/1", *home).stderr
    assert not (tmp_path / "home").exists()


def test_inspect_finds_the_homes_champion(one_city, tmp_path):
    home = unpacked("257b7a4", tmp_path) / "home"
    shown = json.loads(inspect(one_city, "--json", "--home", home).stdout)
    assert shown["checked_against"] == "models:/chaml@champion"
    assert {"kind": "vanished_city", "city": CITY, "serious": True}.items() <= shown["findings"][0].items()
    shutil.rmtree(home / "models")
    broken = inspect(one_city, "--home", home)
    assert broken.exit_code == 0 and "not compared with a champion" in broken.stderr


@pytest.mark.parametrize("name", ["gowalla", "weeplaces"])
def test_the_last_weeks_of_public_data_raise_nothing_serious(name):
    with read_events([shared(f"cities/{name}/events.parquet")], ReadConfig()) as log:
        assert log.report.dropped.keys() <= {"repeated_visit"}
        logs, last_us = [], round(log.report.last.timestamp() * 1e6)
        for days in (0, 1, 7, 14, 28, 60):
            log.connection.execute("DELETE FROM events WHERE time_us > ?", [last_us - days * 86_400_000_000])
            report = log.report.model_copy(update={"heavy_users": []}) if days else log.report
            logs.append(Log(report, profile_events(log.connection), place_points(log.connection)))
    findings = [finding for new, old in pairwise(logs) for finding in new.against(old)]
    assert [finding.text for finding in findings if finding.serious] == []
