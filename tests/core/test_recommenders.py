"""Whole runs, from events to a served model. test_contract.py holds what is checked for every recommender."""

import numpy as np
import pandas as pd
import pytest
import torch

from chaml_core.api import load_model
from chaml_core.evaluation.summary import summarise
from chaml_core.models.registry import RECOMMENDERS
from chaml_core.pipeline import finishing
from chaml_core.pipeline.config import make_config
from chaml_core.pipeline.learning import settings_for, validation_cities
from chaml_core.pipeline.preparing import city_vectors
from chaml_core.serving.saved_model import write_city, write_model
from chaml_core.storage.cache import Cache
from chaml_core.transfer.config import TRANSFERS
from helpers import BASE, TARGET, VALID, last_requests, quick_config, run_stages

RECIPE_RECOMMENDERS = ["din", "relational"]


def figures(run):
    return summarise([finishing.ranks_in(run.tests[TARGET])]).overall


@pytest.fixture(scope="module", params=RECIPE_RECOMMENDERS)
def run(request, events, tmp_path_factory):
    config = quick_config(f"recommender={request.param}", "steps=120", "meta.rate=0.01")
    return run_stages(tmp_path_factory.mktemp("contract"), events, config)


def test_it_learns_the_simulated_habits(run):
    assert figures(run).ndcg("model") > figures(run).ndcg("popular") + 0.05


def test_serving_gives_the_ranks_that_evaluation_reports(run, events, tmp_path):
    (tmp_path / "city").mkdir()
    write_city(finishing.fit(run.cities[TARGET], run.start, run.config), "target", tmp_path / "city")
    write_model(tmp_path / "model", run.config, run.start.categories, run.start.weights(), [tmp_path / "city"])
    ranks = finishing.ranks_in(run.tests[TARGET]).requests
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
        return run_stages(
            tmp_path / folder, rows, quick_config(f"recommender={recommender}", f"seed={seed}")
        ).start.digest

    assert weights("a", 1, events) == weights("b", 1, events.sample(frac=1, random_state=0)) != weights("a", 2, events)


@pytest.mark.parametrize("recommender", RECIPE_RECOMMENDERS)
def test_two_base_cities_and_no_categories_positions_or_validation_city_suffice(recommender, events, tmp_path):
    bare = events[events["city"].isin([*BASE[:2], TARGET])].drop(columns=["category", "user_lat", "user_lon"])
    run = run_stages(
        tmp_path, bare, quick_config(f"recommender={recommender}", f"roles.base={BASE[:2]}", "roles.valid=[]")
    )
    assert {city.name for city in validation_cities(list(run.cities.values()))} == set(BASE[:2])
    assert len(load_model(run.model.folder).recommend(bare, last_requests(events, 3))) == 30


@pytest.mark.parametrize("recommender", RECIPE_RECOMMENDERS)
def test_the_papers_split_fits_nothing_to_a_target_citys_queries(recommender, events, tmp_path):
    config = quick_config(f"recommender={recommender}", "samples.split=user", "relational.vector_width=4")
    before = run_stages(tmp_path, events, config)
    last = events[events["city"] == TARGET].groupby("user_id").tail(1).index
    after = run_stages(tmp_path, events.assign(poi_id=events["poi_id"].mask(events.index.isin(last), "new")), config)
    models = [finishing.fit(run.cities[TARGET], run.start, config) for run in (before, after)]
    for part in ("weights", "statistics", "counts"):
        torch.testing.assert_close(*(getattr(model, part) for model in models), atol=0, rtol=0)
    assert torch.equal(*(model.catalogue.vectors for model in models))
    assert figures(before).metrics != figures(after).metrics


def test_each_transfer_method_gives_its_own_model_that_serves_every_city(events, tmp_path):
    seen = set()
    for transfer in TRANSFERS:
        run = run_stages(tmp_path, events, quick_config("recommender=hgn", f"transfer={transfer}"))
        assert load_model(run.model.folder).cities == [*BASE, VALID, TARGET]
        seen.add(run.refits[TARGET].digest)
    assert len(seen) == len(TRANSFERS)


def test_the_cache_follows_the_section_of_the_recommender_in_use():
    for name in RECOMMENDERS:
        section = name.replace("-", "_")
        keys = [settings_for(quick_config(f"recommender={name}", f"{section}.history={size}")) for size in (3, 4)]
        assert keys[0] != keys[1]


def test_the_papers_recommenders_share_one_table_of_place_vectors(trained, tmp_path):
    samples, cache = trained.cities[TARGET].samples_entry, Cache(tmp_path)
    names = ["din", "neumf", "hgn", "atst-lstm", "plspl", "imtl"]
    entries = [city_vectors(cache, samples, TARGET, make_config({"recommender": name, "steps": 3})) for name in names]
    assert [entry.reused for entry in entries] == [False, True, True, True, True, True]


def test_one_city_alone_trains_without_transfer(events, tmp_path):
    alone, roles = events[events["city"] == TARGET], "roles={base: [], valid: [], target: []}"
    with pytest.raises(Exception, match="no base city.*--transfer none"):
        run_stages(tmp_path, alone, quick_config(roles))
    assert figures(run_stages(tmp_path, alone, quick_config(roles, "transfer=none"))).requests > 50
