"""`adapt` checks its data against the model's, and replaces a city only with a sound log of it."""

import pandas as pd
import pytest
from click.testing import CliRunner

from chaml.flows.cli.main import main
from chaml_core.serving.saved_model import SavedModel
from helpers import TARGET


def last_days(rows):
    return rows[rows["timestamp"] > rows["timestamp"].max() - pd.Timedelta(days=7)]


def a_year_later(rows):
    return last_days(rows).assign(timestamp=lambda days: days["timestamp"] + pd.Timedelta(days=365))


def renumbered(rows):
    ids = sorted(set(rows["poi_id"]))
    return rows.assign(poi_id=rows["poi_id"].map(dict(zip(ids, [*ids[1:], ids[0]], strict=True))))


@pytest.fixture
def adapt(trained, tmp_path):
    def run(rows, *options):
        rows.to_parquet(tmp_path / "given.parquet")
        arguments = ["--model", trained.saved_model.folder, "--export", tmp_path / "model", *options]
        return CliRunner().invoke(main, ["adapt", *map(str, [*arguments, tmp_path / "given.parquet"])])

    return run


@pytest.mark.parametrize(("change", "cause"), [(last_days, "shrank"), (a_year_later, "shrank"), (renumbered, "moved")])
def test_a_sharp_change_writes_nothing_unless_it_is_forced(adapt, events, tmp_path, change, cause):
    rows = change(events[events["city"] == TARGET])
    refused = adapt(rows)
    assert (refused.exit_code, cause in refused.stderr, (tmp_path / "model").exists()) == (2, True, False)
    assert adapt(rows, "--force").exit_code == 0
    assert SavedModel(tmp_path / "model").city(TARGET).counts["visits"].sum() == len(rows)


def test_a_place_table_with_renumbered_ids_moves_nothing(adapt, events, tmp_path):
    places = renumbered(events[events["city"] == TARGET]).drop_duplicates("poi_id")[["city", "poi_id", "lat", "lon"]]
    refused = adapt(places, "--places")
    assert (refused.exit_code, "moved" in refused.stderr, (tmp_path / "model").exists()) == (2, True, False)


def test_an_adapted_model_keeps_a_profile_of_every_citys_data(adapt, trained, events, tmp_path):
    rows = events[events["city"] == TARGET].sort_values("timestamp")[10:]
    assert adapt(rows).exit_code == 0
    before, after = (SavedModel(one).manifest.data.cities for one in (trained.saved_model.folder, tmp_path / "model"))
    assert after.pop(TARGET).events == before.pop(TARGET).events - 10
    assert after == before
