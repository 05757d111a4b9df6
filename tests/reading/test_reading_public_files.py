"""Samples of public data sets. They may not be redistributed, so they are read from beside the repository."""

import json
from pathlib import Path

import pytest
from click.testing import CliRunner

from chaml.flows.cli.main import main
from reading.support import read

INPUTS = Path(__file__).resolve().parents[3] / "shared" / "inputs"

pytestmark = pytest.mark.skipif(not INPUTS.is_dir(), reason=f"the samples of public data sets are not in {INPUTS}")


@pytest.mark.parametrize(
    ("arguments", "counts", "dropped"),
    [
        ("loc-gowalla_totalCheckins.txt", (9_951, 48, 6_541), {"repeated_visit": 49}),
        ("weeplace_checkins.csv", (3_946, 16, 1_989), {"repeated_visit": 54}),
        ("getnext_NYC.csv", (1_999, 237, 1_019), {"repeated_visit": 1}),
        ("dataset_TSMC2014_NYC.txt", (1_999, 237, 1_019), {"repeated_visit": 1}),
        ("foursquare_NYC.inter --places foursquare_NYC.item", (1_999, 237, 1_019), {"repeated_visit": 1}),
        (
            "flickr_visits_Osaka.csv --places flickr_places_Osaka.csv --city Osaka",
            (1_372, 172, 25),
            {"repeated_visit": 593, "duplicate": 34, "stray_time": 1},
        ),
        ("massive_steps_beijing.csv", (4, 2, 4), {"no_coordinates": 1}),
    ],
)
def test_counts(monkeypatch, arguments, counts, dropped):
    monkeypatch.chdir(INPUTS)
    report = json.loads(CliRunner().invoke(main, f"inspect --json {arguments}", catch_exceptions=False).stdout)
    assert (report["events"], report["users"], report["places"]) == counts
    assert report["dropped"] == dropped
    assert sum(city["events"] for city in report["cities"]) == report["events"]


def test_three_layouts_of_the_same_visits_agree():
    tsmc, getnext, recbole = (
        [(row["user_id"], row["poi_id"], row["time_us"], row["utc_offset"], row["city"]) for row in result.rows]
        for result in (
            read(INPUTS / "dataset_TSMC2014_NYC.txt"),
            read(INPUTS / "getnext_NYC.csv"),
            read(INPUTS / "foursquare_NYC.inter", places=INPUTS / "foursquare_NYC.item"),
        )
    )
    assert tsmc == getnext == recbole
    assert {row[3:] for row in tsmc} == {(-5 * 3600, "New York City")}


def test_weeplaces_boroughs_join_their_city():
    cities = set(read(INPUTS / "weeplace_checkins.csv").column("city"))
    assert "New York" in cities
    assert not {"Brooklyn", "Queens", None} & cities
