import pytest

from chaml_core.pipeline.config import make_config
from chaml_core.runtime.config_layers import parse_assignments
from chaml_core.transfer.curriculum import CityProfile

SCORES, SIZES = {"a": 0.5, "b": 0.9, "c": 0.1, "d": 0.5}, {"a": 10, "b": 20, "c": 30, "d": 40}


def pool_size(cities, step, config):
    return config.parts.curriculum.pool_size(cities, step)


def city_order(names, config):
    return "".join(config.parts.curriculum.order.sort(CityProfile(n, SIZES[n], 5, 5, SCORES[n]) for n in names))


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


def test_a_pool_is_never_empty_and_only_some_methods_have_one():
    assert pool_size(8, 0, config_of("curriculum.start_share=1e-12")) == 1
    assert pool_size(8, 0, config_of("curriculum.switch_at=0", "curriculum.pacing=linear")) == 8
    assert config_of("transfer=haml").parts.curriculum is config_of("transfer=haml").parts.teacher is None


@pytest.mark.parametrize(
    ("assignment", "order", "taught"),
    [
        ("curriculum.order=easiest-first", "badc", True),
        ("curriculum.order=hardest-first", "cadb", True),
        ("curriculum.order=largest-first", "dcba", False),
    ],
)
def test_each_order_asks_the_teachers_only_if_it_reads_them(assignment, order, taught):
    config = config_of(assignment)
    assert bool(config.parts.teacher) == taught
    assert city_order("dcab", config) == order


def test_a_random_order_follows_the_seed_alone():
    configs = [config_of("curriculum.order=random", f"seed={seed}") for seed in range(40)]
    orders = [city_order("abcd", config) for config in configs]
    assert orders == [city_order("dbca", config) for config in configs]
    assert {order[0] for order in orders} == set("abcd")
    assert not configs[0].parts.teacher
