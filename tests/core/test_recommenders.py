"""Whole runs, from events to a served model. test_contract.py holds what is checked for every recommender."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch

from chaml_core.api import load_model
from chaml_core.evaluation.ranks import CityRanks
from chaml_core.evaluation.summary import summarise
from chaml_core.serving.model_format import write_city
from chaml_core.serving.saved_model import SavedModel
from chaml_core.transfer.model_spec import Validator
from chaml_core.transfer.registry import TRANSFER_METHODS
from helpers import (
    BASE,
    TARGET,
    fitted,
    last_requests,
    open_pipeline,
    quick_config,
    ranks_of,
    run_stages,
    samples_of,
    visits_of,
)

STEPS = {"din": 200, "relational": 60}
RECIPE_RECOMMENDERS = list(STEPS)


def figures(run):
    return run.summary.overall


@pytest.fixture(scope="module", params=RECIPE_RECOMMENDERS)
def run(request, events, tmp_path_factory):
    config = quick_config(
        f"recommender={request.param}", f"steps={STEPS[request.param]}", "meta.rate=0.01", "vectors.slice_share=0.05"
    )
    return run_stages(tmp_path_factory.mktemp("contract"), events, config)


def test_it_learns_the_simulated_habits(run):
    later = summarise([CityRanks.read(test.folder) for test in run.evaluate(list(run.cities)).values()]).overall
    assert later.ndcg("model") > later.ndcg("popular") + 0.05


def test_serving_gives_the_ranks_that_evaluation_reports(run, events, tmp_path):
    before_the_refit = {TARGET: partial(write_city, fitted(run, TARGET), "target")}
    SavedModel(run.saved_model.folder).export(tmp_path / "model", before_the_refit)
    ranks = ranks_of(run).requests
    asked = ranks.assign(timestamp=pd.to_datetime(ranks["time_us"], unit="us", utc=True)).merge(events)
    asked["request_id"] = asked.index.astype(str)
    columns = ["request_id", "city", "user_id", "timestamp", "user_lat", "user_lon"]
    lists = load_model(tmp_path / "model").recommend(events[events["city"] == TARGET], asked[columns], k=1000)
    served = asked.merge(lists, "left", ["request_id", "poi_id"])["rank"].fillna(np.inf)
    assert len(asked) == len(ranks) > 50
    assert served.tolist() == asked["model/full"].tolist()


@pytest.mark.parametrize("recommender", RECIPE_RECOMMENDERS)
def test_the_seed_alone_decides_the_weights(recommender, events, tmp_path):
    def weights(folder, seed, rows):
        return open_pipeline(
            tmp_path / folder, rows, quick_config(f"recommender={recommender}", f"seed={seed}")
        ).initial_weights.cache_key

    assert weights("a", 1, events) == weights("b", 1, events.sample(frac=1, random_state=0)) != weights("a", 2, events)


@pytest.mark.parametrize("recommender", RECIPE_RECOMMENDERS)
def test_two_base_cities_and_no_categories_positions_or_validation_city_suffice(recommender, events, tmp_path):
    bare = events[events["city"].isin([*BASE[:2], TARGET])].drop(columns=["category", "user_lat", "user_lon"])
    run = run_stages(
        tmp_path, bare, quick_config(f"recommender={recommender}", f"roles.base={BASE[:2]}", "roles.valid=[]")
    )
    assert set(run.validation_cities()) == set(BASE[:2])
    assert len(load_model(run.saved_model.folder).recommend(bare, last_requests(events, 3))) == 30


@pytest.mark.parametrize("recommender", RECIPE_RECOMMENDERS)
def test_the_papers_split_fits_nothing_to_a_target_citys_queries(recommender, events, tmp_path):
    config = quick_config(f"recommender={recommender}", "samples.split=user", "relational.vector_width=4")
    before = open_pipeline(tmp_path, events, config)
    last = events[events["city"] == TARGET].groupby("user_id").tail(1).index
    after = open_pipeline(tmp_path, events.assign(poi_id=events["poi_id"].mask(events.index.isin(last), "new")), config)
    models = [fitted(run, TARGET) for run in (before, after)]
    for part in ("weights", "statistics", "counts"):
        torch.testing.assert_close(*(getattr(model, part) for model in models), atol=0, rtol=0)
    assert torch.equal(*(model.catalogue.vectors for model in models))
    assert figures(before).metrics != figures(after).metrics


def test_each_preset_draws_and_adapts_as_its_name_says(events, tmp_path):
    def traits(transfer):
        run = open_pipeline(tmp_path, events, quick_config(f"transfer={transfer}", "curriculum.switch_at=0.5"))
        steps, initial, adapted = run.initial_weights.history.steps, run.initial_weights.load(), fitted(run, TARGET)
        changed = {name for name, value in adapted.weights.items() if not torch.equal(value, initial[name])}
        found = {
            "base cities": bool(steps),
            "local steps": changed == {"head.weight", "head.bias"} and "rate:head.weight" in initial,
            "controllers": any(name.startswith("rate:stop") for name in initial),
            "hard users": any(step.new_users for step in steps),
            "curriculum": any(step.pool < len(BASE) for step in steps),
        }
        return {trait for trait, holds in found.items() if holds}

    meta = {"base cities", "local steps"}
    assert {transfer: traits(transfer) for transfer in TRANSFER_METHODS.built_in} == {
        "none": set(),
        "pretrained": set(),
        "finetune": {"base cities"},
        "pooled": {"base cities"},
        "s2meta": {"base cities", "controllers"},
        "maml": meta,
        "hard-city": meta,
        "hard-user": meta | {"hard users"},
        "haml": meta | {"hard users"},
        "caml": meta | {"curriculum"},
        "chaml": meta | {"hard users", "curriculum"},
    }


@pytest.mark.parametrize("adaptation", ["local-steps", "finetune"])
def test_adapting_raises_the_likelihood_of_a_citys_later_visits(adaptation, events, tmp_path):
    def likelihood(*assignments):
        settings = "pretraining=none", "adapt={steps: 5, scope: all}", "finetune={budget: 3, rate: 0.01}"
        run = open_pipeline(tmp_path, events, quick_config(*settings, *assignments))
        city, initial = run.cities[TARGET], run.initial_weights
        return Validator(run.parts.model, [(*city.build(initial.categories), city.samples())])(initial.load())[1]

    assert likelihood(f"adaptation={adaptation}") > likelihood("adaptation=none") + 0.05


def test_place_vectors_learn_which_places_share_visitors():
    groups = ["ABCD", "EFGH", "IJKL", "MNOP"]
    rows = [(f"u{user}", groups[user % 4][(user + n) % 4], 100 * n + user) for user in range(80) for n in range(8)]
    training = quick_config("steps=200", "vectors={batch_size: 64, budget: 1}").parts.vectors
    vectors = training.train("Town", samples_of(visits_of(*rows))[0], width=8)
    ordered = torch.nn.functional.normalize(vectors.values[np.argsort(vectors.ids.to_pylist())])
    cosines, group = ordered @ ordered.T, torch.arange(16) // 4
    assert cosines[group[:, None] == group].min() > cosines[group[:, None] != group].max()


def test_the_papers_recommenders_share_one_table_of_place_vectors_and_the_default_trains_none(events, tmp_path):
    def vectors(name):
        return open_pipeline(tmp_path, events, quick_config(f"recommender={name}")).cities[TARGET].vectors_entry

    assert vectors("relational") is None
    assert [vectors(name).reused for name in ["din", "neumf", "hgn", "atst-lstm", "plspl", "imtl"]] == [False] + [
        True
    ] * 5


def test_one_city_alone_trains_without_transfer_unasked(events, tmp_path):
    alone, roles = events[events["city"] == TARGET], "roles={base: [], valid: [], target: []}"
    runs = [run_stages(tmp_path, alone, quick_config(roles, *more)) for more in ([], ["transfer=none"])]
    assert figures(runs[0]).requests > 50 and runs[0].saved_model.files == runs[1].saved_model.files
