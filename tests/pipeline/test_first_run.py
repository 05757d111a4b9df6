"""The owner of one small city goes from a place table to a champion, and on to a few events."""

import pytest

from chaml.tasks.home.folder import Home
from chaml.tasks.models.registry import fetched
from helpers import TARGET
from pipeline.support import champion, on_shared_server


@pytest.fixture
def services(tmp_path):
    return on_shared_server(tmp_path / "home")


def test_a_place_table_becomes_champion_and_the_first_events_follow(services, events, tmp_path):
    town, table, log = events[events["city"] == TARGET], tmp_path / "places.csv", tmp_path / "events.csv"
    town[["poi_id", "lat", "lon", "category"]].drop_duplicates().to_csv(table, index=False)
    options = "--places", table, "--city", "Town"
    first = services.chaml("train", *options)
    assert "too little data to judge it" in first.stdout and champion(services.home) == 1
    assert "weights that chaml ships" in first.stderr

    town[["user_id", "poi_id", "timestamp"]].head(3).to_csv(log, index=False)
    services.chaml("refresh", log, *options)
    town[["user_id", "poi_id", "timestamp"]].head(30).to_csv(log, index=False)
    again = services.chaml("train", log, *options, "--start-from", "models:/chaml@champion")
    assert "the champion's starting weights" in again.stdout and champion(services.home) == 3
    with fetched(Home.at(services.home), "models:/chaml@champion") as model:
        assert model.city("Town").counts["visits"].sum() == 30
    assert "Give EVENTS" in services.chaml("train", status=2).stderr
