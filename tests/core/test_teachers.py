import pytest

from chaml_core.data.simulator import CitySpec, simulate
from chaml_core.transfer.teacher import OrderStability, TeacherResult, split_latest
from helpers import city_of, make_recommender, quick_config


@pytest.fixture(scope="module")
def cities():
    """From the easiest to the hardest. The hardest has the smallest catalogue."""
    specs = [CitySpec(80, 200, 0.3, 12), CitySpec(80, 120, 2, 12), CitySpec(80, 35, 8, 12)]
    return [city_of(simulate([spec]))[0] for spec in specs]


def test_teachers_level_off_and_order_cities_by_their_noise_under_any_seed(cities):
    by_seed = []
    for seed in (1, 2):
        config = quick_config(f"seed={seed}", "steps=600", "teachers.budget=1", "teachers.rate=0.02")
        results = [config.parts.teacher.train(city, make_recommender(config, 0)) for city in cities]
        by_seed.append([result.score for result in results])
        assert by_seed[-1] == sorted(by_seed[-1], reverse=True)
        assert OrderStability.of(results) == OrderStability(agreement=1, teachers=3, levelled_off=3)
        assert max(results[0].curve) < 600
    assert by_seed[0] != by_seed[1]


def test_a_teacher_is_scored_on_samples_later_than_all_that_it_sees(cities):
    earlier, rows = split_latest(cities[0], 0.25)
    time = earlier.visits.time
    assert time[earlier.seen | earlier.is_support | earlier.is_query].max() < time[rows].min()
    assert len(rows) / int((cities[0].is_support | cities[0].is_query).sum()) == pytest.approx(0.25, abs=0.01)


def test_an_unstable_order_says_so():
    halves = [(0.1, 0.3), (0.2, 0.1), (0.3, 0.2)]
    results = [TeacherResult(curve={0: 0}, halves=one, levelled_off=one[0] > 0.1) for one in halves]
    assert str(OrderStability.of(results)).startswith("2 of 3 teachers levelled off; raise teachers.budget")
    assert OrderStability.of(results).agreement == pytest.approx(-0.5)
    assert OrderStability.of(results[:2]).agreement is None
