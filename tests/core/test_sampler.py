from types import SimpleNamespace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from chaml_core.pipeline.config import make_config
from chaml_core.pipeline.learning import teacher_result
from chaml_core.runtime.config_layers import parse_assignments
from chaml_core.runtime.randomness import make_rng
from chaml_core.transfer.sampler import Hardness, Task, keep_hardest


def sampler(*assignments, cities=8, users=30):
    config = make_config(parse_assignments(["recipe=paper", "steps=100", *assignments]))
    episodes, curriculum = (
        [[SimpleNamespace(users=torch.arange(users))] for _ in range(cities)],
        config.parts.curriculum,
    )
    return config.parts.pretraining.sampler(
        episodes, lambda step: curriculum.pool_size(cities, step) if curriculum else cities
    )


def test_stage_one_keeps_the_cities_and_their_hardest_users():
    task = Task(city=2, episode=0, users=torch.tensor([4, 9, 17, 23]))
    (after,) = sampler().next_tasks(1, [task], [Hardness(torch.tensor([0.1, 0.9, 0.2, 0.8]), 0.5)], make_rng(1))
    assert (after.city, after.users[:2].tolist(), len(after.users)) == (2, [9, 23], 4)
    assert not set(after.users[2:].tolist()) & {4, 9, 17, 23}


def test_stage_two_keeps_the_hardest_cities():
    tasks = [Task(city, 0, torch.arange(3)) for city in (5, 0, 7, 3)]
    hardness = [Hardness(torch.zeros(3), value) for value in (0.2, 0.7, 0.1, 0.9)]
    cities = [task.city for task in sampler().next_tasks(60, tasks, hardness, make_rng(1))]
    assert cities[:2] == [3, 0]
    assert len(set(cities[2:]) & {1, 2, 4, 6}) == 2


@pytest.mark.parametrize(
    ("transfer", "keeps"), [("maml", False), ("hard-user", False), ("hard-city", True), ("haml", True), ("chaml", True)]
)
def test_only_the_methods_with_stage_two_always_keep_the_hardest_city(transfer, keeps):
    tasks = [Task(city, 0, torch.arange(3)) for city in (5, 0, 7, 3)]
    hardness = [Hardness(torch.zeros(3), value) for value in (0.2, 0.7, 0.1, 0.9)]
    drawn = [sampler(f"transfer={transfer}").next_tasks(60, tasks, hardness, make_rng(seed)) for seed in range(20)]
    assert all(3 in [task.city for task in after] for after in drawn) == keeps


def test_a_users_hardness_is_the_mean_over_their_requests():
    found = Hardness.of(Task(0, 0, torch.tensor([7, 2])), torch.tensor([2, 7, 2]), torch.tensor([1.0, 0.2, 0.0]))
    assert (found.users.tolist(), found.city) == (pytest.approx([0.2, 0.5]), pytest.approx(0.4))


def test_the_pool_opens_at_step_eta():
    tasks = sampler("curriculum.switch_at=0.3")
    assert [tasks.pool_size(step) for step in (0, 29, 30, 99)] == [4, 4, 8, 8]
    drawn = {
        step: {task.city for seed in range(40) for task in tasks.random_tasks(step, make_rng(seed))}
        for step in (29, 30)
    }
    assert drawn == {29: {0, 1, 2, 3}, 30: set(range(8))}
    assert sampler("transfer=haml").pool_size(0) == 8


def test_batches_are_capped_so_that_somebody_new_can_be_drawn():
    assert [len(task.users) for task in sampler(cities=3).random_tasks(99, make_rng(1))] == [10, 10]
    exact = sampler("meta.cap_batches=false", cities=2, users=3).random_tasks(99, make_rng(1))
    assert [len(task.users) for task in exact] == [3, 3]


@given(st.integers(1, 20), st.integers(0, 20), st.floats(0, 1), st.integers(0, 99))
def test_resampling_keeps_the_size_and_repeats_nobody(size, others, share, seed):
    rng, everyone = make_rng(seed), torch.arange(size + others)
    hardness = torch.rand(size, generator=rng)
    after = keep_hardest(everyone[:size], hardness, share, everyone, size, rng)
    kept = int(share * size)
    assert len(after.unique()) == size
    assert set(hardness.topk(kept).indices.tolist()) <= set(after.tolist())
    assert int((after >= size).sum()) == min(size - kept, others)


def test_a_real_run_follows_the_teachers_and_counts_what_it_replaced(trained):
    record = trained.initial_weights.history
    scores = [teacher_result(trained.teachers[name]).score for name in record.cities]
    switch = round(trained.config.curriculum.switch_at * 60)
    assert scores == sorted(scores, reverse=True)
    assert [step.pool for step in record.steps] == [2] * switch + [3] * (60 - switch)
    assert all(max(step.cities) < step.pool for step in record.steps)
    assert all(0 < step.new_users <= step.users for step in record.steps[1::2])
    assert all(step.new_cities >= 1 for step in record.steps[2::2])
    assert record.best_step == max(record.validations, key=lambda found: found.likelihood).step


def test_rich_episodes_are_favoured_at_first_and_then_no_more():
    config = make_config(parse_assignments(["steps=100", "meta.rich_episodes_share=0.5"]))
    episodes = [[SimpleNamespace(users=torch.arange(users)) for users in (3, 30)]]
    drawing = config.parts.pretraining.sampler(episodes, lambda step: 1)
    rich = [sum(drawing.random_tasks(step, make_rng(n))[0].episode for n in range(400)) / 400 for step in (0, 45, 50)]
    assert rich == pytest.approx([1 - 0.5**6, 1 - 0.5**2, 0.5], abs=0.06)
