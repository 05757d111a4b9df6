from dataclasses import fields, is_dataclass, replace

import pytest
import torch

from chaml_core.errors import ChamlError
from chaml_core.models.registry import RECOMMENDERS, make_recommender
from chaml_core.randomness import stream
from chaml_core.training.maml import local_steps, query_loss, trainable, with_learned_rates
from helpers import BASE, quick_config, run_stages


def in_float64(value):
    if is_dataclass(value):
        return replace(value, **{field.name: in_float64(getattr(value, field.name)) for field in fields(value)})
    return value.double() if value.is_floating_point() else value


@pytest.fixture(scope="module", params=sorted(RECOMMENDERS))
def task(request, events, tmp_path_factory):
    config = quick_config(f"recommender={request.param}", "transfer=maml", "steps=1", "relational.vector_width=4")
    run = run_stages(tmp_path_factory.mktemp("maml"), events, config)
    recommender, rng = make_recommender(config, len(run.start.categories)), stream("test")
    episode = recommender.episodes(run.cities[BASE[0]].build(run.start.categories)[0], 1)[-1]
    support, query = (in_float64(draw(episode.users[:6], rng)) for draw in (episode.support, episode.query))
    weights = {
        k: v.double() + 0.05 * torch.randn(v.shape, generator=rng) for k, v in recommender.initial_weights(rng).items()
    }
    return recommender, weights, support, query


def adapting(*assignments):
    return quick_config("adapt.rate=0.1", "adapt.scope=all", "adapt.learn_rates=false", *assignments).adapt


def meta_gradient(task, weights, config, second_order):
    recommender, _, support, query = task
    weights = trainable(weights)
    loss, _ = query_loss(recommender, weights, support, query, config, second_order=second_order)
    return dict(zip(weights, torch.autograd.grad(loss, list(weights.values())), strict=True))


@pytest.mark.parametrize(
    "settings", [("adapt.steps=1",), ("adapt.steps=3",), ("adapt.scope=head", "adapt.learn_rates=true")]
)
def test_meta_gradient_equals_finite_differences_and_the_first_order_one_does_not(task, settings):
    recommender, weights, support, query = task
    config, rng = adapting(*settings), stream("directions")
    weights = with_learned_rates(recommender, weights, config)
    exact, first_order = (meta_gradient(task, weights, config, order) for order in (True, False))
    for _ in range(3):
        direction = {
            name: torch.randn(value.shape, generator=rng, dtype=torch.float64) for name, value in weights.items()
        }

        def loss_at(distance, direction=direction):
            moved = trainable({name: value + distance * direction[name] for name, value in weights.items()})
            return query_loss(recommender, moved, support, query, config, second_order=False)[0].item()

        slope = (loss_at(1e-8) - loss_at(-1e-8)) / 2e-8
        along = [sum((found[name] * direction[name]).sum().item() for name in found) for found in (exact, first_order)]
        assert along[0] == pytest.approx(slope, rel=1e-5, abs=1e-6)
        assert along[1] != pytest.approx(slope, rel=1e-4, abs=1e-5)


def test_a_local_step_is_one_step_of_gradient_descent(task):
    recommender, weights, support, _ = task
    reference = trainable(weights)
    recommender.loss(recommender.scores(reference, support.inputs), support).backward()
    torch.optim.SGD(reference.values(), lr=0.1).step()
    torch.testing.assert_close(
        local_steps(recommender, trainable(weights), support, adapting("adapt.steps=1")), reference
    )


def test_with_no_local_step_the_meta_gradient_is_the_plain_gradient(task):
    recommender, weights, _, query = task
    plain = trainable(weights)
    recommender.loss(recommender.scores(plain, query.inputs), query).backward()
    found = meta_gradient(task, weights, adapting("adapt.steps=0"), True)
    torch.testing.assert_close(found, {name: value.grad for name, value in plain.items()})


def test_a_diverging_loss_names_the_setting(events, tmp_path):
    with pytest.raises(ChamlError, match=r"diverged.*meta\.rate"):
        run_stages(tmp_path, events, quick_config("transfer=maml", "meta.rate=1e30", "meta.validations=1"))
