"""Models that each release stored, trained on simulated events, still give the lists that they gave then."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
import torch

from chaml_core.api import ChamlError, load_model
from chaml_core.serving.model_format import FORMAT_VERSION
from chaml_core.serving.saved_model import SavedModel
from chaml_core.transfer.finetuning import TrainFromScratch
from stored.lists import assert_same_lists

HERE, RELEASE = Path(__file__).parent, Path(__file__).parent / "release-257b7a4"
FOLDERS = {version: HERE / f"format-{version}" for version in range(1, FORMAT_VERSION + 1)}
STORED = [(version, path.stem) for version, folder in FOLDERS.items() for path in sorted(folder.glob("*.csv"))]
RECORDED = dict(list(pd.read_parquet(RELEASE / "lists.parquet").groupby("model")))


def edited_copy(folder, target, edit):
    path = shutil.copytree(folder, target) / "model.json"
    edit(manifest := json.loads(path.read_text()))
    path.write_text(json.dumps(manifest))
    return target


def as_released(folder, tmp_path):
    """Without the private places that opening adds to an earlier format. test_privacy.py has those."""

    def turn_off_privacy(manifest):
        if manifest["format_version"] < 6:
            manifest["config"]["privacy"] = {"enabled": False}

    return load_model(edited_copy(folder, tmp_path / "released", turn_off_privacy))


def test_every_format_has_stored_models():
    assert {version for version, _ in STORED} == set(FOLDERS)


@pytest.mark.parametrize(("version", "recommender"), STORED)
def test_a_stored_model_gives_its_lists_and_takes_a_new_city(version, recommender, tmp_path):
    folder = FOLDERS[version]
    history, requests = (pd.read_parquet(folder / f"{name}.parquet") for name in ("history", "requests"))
    expected = pd.read_csv(folder / f"{recommender}.csv", dtype={"request_id": str, "poi_id": str})
    model = as_released(folder / recommender, tmp_path)
    assert_same_lists(model.recommend(history, requests, k=5), expected)
    larger = model.adapt(history.assign(city="New", lat=history["lat"] / 2), tmp_path / "model")
    assert larger.cities == [*model.cities, "New"]
    assert_same_lists(larger.recommend(history, requests, k=5), expected)  # now from files of today's format


@pytest.mark.parametrize("version", [2, 3, 4])
def test_a_stored_model_trains_a_city_from_scratch_as_its_release_did(version):
    settings = SavedModel(FOLDERS[version] / "relational").settings
    schedule = TrainFromScratch.of(settings).schedule()
    assert (schedule.weight_decay, schedule.averaging) == (0, 0)


@pytest.mark.parametrize("name", RECORDED)
def test_a_stored_model_gives_a_releases_lists_off_the_usual_path(name, tmp_path):
    """The fallback, a place that only the history knows, the whole catalogue, and a shortlist."""
    history, requests = (pd.read_parquet(RELEASE / f"{table}.parquet") for table in ("history", "requests"))
    model = as_released(HERE / name, tmp_path)
    for k, lists in RECORDED[name].groupby("k"):
        assert_same_lists(model.recommend(history, requests, k=int(k)), lists)


def test_an_earlier_format_gets_a_profile_and_an_end_of_training():
    manifest, history = SavedModel(FOLDERS[2] / "din").manifest, pd.read_parquet(FOLDERS[2] / "history.parquet")
    assert manifest.data.cities[history["city"].iloc[0]].events == len(history)
    assert manifest.learnt_until_us == pd.Timestamp(manifest.config["samples"]["cut"]).value // 1000


def test_a_models_features_are_found_by_name(tmp_path):
    folder = FOLDERS[FORMAT_VERSION] / "relational"
    reordered = edited_copy(folder, tmp_path / "reordered", lambda one: one["features"]["context.weight"].reverse())
    weights = [SavedModel(one).initial_weights["context.weight"] for one in (folder, reordered)]
    assert torch.equal(weights[0], weights[1].flip(1))
    newer = edited_copy(folder, tmp_path / "newer", lambda one: one["features"]["traits"].append("rainy_share"))
    with pytest.raises(ChamlError, match="rainy_share"):
        load_model(newer)
