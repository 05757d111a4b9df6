"""The paths for a GPU and for bf16, as far as any CPU can run them."""

from contextlib import contextmanager

import pytest
import torch
from torch.nn.modules.module import register_module_forward_hook

from chaml_core.api import load_model
from chaml_core.data.simulator import CATEGORIES
from chaml_core.models.registry import RECOMMENDERS
from chaml_core.runtime.errors import ChamlError
from chaml_core.runtime.hardware import Hardware, has_bf16, require_device
from chaml_core.runtime.randomness import make_rng
from chaml_core.serving.saved_model import SavedModel
from chaml_core.testing.small_runs import nonzero_weights, unequal_tasks
from chaml_core.transfer.maml import trainable, with_learned_rates
from chaml_core.transfer.meta_gradient import TaskBatch, batched_gradient, parallel_gradient, stacked_losses
from helpers import last_requests, make_recommender, quick_config, run_stages

needs_a_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


def step_of(name, *assignments):
    config = quick_config(f"recommender={name}", "adapt.rate=0.1", *assignments)
    recommender = make_recommender(config, len(CATEGORIES))
    weights = with_learned_rates(recommender, recommender.initial_weights(make_rng("step")), config.adapt)
    return recommender, trainable(nonzero_weights(weights)), unequal_tasks(recommender), config.adapt, True


def test_cities_batched_together_each_get_their_own_dropout():
    recommender, weights, draws, *config = step_of("din", "din.dropout=0.5")
    task = draws[1]()
    losses, _ = stacked_losses(recommender, weights, [TaskBatch(task.support, task.query, make_rng(1))] * 2, *config)
    assert losses.isfinite().all() and losses[0] != losses[1]


@pytest.mark.parametrize("name", RECOMMENDERS.built_in)
def test_a_step_leaves_no_tensor_behind_on_the_cpu(name):
    """PyTorch's `meta` device computes nothing, but like a GPU it refuses to be mixed with the CPU."""
    recommender, weights, draws, *config = step_of(name, "relational.category_width=2")
    recommender.hardware = Hardware("meta")
    losses, scores = stacked_losses(recommender, weights, [draw() for draw in draws], *config)
    assert (losses.device.type, scores.device.type, len(losses)) == ("meta", "meta", 3)


@pytest.mark.parametrize("name", RECOMMENDERS.built_in)
def test_bf16_is_close_to_fp32(name):
    (outcomes, exact), (rough, rounded) = (
        parallel_gradient(*step_of(name, f"precision={precision}")) for precision in ("fp32", "bf16")
    )
    assert [one.loss for one in rough] == pytest.approx([one.loss for one in outcomes], rel=0.03)
    exact, rounded = (torch.cat([part.flatten() for part in side]) for side in (exact, rounded))
    assert 0 < (rounded - exact).norm() / exact.norm() < 0.2


def test_bf16_gives_the_same_gradient_every_time_on_threads():
    step = step_of("atst-lstm", "precision=bf16")
    gradients = {b"".join(part.numpy().tobytes() for part in parallel_gradient(*step)[1]) for _ in range(12)}
    assert len(gradients) == 1


@pytest.mark.parametrize("name", ["relational", "din", "context-gru"])
def test_scores_are_not_rounded_to_bf16_alone_or_batched(name):
    recommender, weights, draws, *config = step_of(name, "precision=bf16")
    tasks, head = [draw() for draw in draws], []
    with register_module_forward_hook(
        lambda layer, inputs, output: head.append(output.dtype) if getattr(layer, "out_features", 3) < 3 else None
    ):
        recommender.scores(weights, tasks[0].query.inputs)
        alone = head[-1]
        stacked_losses(recommender, weights, tasks, *config)
    assert (alone, head[-1]) == (torch.float32, torch.float32)


def test_a_gpu_that_is_counted_but_not_available_is_not_used(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert Hardware.resolve("cuda", "fp32").device == "cpu"
    with pytest.raises(ChamlError, match="cannot be used"):
        require_device("cuda")


def test_a_missing_gpu_stops_training_but_not_serving(trained, model, events, tmp_path):
    with pytest.raises(ChamlError, match="device=cuda:99 cannot be used.*Set device=cpu"):
        run_stages(tmp_path, events, quick_config("device=cuda:99"))
    SavedModel(trained.saved_model.folder).export(tmp_path / "model")
    manifest = tmp_path / "model" / "model.json"
    manifest.write_text(manifest.read_text().replace('"cpu"', '"cuda:99"'))
    moved, requests = load_model(tmp_path / "model"), last_requests(events, 3)
    assert "cuda" in manifest.read_text()
    assert moved.recommend(events, requests).equals(model.recommend(events, requests))


@needs_a_gpu
@pytest.mark.parametrize("name", ["relational", "din"])
def test_a_gpu_gives_the_cpus_gradients_and_trains_a_model(name, events, tmp_path):
    on_gpu, on_cpu = batched_gradient(*step_of(name, "device=cuda")), parallel_gradient(*step_of(name))
    torch.testing.assert_close(on_gpu[1], on_cpu[1], atol=1e-4, rtol=1e-2)
    run = run_stages(tmp_path, events, quick_config(f"recommender={name}", "device=cuda"))
    assert len(load_model(run.saved_model.folder).recommend(events, last_requests(events, 3))) == 30


def test_bf16_is_asked_of_the_chosen_gpu(monkeypatch):
    """PyTorch's own check looks at the current device. Here only the second of two made-up GPUs has bf16."""
    current = ["cuda:0"]

    @contextmanager
    def device(name):
        current.append(name)
        yield
        current.pop()

    monkeypatch.setattr(torch.cuda, "device", device)
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation: current[-1] == "cuda:1")
    assert [has_bf16(name) for name in ("cuda:0", "cuda:1")] == [False, True]
