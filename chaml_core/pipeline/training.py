"""The stages of a training run, in their one order. Flows, studies and the Python API all go through here."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cached_property

from chaml_core.data.config import Role
from chaml_core.evaluation.ranks import CityRanks
from chaml_core.evaluation.summary import Summary, summarise
from chaml_core.models.registry import RECOMMENDERS
from chaml_core.pipeline.config import TrainConfig
from chaml_core.pipeline.dataset import Dataset
from chaml_core.pipeline.finishing import EvaluateModel, EvaluateRules, Refit, SaveModel
from chaml_core.pipeline.learning import InitialWeights, Pretrain, TrainTeacher, teacher_curve
from chaml_core.pipeline.preparing import MakeSamples, PreparedCity, TrainPlaceVectors
from chaml_core.pipeline.stage import Runner, Stage
from chaml_core.runtime.errors import ChamlError
from chaml_core.serving.saved_model import ModelManifest
from chaml_core.storage.cache import Entry
from chaml_core.transfer.checkpointer import TrainingHistory
from chaml_core.transfer.curriculum import CityProfile
from chaml_core.transfer.registry import ADAPTATIONS, transfer_method

STAND_IN_CITIES = 4
NO_VALIDATION = (
    "No validation or base city has an event after the cut, so no checkpoint can be chosen. "
    "Set an earlier samples.cut, or a larger samples.test_share."
)


class Pipeline:
    """Each result runs the stages that it needs when it is first asked for. A stage with nothing to do is not run.

    Cities whose role is not among `roles` are never opened.
    """

    def __init__(
        self,
        runner: Runner,
        dataset: Dataset,
        config: TrainConfig,
        on_validation: Callable[[TrainingHistory], object] = lambda history: None,
        roles: Sequence[Role] = ("base", "valid", "target"),
    ) -> None:
        self.runner, self.dataset, self.config, self.parts = runner, dataset, config, config.parts
        self.plans = {plan.name: plan for plan in dataset.manifest.plan.cities if plan.role in roles}
        self._on_validation = on_validation

    @cached_property
    def sampled_cities(self) -> dict[str, PreparedCity]:
        """With their samples, and no place vectors yet. By name."""
        cut_us, file = self.dataset.manifest.plan.cut_us, self.dataset.file

        def stage(name: str) -> Stage:
            is_base = cut_us is None and self.plans[name].role == "base"  # only the paper's split asks
            return MakeSamples(name, file(name, "events"), file(name, "listed"), self.config.samples, cut_us, is_base)

        entries = self._for_each(self.plans, stage)
        return {name: PreparedCity(name, self.plans[name].role, entry) for name, entry in entries.items()}

    @cached_property
    def cities(self) -> dict[str, PreparedCity]:
        """With place vectors too, if the recommender reads any."""
        cities, width = self.sampled_cities, self.parts.model.recommender.vector_width
        if not width:
            return cities
        vectors = self._for_each(cities, lambda name: TrainPlaceVectors(cities[name], self.parts.vectors, width))
        return {name: replace(city, vectors_entry=vectors[name]) for name, city in cities.items()}

    @cached_property
    def teachers(self) -> dict[str, Entry]:
        if (teacher := self.parts.teacher) is None:
            return {}
        recommender = self.parts.model.recommender
        return self._for_each(self._named("base"), lambda name: TrainTeacher(self.cities[name], recommender, teacher))

    @cached_property
    def teacher_scores(self) -> dict[str, float]:
        return {name: max(teacher_curve(entry).values()) for name, entry in self.teachers.items()}

    @cached_property
    def base_order(self) -> list[str]:
        """The base cities, in the order in which they join the pool."""
        names = self._named("base")
        return self.parts.curriculum.order.sort(map(self._profile, names)) if self.parts.curriculum else names

    @cached_property
    def initial_weights(self) -> InitialWeights:
        parts = self.parts
        if parts.pretraining.uses_base_cities:
            names, valid = self.base_order, self.validation_cities()
            if not valid:
                raise ChamlError(NO_VALIDATION)
        else:
            names, valid = list(self.cities), []  # for their categories alone
        base, validating = ([self.cities[name] for name in group] for group in (names, valid))
        stage = Pretrain(
            base, validating, parts.pretraining, parts.curriculum, parts.model, self.runner.cache, self._on_validation
        )
        return InitialWeights(self.runner.run(stage))

    def evaluate(self, names: Sequence[str]) -> dict[str, Entry]:
        """Adapt to each city's training part, and rank its held-out requests. `CityRanks.read` opens a result."""
        initial, model = self.initial_weights, self.parts.model
        rules = self._for_each(names, lambda name: EvaluateRules(self.sampled_cities[name], model.privacy))
        return self._for_each(names, lambda name: EvaluateModel(self.cities[name], rules[name], initial, model))

    @cached_property
    def tests(self) -> dict[str, Entry]:
        return self.evaluate(self.testable("target"))

    @cached_property
    def summary(self) -> Summary | None:
        """None if no target city has a held-out request."""
        return summarise([CityRanks.read(test.folder) for test in self.tests.values()]) if self.tests else None

    @cached_property
    def refits(self) -> dict[str, Entry]:
        cities, initial = self.cities, self.initial_weights
        return self._for_each(
            cities, lambda name: Refit(cities[name], cities[name].role, self.config.samples, initial, self.parts.model)
        )

    @cached_property
    def saved_model(self) -> Entry:
        metrics = self.summary.flat() if self.summary else {}
        manifest = model_manifest(self.config, self.initial_weights.categories, metrics)
        return self.runner.run(SaveModel(manifest, self.initial_weights, self.refits))

    def testable(self, role: Role) -> list[str]:
        """The cities of `role` that have held-out requests."""
        return [name for name in self._named(role) if self.sampled_cities[name].facts.has_test]

    def validation_cities(self) -> list[str]:
        """The smallest first. With none to test on, the later events of the smallest base cities stand in."""

        def by_size(role: Role) -> list[str]:
            return sorted(self.testable(role), key=lambda name: self.sampled_cities[name].facts.events)

        return by_size("valid") or by_size("base")[:STAND_IN_CITIES]

    def _named(self, role: Role) -> list[str]:
        return sorted(name for name, plan in self.plans.items() if plan.role == role)

    def _profile(self, name: str) -> CityProfile:
        plan, events = self.plans[name], self.sampled_cities[name].facts.training_events
        profile = CityProfile(name, events, plan.training_users, plan.training_places)
        return replace(profile, teacher_score=self.teacher_scores[name]) if self.teacher_scores else profile

    def _for_each(self, names: Iterable[str], stage: Callable[[str], Stage]) -> dict[str, Entry]:
        """The largest cities run first, so that the workers end together. The results are by name."""
        largest_first = sorted(names, key=lambda name: -self.plans[name].events)
        return dict(sorted(self.runner.run_each({name: stage(name) for name in largest_first}).items()))


def model_manifest(config: TrainConfig, categories: list[str], metrics: dict[str, float]) -> ModelManifest:
    """How the training files were read, and where the tasks ran, say nothing of later use, and are left out."""
    method, defaults = transfer_method(dict(config)), TrainConfig().model_dump(mode="json", include={"reading", "dask"})
    packages = {
        "recommender": RECOMMENDERS.package_of(config.recommender),
        "adaptation": ADAPTATIONS.package_of(method.adaptation),
    }
    return ModelManifest(
        config=config.as_json() | defaults | {"pretraining": method.pretraining, "adaptation": method.adaptation},
        plugins={setting: package for setting, package in packages.items() if package},
        categories=categories,
        metrics=metrics,
    )
