import pytest
import torch

from chaml_core.models.registry import RECOMMENDERS
from chaml_core.runtime.errors import ChamlError
from chaml_core.runtime.randomness import make_rng
from chaml_core.transfer.maml import local_steps, query_loss
from chaml_core.transfer.weights import trainable
from helpers import in_float64, quick_config, run_stages, simulated_city, untrained


@pytest.fixture(scope="module", params=RECOMMENDERS.built_in)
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


def test_a_local_step_is_one_step_of_gradient_descent(task):
    recommender, weights, support, _ = task
    reference = trainable(weights)
    recommender.loss(recommender.scores(reference, support.inputs), support).backward()
    torch.optim.SGD(reference.values(), lr=0.1).step()
    torch.testing.assert_close(
        local_steps(recommender, trainable(weights), support, adapting("adapt.steps=1"))[0], reference
    )


@pytest.mark.parametrize("scope", ["head", "city"])
def test_a_narrow_scope_changes_its_own_weights_and_no_others(task, scope):
    recommender, weights, support, _ = task
    adapted = local_steps(recommender, trainable(weights), support, adapting(f"adapt.scope={scope}"))[0]
    changed = {name for name, value in weights.items() if not torch.equal(adapted[name], value)}
    assert set() < changed <= set(recommender.adapted_names(scope)) < set(weights)


def test_with_no_local_step_the_meta_gradient_is_the_plain_gradient(task):
    recommender, weights, _, query = task
    plain = trainable(weights)
    recommender.loss(recommender.scores(plain, query.inputs), query).backward()
    found = meta_gradient(task, weights, adapting("adapt.steps=0"), True)
    torch.testing.assert_close(found, {name: value.grad for name, value in plain.items()})


def test_a_diverging_loss_names_the_setting(events, tmp_path):
    with pytest.raises(ChamlError, match=r"diverged.*meta\.rate"):
        run_stages(tmp_path, events, quick_config("transfer=maml", "meta.rate=1e30", "meta.validations=1"))
