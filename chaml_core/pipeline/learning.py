"""From base cities to starting weights: the teachers, the curriculum's order and the meta loop."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

from pydantic import TypeAdapter

from chaml_core.data.city import City
from chaml_core.data.city_files import cities_on_disk
from chaml_core.models.base import Weights
from chaml_core.models.registry import make_recommender
from chaml_core.pipeline.config import TrainConfig
from chaml_core.pipeline.preparing import PreparedCity
from chaml_core.runtime.errors import ChamlError
from chaml_core.runtime.randomness import make_rng
from chaml_core.storage.cache import Cache, Entry
from chaml_core.storage.tensor_files import load_tensors, save_tensors
from chaml_core.transfer.config import TRANSFERS
from chaml_core.transfer.curriculum import city_order
from chaml_core.transfer.meta_state import MetaRecord
from chaml_core.transfer.single_city import teach
from chaml_core.transfer.transfer import learn_start
from chaml_core.transfer.validation import Validator

STAND_IN_CITIES = 4
_CURVE, _NAMES = TypeAdapter(dict[int, float]), TypeAdapter(list[str])


def settings_for(config: TrainConfig, *sections: str) -> dict[str, object]:
    """The named sections, with what every network reads: the recommender in use, the budget, seed and hardware."""
    return config.model_dump(
        include={"recommender", config.recommender.replace("-", "_"), "steps", "seed", "device", "precision", *sections}
    )


def teacher(cache: Cache, city: PreparedCity, config: TrainConfig) -> Entry:
    def build(folder: Path) -> None:
        categories = city.categories()  # its own, so that it depends on no other city
        curve = teach(make_recommender(config, len(categories)), city.build(categories)[0], config)
        (folder / "curve.json").write_bytes(_CURVE.dump_json(curve))

    return cache.entry("teacher", build, city.digest, settings_for(config, "teachers"))


def teacher_curve(entry: Entry) -> dict[int, float]:
    return _CURVE.validate_json((entry.folder / "curve.json").read_bytes())


def in_order(base: Sequence[PreparedCity], scores: Mapping[str, float], config: TrainConfig) -> list[PreparedCity]:
    """In the curriculum's order. A city's size is its number of training events."""
    cities = {city.name: city for city in base}
    order = city_order(cities, scores, lambda name: cities[name].facts.training_events, config)
    return [cities[name] for name in order]


@dataclass(frozen=True)
class Start:
    """The cached starting weights."""

    entry: Entry

    @property
    def digest(self) -> list[str]:
        return [self.entry.files[name] for name in ("weights.safetensors", "categories.json")]

    @cached_property
    def categories(self) -> list[str]:
        return _NAMES.validate_json((self.entry.folder / "categories.json").read_bytes())

    @cached_property
    def record(self) -> MetaRecord:
        return MetaRecord.model_validate_json((self.entry.folder / "record.json").read_bytes())

    def weights(self) -> Weights:
        return load_tensors(self.entry.folder / "weights.safetensors")


def validation_cities(cities: Sequence[PreparedCity]) -> list[PreparedCity]:
    """Those with held-out events. With none, the later events of the smallest base cities stand in."""

    def testable(role: str) -> list[PreparedCity]:
        found = [city for city in cities if city.role == role and city.facts.has_test]
        return sorted(found, key=lambda city: (city.facts.events, city.name))

    found = testable("valid") or testable("base")[:STAND_IN_CITIES]
    if not found:
        raise ChamlError(
            "No validation or base city has an event after the cut, so no checkpoint can be chosen. "
            "Set an earlier samples.cut, or a larger samples.test_share."
        )
    return found


def _tensors(city: PreparedCity, categories: Sequence[str]) -> City:
    return city.build(categories)[0]


def starting_weights(
    cache: Cache,
    cities: Sequence[PreparedCity],
    scores: Mapping[str, float],
    config: TrainConfig,
    on_validation: Callable[[MetaRecord], None] = lambda record: None,
) -> Entry:
    """Meta-train, resuming from a checkpoint if there is one. Only `none` reads target cities, for categories."""
    uses_base = TRANSFERS[config.transfer].uses_base
    base = in_order([city for city in cities if city.role == "base" or not uses_base], scores, config)
    valid = validation_cities(cities) if uses_base else []
    sections = "transfer", "meta", "adapt", "hardness", "curriculum", "finetune", "s2meta", "ranking"
    key = [city.digest for city in base], [city.digest for city in valid], settings_for(config, *sections)

    def build(folder: Path) -> None:
        categories = sorted({category for city in base for category in city.categories()})
        recommender = make_recommender(config, len(categories))
        weights, record = recommender.initial_weights(make_rng(config.seed, "weights")), MetaRecord(cities=[])
        if uses_base:
            validate = Validator(recommender, [(*city.build(categories), city.samples()) for city in valid], config)
            with cities_on_disk([partial(_tensors, city, categories) for city in base], folder) as tensors:
                weights, record = learn_start(
                    recommender, tensors, config, validate, cache.scratch("start", *key), on_validation
                )
        save_tensors(weights, folder / "weights.safetensors")
        (folder / "categories.json").write_bytes(_NAMES.dump_json(categories))
        (folder / "record.json").write_text(record.model_dump_json(), encoding="utf-8")

    return cache.entry("start", build, *key)
