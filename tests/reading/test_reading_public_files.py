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
        ("loc-gowalla_totalCheckins.txt", (10_000, 48, 6_541), {}),
        ("weeplace_checkins.csv", (4_000, 16, 1_989), {}),
        ("getnext_NYC.csv", (2_000, 237, 1_019), {}),
        ("dataset_TSMC2014_NYC.txt", (2_000, 237, 1_019), {}),
        ("foursquare_NYC.inter --places foursquare_NYC.item", (2_000, 237, 1_019), {}),
        ("flickr_visits_Osaka.csv --places flickr_places_Osaka.csv --city Osaka", (1_966, 172, 25), {"duplicate": 34}),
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
