import pytest

from chaml_core.pipeline.config import make_config, parse_assignments
from chaml_core.transfer.curriculum import city_order, needs_teachers, pool_size

SCORES, SIZES = {"a": 0.5, "b": 0.9, "c": 0.1, "d": 0.5}, {"a": 10, "b": 20, "c": 30, "d": 40}


def config_of(*assignments):
    return make_config(parse_assignments(assignments))


@pytest.mark.parametrize(
    ("pacing", "pools"),
    [
        ("single-step", [2, 2, 2, 2, 32, 32]),
        ("linear", [2, 10, 17, 25, 32, 32]),
        ("exponential", [2, 4, 8, 16, 32, 32]),
    ],
)
def test_the_pool_grows_from_xi_to_every_city_at_eta(pacing, pools):
    config = config_of("steps=100", f"curriculum={{pacing: {pacing}, start_share: 0.0625, switch_at: 0.4}}")
    assert [pool_size(32, step, config) for step in (0, 10, 20, 30, 40, 99)] == pools


def test_a_pool_is_never_empty_and_is_whole_without_a_curriculum():
    assert pool_size(8, 0, config_of("curriculum.start_share=1e-12")) == 1
    assert pool_size(8, 0, config_of("curriculum.switch_at=0", "curriculum.pacing=linear")) == 8
    assert pool_size(8, 0, config_of("transfer=haml", "curriculum.pacing=linear")) == 8


@pytest.mark.parametrize(
    ("assignment", "order", "taught"),
    [
        ("curriculum.order=easiest-first", "badc", True),
        ("curriculum.order=hardest-first", "cadb", True),
        ("curriculum.order=largest-first", "dcba", False),
        ("transfer=haml", "abcd", False),
    ],
)
def test_each_order_asks_the_teachers_only_if_it_reads_them(assignment, order, taught):
    config = config_of(assignment)
    assert needs_teachers(config) == taught
    assert "".join(city_order("dcab", SCORES if taught else {}, SIZES.get, config)) == order


def test_a_random_order_follows_the_seed_alone():
    configs = [config_of("curriculum.order=random", f"seed={seed}") for seed in range(40)]
    orders = [city_order("abcd", {}, SIZES.get, config) for config in configs]
    assert orders == [city_order("dbca", SCORES, SIZES.get, config) for config in configs]
    assert {order[0] for order in orders} == set("abcd")
    assert not needs_teachers(configs[0])
