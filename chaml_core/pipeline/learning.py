"""The stages that turn base cities into starting weights: the teachers, and the pretraining."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path

from pydantic import TypeAdapter

from chaml_core.data.city import City
from chaml_core.data.city_files import cities_on_disk
from chaml_core.models.base import Weights
from chaml_core.models.registry import RecommenderSpec
from chaml_core.pipeline.preparing import CityStage, PreparedCity
from chaml_core.pipeline.stage import Stage
from chaml_core.pipeline.starting_weights import Pretrained
from chaml_core.runtime.cores import one_thread
from chaml_core.runtime.randomness import make_rng
from chaml_core.storage.cache import Cache, Entry
from chaml_core.storage.tensor_files import load_tensors, save_tensors
from chaml_core.transfer.base import Pretraining
from chaml_core.transfer.checkpointer import TrainingHistory
from chaml_core.transfer.curriculum import Curriculum
from chaml_core.transfer.model_spec import ModelSpec, Validator
from chaml_core.transfer.teacher import Teacher, TeacherResult

_NAMES = TypeAdapter(list[str])


@dataclass(frozen=True)
class TrainTeacher(CityStage):
    kind = "teacher"

    recommender: RecommenderSpec
    teacher: Teacher

    def build(self, folder: Path) -> None:
        categories = self.city.facts.categories  # its own, so that it depends on no other city
        result = self.teacher.train(self.city.build(categories)[0], self.recommender.build(len(categories)))
        (folder / "curve.json").write_text(result.model_dump_json(), encoding="utf-8")


def teacher_result(entry: Entry) -> TeacherResult:
    return TeacherResult.model_validate_json((entry.folder / "curve.json").read_bytes())


@dataclass(frozen=True)
class InitialWeights:
    """The starting weights, categories and history that `Pretrain` wrote."""

    entry: Entry

    @property
    def cache_key(self) -> list[str]:
        return [self.entry.files[name] for name in ("weights.safetensors", "categories.json")]

    @cached_property
    def categories(self) -> list[str]:
        return _NAMES.validate_json((self.entry.folder / "categories.json").read_bytes())

    @cached_property
    def history(self) -> TrainingHistory:
        return TrainingHistory.model_validate_json((self.entry.folder / "history.json").read_bytes())

    def load(self) -> Weights:
        return load_tensors(self.entry.folder / "weights.safetensors")


@dataclass(frozen=True)
class Pretrain(Stage):
    """Trains the starting weights, and resumes from a checkpoint if there is one."""

    kind = "pretraining"

    base: Sequence[PreparedCity]  # in the curriculum's order
    valid: Sequence[PreparedCity]
    pretraining: Pretraining
    curriculum: Curriculum | None
    model: ModelSpec  # validation adapts and ranks
    start: Pretrained | None
    cache: Cache = field(compare=False)
    on_validation: Callable[[TrainingHistory], object] = field(compare=False)

    @property
    def title(self) -> str:
        return self.pretraining.title

    @one_thread()
    def build(self, folder: Path) -> None:
        categories = sorted({category for city in self.base for category in city.facts.categories})
        validator = Validator(self.model, [(*city.build(categories), city.samples()) for city in self.valid])
        names, path = [city.name for city in self.base], self.cache.scratch(self.kind, self)
        checkpointer = self.pretraining.checkpointer(names, validator, path, self.on_validation)
        recommender = self.model.recommender.build(len(categories))
        if self.start:
            recommender.pretrained = self.start.weights_for(self.model.recommender, categories)
            if self.valid and self.model.adaptation.needs_pretraining is Pretraining:
                checkpointer.consider_start(recommender.initial_weights(make_rng(self.pretraining.seed, "weights")))
        with cities_on_disk([partial(_tensors, city, categories) for city in self.base], folder) as cities:
            weights = self.pretraining.train(recommender, cities, self._pool_size, checkpointer)
        save_tensors(weights, folder / "weights.safetensors")
        (folder / "categories.json").write_bytes(_NAMES.dump_json(categories))
        (folder / "history.json").write_text(checkpointer.history.model_dump_json(), encoding="utf-8")

    def _pool_size(self, step: int) -> int:
        return self.curriculum.pool_size(len(self.base), step) if self.curriculum else len(self.base)


def _tensors(city: PreparedCity, categories: Sequence[str]) -> City:
    return city.build(categories)[0]
