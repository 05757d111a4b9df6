from chaml_core.plugins import CityProfile
from chaml_core.testing import CurriculumContract, RecommenderContract
from chaml_example.order import DensestFirst


class TestExampleRecommender(RecommenderContract):
    name = "example"


class TestExampleOrder(CurriculumContract):
    settings = ("curriculum.order=example",)


def test_the_densest_city_comes_first():
    cities = [CityProfile("many users", 100, users=50, places=10), CityProfile("many places", 100, users=10, places=50)]
    assert DensestFirst().sort(cities) == ["many users", "many places"]
    assert DensestFirst(example_order={"per": "user"}).sort(cities) == ["many places", "many users"]
