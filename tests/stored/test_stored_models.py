"""Models that each release stored, trained on simulated events, still give the lists that they gave then."""

from pathlib import Path

import pandas as pd
import pytest
from released.support import RELEASES, assert_same_lists

from chaml_core.api import load_model
from chaml_core.serving.saved_model import FORMAT_VERSION, SavedModel
from chaml_core.transfer.finetuning import TrainFromScratch

FOLDERS = {version: Path(__file__).parent / f"format-{version}" for version in range(1, FORMAT_VERSION + 1)}
STORED = [(version, path.stem) for version, folder in FOLDERS.items() for path in sorted(folder.glob("*.csv"))]
RECORDED = [
    pytest.param(release.folder, model, lists, id=f"{release.name}-{model}")
    for release in RELEASES
    for model, lists in pd.read_parquet(release.folder / "lists.parquet").groupby("model")
]


def test_every_format_has_stored_models():
    assert {version for version, _ in STORED} == set(FOLDERS)


@pytest.mark.parametrize(("version", "recommender"), STORED)
def test_a_stored_model_gives_its_lists_and_takes_a_new_city(version, recommender, tmp_path):
    folder = FOLDERS[version]
    history, requests = (pd.read_parquet(folder / f"{name}.parquet") for name in ("history", "requests"))
    expected = pd.read_csv(folder / f"{recommender}.csv", dtype={"request_id": str, "poi_id": str})
    model = load_model(folder / recommender)
    assert_same_lists(model.recommend(history, requests, k=5), expected)
    assert model.adapt(history.assign(city="New"), tmp_path / "model").cities == [*model.cities, "New"]


@pytest.mark.parametrize("version", [2, 3, 4])
def test_a_stored_model_trains_a_city_from_scratch_as_its_release_did(version):
    settings = SavedModel(FOLDERS[version] / "relational").settings
    schedule = TrainFromScratch.of(settings).schedule()
    assert (schedule.weight_decay, schedule.averaging) == (0, 0)


@pytest.mark.parametrize(("folder", "name", "recorded"), RECORDED)
def test_a_stored_model_gives_a_releases_lists_off_the_usual_path(folder, name, recorded):
    """The fallback, a place that only the history knows, the whole catalogue, a shortlist, and somebody's home."""
    history, requests = (pd.read_parquet(folder / f"{table}.parquet") for table in ("history", "requests"))
    model = load_model(folder.parent / name)
    for k, lists in recorded.groupby("k"):
        assert_same_lists(model.recommend(history, requests, k=int(k)), lists)


@pytest.mark.parametrize("release", RELEASES, ids=lambda release: release.name)
def test_a_request_on_its_own_gets_the_same_list(release):
    """One city's plain rows take a path of their own, as an HTTP request does."""
    history, requests, lists = (
        pd.read_parquet(release.folder / f"{table}.parquet") for table in ("history", "requests", "lists")
    )
    recorded = lists[(lists["model"] == f"{release.folder.name}/model") & (lists["k"] == 5)]
    model = load_model(release.folder / "model")
    for _, request in requests.groupby("request_id"):
        own = history.merge(request[["city", "user_id"]])
        assert_same_lists(model.recommend(own, request, k=5), recorded.merge(request[["request_id"]]))
