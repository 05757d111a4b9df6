"""Models that each release stored, trained on simulated events, still give the lists that they gave then."""

from pathlib import Path

import pandas as pd
import pytest

from chaml_core.api import load_model
from chaml_core.serving.saved_model import FORMAT_VERSION

FOLDERS = {version: Path(__file__).parent / f"format-{version}" for version in range(1, FORMAT_VERSION + 1)}
STORED = [(version, path.stem) for version, folder in FOLDERS.items() for path in sorted(folder.glob("*.csv"))]


def test_every_format_has_stored_models():
    assert {version for version, _ in STORED} == set(FOLDERS)


@pytest.mark.parametrize(("version", "recommender"), STORED)
def test_a_stored_model_gives_its_lists_and_takes_a_new_city(version, recommender, tmp_path):
    folder = FOLDERS[version]
    history, requests = (pd.read_parquet(folder / f"{name}.parquet") for name in ("history", "requests"))
    expected = pd.read_csv(folder / f"{recommender}.csv", dtype={"request_id": str, "poi_id": str})
    model = load_model(folder / recommender)
    pd.testing.assert_frame_equal(model.recommend(history, requests, k=5), expected, atol=1e-3)
    assert model.adapt(history.assign(city="New"), tmp_path / "model").cities == [*model.cities, "New"]
