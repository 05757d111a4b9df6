"""Sequential pretraining and s2Meta."""

import math
import weakref
from collections.abc import Sequence
from itertools import groupby

import pytest
import torch
from torch import nn
from torch.nn.functional import layer_norm, margin_ranking_loss

from chaml_core.ingest.config import ReadConfig
from chaml_core.models.base import RATE_PREFIX, Batch
from chaml_core.pipeline.adapting import adapt_model
from chaml_core.runtime.errors import ChamlError
from chaml_core.runtime.randomness import make_rng
from chaml_core.serving.saved_model import SavedModel
from chaml_core.transfer.finetuning import plan_legs
from chaml_core.transfer.s2meta import (
    STOP,
    UPDATE,
    UPDATE_WIDTH,
    controlled,
    controlled_steps,
    hinge,
    initial_controllers,
    objective,
)
from chaml_core.transfer.weights import trainable
from helpers import BASE, TARGET, in_float64, pretrain, quick_config, run_stages, simulated_city, untrained

METHODS = ["finetune", "s2meta"]


class OnDemand(Sequence):
    """The base cities, built anew each time. `most_held` is how many were ever in memory at once."""

    def __init__(self, recommender):
        self.recommender, self.built, self.most_held = recommender, [], 0

    def __len__(self):
        return len(BASE)

    def __getitem__(self, index):
        city = simulated_city(self.recommender, BASE[index])[0]
        self.built.append(weakref.ref(city))
        self.most_held = max(self.most_held, sum(city() is not None for city in self.built))
        return city


def by_head(weights):
    return 0.0, -float(weights["head.weight"].norm())


def test_a_citys_share_of_sequential_pretraining_is_its_share_of_the_samples():
    legs = plan_legs([100, 600, 1, 300], 20, make_rng(1))
    assert dict(legs) == {0: 2, 1: 12, 3: 6}
    assert len({tuple(plan_legs([5, 5, 5], 3, make_rng(seed))) for seed in range(9)}) > 1


def test_each_leg_of_sequential_pretraining_goes_on_from_what_the_one_before_learnt():
    def first_losses(learning_rate):
        config = quick_config("transfer=finetune", "steps=60", f"finetune.relay_rate={learning_rate}")
        _, history = pretrain(recommender, OnDemand(recommender), config)
        return [next(steps).loss for _, steps in groupby(history.steps, lambda step: step.cities)]

    recommender = untrained("relational")[0]
    learning, standing_still = first_losses(0.03), first_losses(1e-12)  # on the same batches
    assert len(learning) == len(BASE) and learning[0] == standing_still[0]
    assert all(loss < fresh - 0.2 for loss, fresh in zip(learning[1:], standing_still[1:], strict=True))


@pytest.mark.parametrize("transfer", METHODS)
def test_a_killed_run_resumes_to_the_same_weights_and_holds_few_cities(transfer, tmp_path):
    config = quick_config(f"transfer={transfer}", "steps=24", "meta.validations=6", "meta.city_batch=1")
    recommender, steps = untrained("neumf")[0], []
    cities = OnDemand(recommender)
    unbroken, record = pretrain(recommender, cities, config, by_head)
    assert cities.most_held < len(BASE)
    assert by_head(unbroken)[1] == max(validation.likelihood for validation in record.validations)

    def killed_once(record):
        steps.append(len(record.steps))
        if len(steps) == 2:
            raise MemoryError

    (tmp_path / "checkpoint").write_text("damaged")
    with pytest.raises(MemoryError):
        pretrain(recommender, cities, config, by_head, tmp_path / "checkpoint", killed_once)
    resumed = pretrain(recommender, cities, config, by_head, tmp_path / "checkpoint", killed_once)
    assert steps == [validation.step for validation in record.validations]
    assert resumed[1].model_dump(exclude={"seconds"}) == record.model_dump(exclude={"seconds"})
    torch.testing.assert_close(resumed[0], unbroken, atol=0, rtol=0)


@pytest.mark.parametrize(("transfer", "setting"), [("finetune", "finetune.relay_rate"), ("s2meta", "s2meta.rate")])
def test_a_diverging_loss_names_the_setting(transfer, setting):
    recommender = untrained("neumf")[0]
    with pytest.raises(ChamlError, match=f"diverged.*{setting}"):
        pretrain(recommender, OnDemand(recommender), quick_config(f"transfer={transfer}", f"{setting}=1e30"), by_head)


def test_the_controllers_are_learnt_and_travel_with_the_saved_model(events, tmp_path):
    settings = "recommender=atst-lstm", "transfer=s2meta", "steps=12", "meta.validations=1"
    run = run_stages(tmp_path, events, quick_config(*settings))
    model, rng = SavedModel(run.saved_model.folder), make_rng(run.config.seed, "weights")
    model.recommender.initial_weights(rng)
    initial = initial_controllers(len(controlled(model.recommender)), run.config.s2meta, rng)
    assert not any(torch.equal(model.initial_weights[name], value) for name, value in initial.items())
    adapt_model(model, [events[events["city"] == TARGET].assign(city="New")], tmp_path / "adapted", ReadConfig())
    weights = SavedModel(tmp_path / "adapted").city("New").weights
    assert not any(name.startswith(RATE_PREFIX) for name in weights)
    assert {name for name in weights if not torch.equal(weights[name], model.initial_weights[name])} == set(
        controlled(model.recommender)
    )


def test_the_hinge_is_torchs_and_honours_weights():
    scores, ones = torch.randn(5, 2, generator=make_rng(1)), torch.ones(5, 2)
    ones[3, 1] = 0
    found = hinge(scores, Batch(None, torch.arange(5), torch.tensor([1.0, 1, 1, 1, 0]), ones))
    torch.testing.assert_close(found, margin_ranking_loss(scores[:3, 0], scores[:3, 1], torch.ones(3), margin=1))


@pytest.fixture(scope="module")
def task():
    (recommender, weights), rng = untrained("neumf"), make_rng("task")
    episode = recommender.episodes(simulated_city(recommender)[0], 1)[0]
    support, query = (in_float64(draw(episode.users[:8], rng)) for draw in (episode.support, episode.query))
    learnt = initial_controllers(len(controlled(recommender)), quick_config().s2meta, rng)
    return recommender, weights | {name: value.double() for name, value in learnt.items()}, support, query


def adapted(task, weights, least, most, seed=0):
    config = quick_config(f"s2meta.min_updates={least}", f"s2meta.max_updates={most}").s2meta
    return controlled_steps(task[0], weights, lambda: task[2], config, make_rng(seed))


def stopping_at(logit, weights):
    return weights | {STOP + "out.bias": torch.tensor([logit], dtype=torch.float64)}


def torch_cell(weight, bias):
    width = len(bias) // 4
    cell = nn.LSTMCell(weight.shape[1] - width, width, dtype=torch.float64)
    parts = {"weight_ih": weight[:, :-width], "weight_hh": weight[:, -width:], "bias_ih": bias, "bias_hh": 0 * bias}
    cell.load_state_dict(parts)
    return cell


def test_both_controllers_equal_torchs_lstm_cells_and_the_update_written_out(task):
    recommender, w, support, _ = task
    w, names = stopping_at(-30, w), controlled(recommender)
    theta, logits, stop_state = dict(w), [], tuple(w[STOP + "state"])
    states = [tuple(w[UPDATE + "state"][:, index]) for index in range(len(names))]

    def phi(*sizes):
        return torch.tensor(
            [math.log(x) / 10 if x >= math.exp(-10) else -1 for x in map(float, sizes)], dtype=torch.float64
        )

    for _ in range(3):
        theta = trainable(theta)
        loss = hinge(recommender.scores(theta, support.inputs), support)
        loss.backward()
        with torch.no_grad():
            read = phi(*(theta[name].grad.norm() for name in names), loss)
            stop_state = torch_cell(w[STOP + "cell.weight"], w[STOP + "cell.bias"])(read, stop_state)
            logits.append(w[STOP + "out.weight"][0] @ stop_state[0] - 30)
            for index, name in enumerate(names):
                g, own = (
                    theta[name].grad.clamp(-1, 1),
                    {
                        k.removeprefix(UPDATE): v[index]
                        for k, v in w.items()
                        if k.startswith(UPDATE) and "state" not in k
                    },
                )
                read = phi(g.square().mean().sqrt(), theta[name].square().mean().sqrt(), loss)
                h, c = torch_cell(own["cell.weight"], own["cell.bias"])(read, states[index])
                states[index] = layer_norm(h, [UPDATE_WIDTH]), c
                i, f = (own["gates.weight"] @ states[index][0] + own["gates.bias"]).sigmoid()
                theta[name] = f * theta[name] - i * g

    found = adapted(task, w, 0, 3)
    torch.testing.assert_close(found.weights, theta)
    torch.testing.assert_close([logit for logit, _ in found.declined_stops], logits)
    assert "categories.table" in w.keys() - names


def test_the_stop_is_drawn_between_the_fewest_and_the_most_updates(task):
    for logit, updates in [(30, 2), (-30, 5)]:
        found = adapted(task, stopping_at(logit, task[1]), 2, 5)
        torch.testing.assert_close(
            found.weights["head.weight"], adapted(task, task[1], updates, updates).weights["head.weight"]
        )
    assert len({len(adapted(task, task[1], 0, 5, seed).declined_stops) for seed in range(12)}) > 2
    with pytest.raises(ChamlError, match="min_updates .9. must not be above"):
        quick_config("s2meta.min_updates=9")


def test_reinforce_gives_the_gradient_of_the_expected_query_loss(task):
    """With one chance to stop, E[Q] = p Q_stop + (1 − p) Q_on, and a stop adds nothing to the estimate."""
    recommender, weights, _, query = task
    weights, bias = trainable(weights), STOP + "out.bias"
    going_on = next(found for seed in range(99) if (found := adapted(task, weights, 1, 2, seed)).declined_stops)
    p = going_on.declined_stops[0][0].sigmoid()
    stopped, ended = (objective(recommender, adapted(task, weights, n, n), query)[1] for n in (1, 2))
    (exact,) = torch.autograd.grad(p * stopped + (1 - p) * ended, weights[bias], retain_graph=True)
    (estimate,) = torch.autograd.grad(objective(recommender, going_on, query)[0], weights[bias])
    assert exact.abs() > 1e-5
    torch.testing.assert_close((1 - p.detach()) * estimate, exact)


def test_the_update_controllers_gradient_equals_finite_differences(task):
    """After one update, since later ones hold their gradients constant."""
    recommender, weights, _, query = task
    weights, rng = trainable(weights), make_rng("direction")
    direction = {k: torch.randn(v.shape, generator=rng).double() for k, v in weights.items() if k.startswith(UPDATE)}

    def loss_at(distance):
        moved = weights | {name: weights[name] + distance * step for name, step in direction.items()}
        return objective(recommender, adapted(task, moved, 1, 1), query)[0]

    loss_at(0).backward()
    along = sum((weights[name].grad * step).sum().item() for name, step in direction.items())
    assert along == pytest.approx((loss_at(1e-7) - loss_at(-1e-7)).item() / 2e-7, rel=1e-4) and abs(along) > 1e-4
