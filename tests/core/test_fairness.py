"""No transfer method gets data, a budget or a start that its rivals lack."""

import itertools
from dataclasses import replace
from types import SimpleNamespace

import pandas as pd
import pytest
import torch

from chaml_core.data.catalogue import PlaceVectors, build_city
from chaml_core.data.simulator import CATEGORIES
from chaml_core.models.registry import RECOMMENDERS
from chaml_core.pipeline.config import make_config
from chaml_core.runtime.cores import one_thread
from chaml_core.runtime.randomness import make_rng
from chaml_core.transfer.checkpointer import Checkpointer, MetaConfig, StepRecord
from chaml_core.transfer.maml import AdaptConfig, query_loss
from chaml_core.transfer.meta_gradient import TaskBatch, parallel_gradient
from chaml_core.transfer.single_city import Schedule, train_until_level
from chaml_core.transfer.weights import trainable
from helpers import (
    BASE,
    CUT,
    in_float64,
    pretrain,
    quick_config,
    samples_of,
    simulated_city,
    untrained,
)


@pytest.mark.parametrize("split", ["time", "user"])
def test_the_place_vectors_see_no_event_that_is_a_sample(split, events):
    config = quick_config(f"samples.split={split}")
    cut_us = pd.Timestamp(CUT).value // 1000 if split == "time" else None
    samples, listed = samples_of(events[events["city"] == BASE[0]], config, cut_us, is_base=split == "user")
    seen, end = config.parts.vectors.slice_of(samples, split)
    city, _ = build_city("Town", samples, listed, replace(PlaceVectors.hashed(2), slice_end=end), [])
    times_seen = set(seen["time_us"].to_pylist())
    support, query = (city.visits.time[rows].tolist() for rows in (city.is_support, city.is_query))
    assert min(len(times_seen), len(support), len(query)) > 40
    assert times_seen.isdisjoint(support + query)
    for user in city.visits.user[city.is_support].unique():
        own = city.visits.user == user
        assert city.visits.time[own & city.is_support].max() < city.visits.time[own & city.is_query].min()


@pytest.mark.parametrize("name", sorted(set(RECOMMENDERS.built_in) - {"relational", "hgn"}))
def test_embeddings_start_at_the_scale_of_the_place_vectors(name):
    recommender = make_config({"recommender": name}).parts.model.recommender.build(len(CATEGORIES))
    weights = recommender.initial_weights(make_rng(1))
    tables = [key for key in weights if key.split(".")[-1] in ("hours", "categories", "table") or "tables" in key]
    # The GRU's own `categories` is added to a hidden layer, and stands beside no place vector.
    tables = [key for key in tables if (name, key) != ("context-gru", "categories")]
    assert tables
    assert [weights[key].square().mean().item() for key in tables] == pytest.approx([1] * len(tables), abs=0.2)


@pytest.fixture(scope="module")
def din_task():
    (recommender, weights), rng = untrained("din"), make_rng("task")
    (episode,) = recommender.episodes(simulated_city(recommender)[0], 1)
    support, query = (in_float64(draw(episode.users[:12], rng)) for draw in (episode.support, episode.query))
    return recommender, weights, support, query


def test_meta_training_learns_from_every_sample_as_pooled_training_does(din_task):
    recommender, weights, support, query = din_task
    config = AdaptConfig(rate=1e-12, scope="all", learn_rates=False)
    meta, pooled = trainable(weights), trainable(weights)
    query_loss(recommender, meta, support, query, config, second_order=False)[0].backward()
    total = sum(len(one) * recommender.loss(recommender.scores(pooled, one.inputs), one) for one in (support, query))
    (total / (len(support) + len(query))).backward()
    torch.testing.assert_close(*({name: value.grad for name, value in side.items()} for side in (meta, pooled)))


@one_thread()
def test_a_city_counts_by_its_samples(din_task):
    recommender, weights, _, small = din_task
    (episode,) = recommender.episodes(simulated_city(recommender)[0], 1)
    large, weights = in_float64(episode.query(episode.users, make_rng(1))), trainable(weights)
    draws = [lambda batch=batch: TaskBatch(None, batch, None) for batch in (small, large)]
    found = parallel_gradient(recommender, weights, draws, AdaptConfig(steps=0), False)[1]
    total = sum(len(one) * recommender.loss(recommender.scores(weights, one.inputs), one) for one in (small, large))
    expected = torch.autograd.grad(total, list(weights.values()))
    found, expected = (torch.cat([part.flatten() for part in side]) for side in (found, expected))
    assert len(large) > 2 * len(small)
    torch.testing.assert_close(found / found.norm(), expected / expected.norm())


def test_under_the_papers_recipe_every_start_trains_on_a_city_alike():
    schedules = [
        make_config({"recipe": "paper", "transfer": transfer}).parts.model.adaptation.schedule()
        for transfer in ("none", "pooled", "finetune")
    ]
    assert {replace(one, rate_setting="") for one in schedules} == {Schedule(5000, 0.001, "", users=256)}


def test_training_from_scratch_has_the_optimiser_of_training_on_base_cities():
    config = make_config({"transfer": "none"})
    schedule = config.parts.model.adaptation.schedule()
    assert (schedule.learning_rate, schedule.weight_decay) == (config.meta.rate, config.meta.weight_decay)
    assert schedule.averaging > 0


@pytest.mark.parametrize(("weight_decay", "averaging"), [(0, 0), (0.3, 0), (0.3, 0.5)])
def test_training_on_a_city_keeps_the_moving_average_of_adamw(din_task, weight_decay, averaging):
    recommender, weights, batch, _ = din_task
    episode, scores = SimpleNamespace(mixed=lambda users, rng: batch), itertools.count()
    schedule = Schedule(8, 0.01, "", weight_decay=weight_decay, averaging=averaging)
    without_dropout = SimpleNamespace(
        scores=lambda w, inputs, rng: recommender.scores(w, inputs), loss=recommender.loss
    )
    source = [(episode, batch.user)]
    fit = train_until_level(without_dropout, weights, source, lambda _: next(scores), schedule, make_rng(1))

    current, expected = trainable(weights), dict(weights)
    adam = torch.optim.Adam(current.values(), 0.01)
    for step in range(1, 9):
        adam.zero_grad()
        recommender.loss(recommender.scores(current, batch.inputs), batch).backward()
        for value in current.values():
            value.data *= 1 - 0.01 * weight_decay
        adam.step()
        share = min(1 / (averaging * step), 1) if averaging else 1
        expected = {name: (1 - share) * expected[name] + share * value.detach() for name, value in current.items()}
    torch.testing.assert_close(fit.weights, expected)


@pytest.mark.parametrize(("gains_until", "last_step"), [(0, 27), (100, 294), (9999, 400)])
def test_training_on_a_city_goes_on_while_its_score_gains(gains_until, last_step):
    recommender = untrained("neumf")[0]
    (episode,), rng = recommender.episodes(simulated_city(recommender)[0], 1), make_rng(1)
    batch, drawn = episode.mixed(episode.users[:1], rng), []
    episode.mixed = lambda users, rng: drawn.append(1) or batch
    weights, source = recommender.initial_weights(rng), [(episode, episode.users)]
    fit = train_until_level(
        recommender, weights, source, lambda _: min(len(drawn), gains_until), Schedule(400, 1e-3, ""), rng
    )
    assert (len(fit.steps), fit.levelled_off) == (last_step, last_step < 400)


@pytest.mark.parametrize("transfer", ["maml", "s2meta"])
def test_a_pretraining_stops_when_its_validations_run_out_of_patience_and_stays_stopped(transfer, tmp_path):
    config = quick_config(f"transfer={transfer}", "steps=20", "meta.validations=10", "meta.patience=2")
    recommender, scores = untrained("neumf")[0], iter([1, 3, 2, 2])
    cities = [simulated_city(recommender)[0]]
    for _ in range(2):
        history = pretrain(recommender, cities, config, lambda _: (0, next(scores)), tmp_path / "checkpoint")[1]
        assert (len(history.steps), history.best_step, history.stopped_early) == (8, 4, True)


def test_patience_starts_when_the_curriculum_has_let_every_city_in():
    meta = MetaConfig(validations=10, select_by="ndcg", select_margin=0, patience=2)
    checkpointer = Checkpointer(["a", "b"], 20, meta, lambda _: (-checkpointer.step, 0), None, id)
    for step in checkpointer.steps_left(""):
        checkpointer.record([StepRecord(loss=0, pool=1 + (step >= 10), cities=[0], users=1)], {}, dict)
    assert (checkpointer.step, checkpointer.history.best_step) == (14, 2)


@pytest.mark.parametrize(("last", "kept"), [(-2.67, 3), (-2.70, 1)])
def test_an_early_checkpoint_must_win_by_more_than_noise(last, kept):
    figures = iter([-2.66, -2.75, last])
    checkpointer = Checkpointer(["a"], 3, MetaConfig(validations=3), lambda _: (0, next(figures)), None, id)
    for _ in checkpointer.steps_left("training"):
        checkpointer.record([StepRecord(loss=0, pool=1, cities=[0], users=1)], {}, dict)
    assert checkpointer.history.best_step == kept
