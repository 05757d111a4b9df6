"""The shipped weights, and what starts from them."""

import json
import logging

import numpy as np
import pandas as pd
import pytest
import torch
from click.testing import CliRunner

from chaml.flows.cli.main import main
from chaml_core.api import ChamlError, load_model, train
from chaml_core.pipeline.config import SHIPPED, make_config
from chaml_core.pipeline.starting_weights import SHIPPED_FOLDER, Pretrained, pretrained_for, why_random
from chaml_core.runtime.config_layers import parse_assignments
from chaml_core.serving.model_format import FORMAT_VERSION
from chaml_core.serving.saved_model import SavedModel
from chaml_core.studies.design import make_design
from chaml_core.studies.spec import BUILT_IN
from helpers import BASE, TARGET, fitted, open_pipeline, quick_config

PLACE = ["poi_id", "lat", "lon", "category", "city"]
FULL_WIDTH = "relational.hidden=128"


@pytest.fixture(scope="module")
def town(events):
    return events[events["city"] == BASE[0]].drop(columns=["user_lat", "user_lon"])


def hit_rate(model, events):
    """Of each user's last visit, in a list of ten."""
    asked = events.groupby("user_id").tail(1).assign(request_id=lambda rows: rows["user_id"])
    lists = model.recommend(events, asked[["request_id", "user_id", "timestamp"]])
    return len(lists.merge(asked[["request_id", "poi_id"]])) / len(asked)


def same(weights, others):
    return all(torch.equal(value, others[name]) for name, value in weights.items())


def test_the_shipped_weights_are_small_and_know_todays_features():
    stored, model = json.loads((SHIPPED_FOLDER / "model.json").read_bytes()), SavedModel(SHIPPED_FOLDER)
    assert (stored["format_version"], stored["features"]) == (FORMAT_VERSION, model.manifest.features)
    assert (stored["cities"], stored["categories"], stored["learnt_until_us"]) == ({}, [], 0)
    assert sum(path.stat().st_size for path in SHIPPED_FOLDER.iterdir()) < 5e6


def test_a_place_table_alone_gives_a_model_that_recommends(town, tmp_path):
    places = town[PLACE].drop_duplicates()
    model = train(None, places=places)
    assert (model.cities, model.metrics) == ([BASE[0]], {})
    assert hit_rate(model, town) > 0.6 > 2 * 10 / len(places)

    places.drop(columns="city").to_csv(tmp_path / "places.csv", index=False)
    options = ["--places", tmp_path / "places.csv", "--city", BASE[0], "--export", tmp_path / "model"]
    done = CliRunner().invoke(main, ["adapt", *map(str, options)])
    assert done.exit_code == 0, done.output
    assert hit_rate(load_model(tmp_path / "model"), town) == hit_rate(model, town)


@pytest.mark.parametrize("rows", [0, 1])
def test_with_a_place_table_any_number_of_events_will_do(town, rows):
    assert train(town.head(rows), places=town[PLACE].drop_duplicates()).cities == [BASE[0]]


def test_from_events_alone_five_users_will_do(town):
    first_visits = town.groupby("user_id").head(1)
    assert train(first_visits.head(5)).cities == [BASE[0]]
    with pytest.raises(ChamlError, match=r"place table \(--places FILE\), or 5 users"):
        train(first_visits.head(4))
    with pytest.raises(ChamlError, match="Random weights need more: no transfer was asked for"):
        train(first_visits.head(5), transfer="none")
    with pytest.raises(ChamlError, match="nothing to train on"):
        train()


@pytest.mark.parametrize(
    ("assignment", "reason"),
    [
        ("transfer=none", "no transfer"),
        ("recipe=paper", "start_from is random"),
        ("recommender=din", "and not din"),
        ("relational.hidden=16", "need relational.hidden=128"),
    ],
)
def test_what_starts_from_random_weights_says_why(assignment, reason):
    config = make_config(parse_assignments([assignment]))
    assert pretrained_for(config) is None and reason in why_random(config)


def test_the_studies_of_the_paper_start_from_random_weights_and_say_so():
    for design in (make_design(name, {}) for name in BUILT_IN):
        assert all(map(why_random, design.rows.values())) and "random weights" in design.notes[-1]


def test_one_city_keeps_the_shipped_weights_unless_its_own_do_clearly_better(town, tmp_path):
    def weights_for(log, *assignments):
        config = make_config(parse_assignments(["steps=30", "finetune.pretrained_min_samples=50", *assignments]))
        run = open_pipeline(tmp_path, log, config)
        assert run.config.transfer == "pretrained" and "weights that chaml ships" in run.start_notes()[0]
        return fitted(run, BASE[0]).weights

    shipped, places = Pretrained.at(SHIPPED).weights, town[PLACE].drop_duplicates()
    assert same(shipped, weights_for(town, "finetune.pretrained_rate=0.5"))
    # Nobody in the simulator shuns their own places as these users do.
    turn = town.groupby("user_id").cumcount() + town.groupby("user_id").ngroup()
    restless = places.iloc[turn * 7 % len(places)].assign(
        **{name: town[name].array for name in ("user_id", "timestamp")}
    )
    assert not same(shipped, weights_for(restless))


def test_base_cities_replace_the_shipped_weights_only_if_the_validation_cities_gain(events, tmp_path):
    shipped = Pretrained.at(SHIPPED).weights
    gaining, spoiled = (
        open_pipeline(
            tmp_path, events, quick_config(FULL_WIDTH, "transfer=pooled", f"meta.rate={rate}")
        ).initial_weights
        for rate in (0.004, 0.8)
    )
    assert gaining.history.best_step > 0 and not same(shipped, gaining.load())
    assert spoiled.history.best_step == 0 and same(shipped, spoiled.load())


def test_another_models_weights_can_be_started_from(trained, events, tmp_path, caplog):
    folder, town = trained.saved_model.folder, events[events["city"] == TARGET]
    with pytest.raises(ChamlError, match=r"cannot start from .*relational\.hidden=16"):
        train(town, start_from=str(folder))
    with caplog.at_level(logging.INFO, "chaml"):
        model = train(town[town["category"] != "bar"], start_from=str(folder), relational={"hidden": 16})
    model.save(tmp_path / "model")
    old, new = SavedModel(folder), SavedModel(tmp_path / "model")
    rows = [old.manifest.categories.index(name) for name in new.manifest.categories]
    assert same(new.initial_weights, old.initial_weights | {"categories": old.initial_weights["categories"][rows]})
    assert new.manifest.learnt_until_us >= old.manifest.learnt_until_us and str(folder) in caplog.text


def test_pretraining_is_seeded_and_its_weights_can_be_started_from(tmp_path, town, monkeypatch):
    monkeypatch.setattr("chaml_core.pipeline.simulated_pretraining.VALIDATION_CITIES", 1)
    settings = ["steps=4", "transfer=chaml", "meta.validations=1", "relational.hidden=8"]
    for name in ("first", "again"):
        options = ["--export", str(tmp_path / name), "--cities", "3", *(f"--set={one}" for one in settings)]
        done = CliRunner().invoke(main, ["pretrain", *options])
        assert done.exit_code == 0, done.output
    first, again = (SavedModel(tmp_path / name) for name in ("first", "again"))
    assert first.manifest.files == again.manifest.files
    model = train(None, places=town[PLACE].drop_duplicates(), start_from=str(first.folder), relational={"hidden": 8})
    assert model.cities == [BASE[0]]


def test_a_model_that_never_saw_a_position_uses_one(town):
    model = train(town, steps=4)
    asked = town.groupby("user_id").tail(3).assign(request_id=lambda rows: rows.index.astype(str))

    def hits(**position):
        lists = model.recommend(town, asked.drop(columns=["poi_id", "lat", "lon"]).assign(**position), k=1)
        return len(pd.merge(lists, asked[["request_id", "poi_id"]]))

    points = asked[["lat", "lon"]].to_numpy() + 0.001
    near, wrong = (hits(user_lat=one[:, 0], user_lon=one[:, 1]) for one in (points, np.roll(points, 30, 0)))
    assert near > hits() > wrong
