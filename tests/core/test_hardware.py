"""The paths for a GPU and for bf16, as far as any CPU can run them."""

import pytest
import torch

from chaml_core.api import load_model
from chaml_core.data.simulator import CATEGORIES
from chaml_core.models.registry import RECOMMENDERS, make_recommender
from chaml_core.runtime.errors import ChamlError
from chaml_core.runtime.hardware import Hardware
from chaml_core.runtime.randomness import make_rng
from chaml_core.serving.saved_model import MANIFEST, export_model
from chaml_core.transfer.maml import trainable, with_learned_rates
from chaml_core.transfer.meta_gradient import TaskBatch, cities_together, city_by_city, stacked_losses
from helpers import BASE, last_requests, quick_config, run_stages, simulated_city

needs_a_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


def step_of(name, *assignments):
    """Three cities' tasks of unequal sizes, one with no support set. Without categories nothing is dropped out."""
    config = quick_config(f"recommender={name}", "relational.category_width=0", "adapt.rate=0.1", *assignments)
    recommender, rng, tasks = make_recommender(config, len(CATEGORIES)), make_rng("step"), []
    for number, city_name in enumerate(BASE):
        city = simulated_city(recommender, city_name)[0]
        episode = recommender.episodes(city, 1)[-1]
        users = episode.users[: 2 + 3 * number]
        tasks.append(TaskBatch(episode.support(users, rng) if number else None, episode.query(users, rng), None))
    weights = with_learned_rates(recommender, recommender.initial_weights(rng), config.adapt)
    weights = {key: value + 0.05 * torch.randn(value.shape, generator=rng) for key, value in weights.items()}
    return recommender, trainable(weights), [lambda task=task: task for task in tasks], config


@pytest.mark.parametrize("settings", [("adapt.scope=all", "adapt.steps=2"), ("meta.second_order=false",)])
@pytest.mark.parametrize("name", sorted(RECOMMENDERS))
def test_cities_batched_together_give_what_they_give_one_by_one(name, settings):
    step = step_of(name, *settings)
    (outcomes, gradients), (together, summed) = city_by_city(*step), cities_together(*step)
    torch.testing.assert_close(summed, gradients, atol=1e-5, rtol=1e-3)
    torch.testing.assert_close(*([vars(one) for one in side] for side in (together, outcomes)), atol=1e-4, rtol=1e-4)


def test_cities_batched_together_each_get_their_own_dropout():
    recommender, weights, draws, config = step_of("din", "din.dropout=0.5")
    task = draws[1]()
    losses, _ = stacked_losses(recommender, weights, [TaskBatch(task.support, task.query, make_rng(1))] * 2, config)
    assert losses.isfinite().all() and losses[0] != losses[1]


@pytest.mark.parametrize("name", sorted(RECOMMENDERS))
def test_a_step_leaves_no_tensor_behind_on_the_cpu(name):
    """PyTorch's `meta` device computes nothing, but like a GPU it refuses to be mixed with the CPU."""
    recommender, weights, draws, config = step_of(name, "relational.category_width=2")
    recommender.hardware = Hardware("meta")
    losses, scores = stacked_losses(recommender, weights, [draw() for draw in draws], config)
    assert (losses.device.type, scores.device.type, len(losses)) == ("meta", "meta", 3)


@pytest.mark.parametrize("name", sorted(RECOMMENDERS))
def test_bf16_is_close_to_fp32(name):
    (outcomes, exact), (rough, rounded) = (
        city_by_city(*step_of(name, f"precision={precision}")) for precision in ("fp32", "bf16")
    )
    assert [one.loss for one in rough] == pytest.approx([one.loss for one in outcomes], rel=0.03)
    exact, rounded = (torch.cat([part.flatten() for part in side]) for side in (exact, rounded))
    assert 0 < (rounded - exact).norm() / exact.norm() < 0.2


def test_a_missing_gpu_stops_training_but_not_serving(trained, model, events, tmp_path):
    with pytest.raises(ChamlError, match="device=cuda:99 cannot be used.*Set device=cpu"):
        run_stages(tmp_path, events, quick_config("device=cuda:99"))
    export_model(trained.model.folder, tmp_path / "model")
    manifest = tmp_path / "model" / MANIFEST
    manifest.write_text(manifest.read_text().replace('"cpu"', '"cuda:99"'))
    moved, requests = load_model(tmp_path / "model"), last_requests(events, 3)
    assert "cuda" in manifest.read_text()
    assert moved.recommend(events, requests).equals(model.recommend(events, requests))


@needs_a_gpu
@pytest.mark.parametrize("name", ["relational", "din"])
def test_a_gpu_gives_the_cpus_gradients_and_trains_a_model(name, events, tmp_path):
    on_gpu, on_cpu = cities_together(*step_of(name, "device=cuda")), city_by_city(*step_of(name))
    torch.testing.assert_close(on_gpu[1], on_cpu[1], atol=1e-4, rtol=1e-2)
    run = run_stages(tmp_path, events, quick_config(f"recommender={name}", "device=cuda"))
    assert len(load_model(run.model.folder).recommend(events, last_requests(events, 3))) == 30
