import pytest
import torch

from chaml_core.models.registry import RECOMMENDERS
from chaml_core.runtime.errors import ChamlError
from chaml_core.runtime.randomness import make_rng
from chaml_core.transfer.maml import local_steps, query_loss, trainable, with_learned_rates
from helpers import in_float64, quick_config, run_stages, simulated_city, untrained


@pytest.fixture(scope="module", params=sorted(RECOMMENDERS))
def task(request):
    (recommender, weights), rng = untrained(request.param, "relational.vector_width=4"), make_rng("test")
    episode = recommender.episodes(simulated_city(recommender)[0], 1)[-1]
    support, query = (in_float64(draw(episode.users[:6], rng)) for draw in (episode.support, episode.query))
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
    config, rng = adapting(*settings), make_rng("directions")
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


@pytest.mark.parametrize("scope", ["head", "city"])
def test_a_narrow_scope_changes_its_own_weights_and_no_others(task, scope):
    recommender, weights, support, _ = task
    adapted = local_steps(recommender, trainable(weights), support, adapting(f"adapt.scope={scope}"))
    changed = {name for name, value in weights.items() if not torch.equal(adapted[name], value)}
    assert set() < changed <= set(recommender.adapting(scope)) < set(weights)


def test_with_no_local_step_the_meta_gradient_is_the_plain_gradient(task):
    recommender, weights, _, query = task
    plain = trainable(weights)
    recommender.loss(recommender.scores(plain, query.inputs), query).backward()
    found = meta_gradient(task, weights, adapting("adapt.steps=0"), True)
    torch.testing.assert_close(found, {name: value.grad for name, value in plain.items()})


def test_a_diverging_loss_names_the_setting(events, tmp_path):
    with pytest.raises(ChamlError, match=r"diverged.*meta\.rate"):
        run_stages(tmp_path, events, quick_config("transfer=maml", "meta.rate=1e30", "meta.validations=1"))
