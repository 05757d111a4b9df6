"""The stages of a training run, in their one order. Flows, studies and the Python API all go through here."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cached_property

from chaml_core.data.clock import to_iso
from chaml_core.data.config import Role
from chaml_core.evaluation.calibration import Outcomes, Reliability, calibrated, reliability
from chaml_core.evaluation.ranks import CityRanks
from chaml_core.evaluation.summary import Summary, summarise
from chaml_core.models.registry import RECOMMENDERS
from chaml_core.pipeline.config import RANDOM, SHIPPED, TrainConfig
from chaml_core.pipeline.dataset import ROLES, Dataset
from chaml_core.pipeline.finishing import (
    CountSmallCity,
    EvaluateModel,
    EvaluateRules,
    Refit,
    SaveModel,
    outcomes_in,
    still_private,
)
from chaml_core.pipeline.learning import InitialWeights, Pretrain, TrainTeacher, teacher_result
from chaml_core.pipeline.preparing import MakeSamples, PreparedCity, TrainPlaceVectors
from chaml_core.pipeline.stage import Runner, Stage
from chaml_core.pipeline.starting_weights import pretrained_for, why_random
from chaml_core.ranking.probability import Calibration
from chaml_core.runtime.errors import ChamlError
from chaml_core.serving.model_format import ModelManifest
from chaml_core.serving.saved_model import SavedModel
from chaml_core.storage.cache import Entry
from chaml_core.transfer.checkpointer import TrainingHistory
from chaml_core.transfer.curriculum import CityProfile
from chaml_core.transfer.registry import ADAPTATIONS, transfer_method
from chaml_core.transfer.teacher import OrderStability

MAX_BASE_CITIES_THAT_VALIDATE = 4
NO_VALIDATION = (
    "No validation or base city has an event after the cut, so no checkpoint can be chosen. "
    "Set an earlier samples.cut, or a larger samples.test_share."
)


class Pipeline:
    """Each result runs the stages that it needs when it is first asked for. A stage with nothing to do is not run.

    Cities whose role is not among `roles` are never opened. Places that are private in the `champion` stay so.
    `start` is the model of `config.start_from`, if the caller has opened it.
    """

    def __init__(
        self,
        runner: Runner,
        dataset: Dataset,
        config: TrainConfig,
        on_validation: Callable[[TrainingHistory], object] = lambda history: None,
        roles: Sequence[Role] = ROLES,
        champion: SavedModel | None = None,
        start: SavedModel | None = None,
    ) -> None:
        config = dataset.effective_config(config)
        self.runner, self.dataset, self.config, self.parts = runner, dataset, config, config.parts
        self.plans = {plan.name: plan for plan in dataset.plan.cities if plan.role in roles}
        self._on_validation, self._champion = on_validation, champion
        self.start = pretrained_for(config, start)

    def start_notes(self) -> list[str]:
        if self.start is None:
            return [f"Training starts from random weights: {why_random(self.config)}."]
        name = "the weights that chaml ships" if self.start.name == SHIPPED else f"the weights of {self.start.name}"
        notes, learnt_until_us = [f"Training starts from {name}."], self.start.manifest.learnt_until_us
        if self.plans and learnt_until_us > (self.dataset.plan.cut_us or 0):
            notes.append(
                f"They were learnt on events until {to_iso(learnt_until_us)}. If those include this run's held-out "
                "events, its test figures are biased upward. The gate takes only later ones."
            )
        return notes

    @cached_property
    def sampled_cities(self) -> dict[str, PreparedCity]:
        """With their samples, and no place vectors yet. By name."""
        return self._sampled(self.plans)

    def _sampled(self, names: Iterable[str], end_us: int | None = None) -> dict[str, PreparedCity]:
        cut_us, tables = self.dataset.plan.cut_us, self.dataset.tables

        def stage(name: str) -> Stage:
            is_base = cut_us is None and self.plans[name].role == "base"  # only the paper's split asks
            events, listed = tables.events(name), tables.listed(name)
            return MakeSamples(name, events, listed, self.config.samples, cut_us, is_base, end_us)

        entries = self._for_each(names, stage)
        return {name: PreparedCity(name, self.plans[name].role, entry) for name, entry in entries.items()}

    @cached_property
    def _as_learnt(self) -> dict[str, PreparedCity]:
        """Without the events after the learning period, so that those leave the starting weights as they are."""
        plan = self.dataset.plan
        return self._sampled(self.plans, plan.learning.end_us) if plan.later_events else self.sampled_cities

    @cached_property
    def place_vectors(self) -> dict[str, Entry]:
        """Empty if the recommender reads none."""
        cities, width = self._as_learnt, self.parts.model.recommender.vector_width
        names = cities if width else {}
        training, split = self.parts.vectors, self.config.samples.split
        return self._for_each(names, lambda name: TrainPlaceVectors(cities[name], training, width, split))

    @cached_property
    def cities(self) -> dict[str, PreparedCity]:
        """With place vectors too, if the recommender reads any."""
        return {
            name: replace(city, vectors_entry=self.place_vectors.get(name))
            for name, city in self.sampled_cities.items()
        }

    def _learning(self, name: str) -> PreparedCity:
        return replace(self._as_learnt[name], vectors_entry=self.place_vectors.get(name))

    @cached_property
    def teachers(self) -> dict[str, Entry]:
        if (teacher := self.parts.teacher) is None:
            return {}
        recommender = self.parts.model.recommender
        return self._for_each(
            self._named("base"), lambda name: TrainTeacher(self._learning(name), recommender, teacher)
        )

    @cached_property
    def teacher_scores(self) -> dict[str, float]:
        return {name: teacher_result(entry).score for name, entry in self.teachers.items()}

    @cached_property
    def order_stability(self) -> OrderStability | None:
        return OrderStability.of([*map(teacher_result, self.teachers.values())]) if self.teachers else None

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
            names, valid = list(self.sampled_cities), []  # for their categories alone
        base, validating = ([self._learning(name) for name in group] for group in (names, valid))
        stage = Pretrain(
            base,
            validating,
            parts.pretraining,
            parts.curriculum,
            parts.model,
            self.start,
            self.runner.cache,
            self._on_validation,
        )
        return InitialWeights(self.runner.run(stage))

    def evaluate(self, names: Sequence[str]) -> dict[str, Entry]:
        """Adapt to each city's training part, and rank its held-out requests. `CityRanks.read` opens a result."""
        initial, model = self.initial_weights, self.parts.model
        rules = self._for_each(names, lambda name: EvaluateRules(self.sampled_cities[name], model.privacy))
        cut_us = self.dataset.plan.cut_us
        return self._for_each(names, lambda name: EvaluateModel(self.cities[name], rules[name], initial, model, cut_us))

    @cached_property
    def tests(self) -> dict[str, Entry]:
        return self.evaluate(self.testable("target"))

    @cached_property
    def summary(self) -> Summary | None:
        """None if no target city has a held-out request."""
        return summarise([CityRanks.read(test.folder) for test in self.tests.values()]) if self.tests else None

    @cached_property
    def _outcomes(self) -> Outcomes | None:
        return Outcomes.joined([outcomes_in(test) for test in self.tests.values()]) if self.tests else None

    @cached_property
    def calibration(self) -> Calibration:
        """Fitted on the target cities' held-out requests, if they are enough."""
        return calibrated(self._outcomes) if self._outcomes else Calibration()

    @cached_property
    def reliability(self) -> Reliability | None:
        """Of the same requests."""
        return reliability(self.calibration, self._outcomes) if self.calibration.requests and self._outcomes else None

    @cached_property
    def refits(self) -> dict[str, Entry]:
        cities, initial = self.cities, self.initial_weights
        tables, model = self.dataset.tables, self.parts.model
        refits = self._for_each(
            cities, lambda name: Refit(cities[name], cities[name].role, self.config.samples, initial, model)
        )
        return refits | self.runner.run_each(
            {
                name: CountSmallCity(name, tables.events(name), tables.listed(name), initial, model)
                for name in self.dataset.small_cities
            }
        )

    @cached_property
    def saved_model(self) -> Entry:
        metrics = self.summary.flat() if self.summary else {}
        config = self.config.model_copy(update={"start_from": self.start.name if self.start else RANDOM})
        manifest = model_manifest(config, self.initial_weights.categories, metrics)
        manifest.calibration = self.calibration
        tables, plan = self.dataset.tables, self.dataset.plan
        manifest.data, manifest.learnt_until_us = tables.index.profile, plan.cut_us or plan.learning.end_us
        manifest.forgotten_users = manifest.forgotten_at_training = self.dataset.forgotten_users
        if self.start:
            manifest.learnt_until_us = max(manifest.learnt_until_us, self.start.manifest.learnt_until_us)
        manifest.training_users = self.dataset.digest_of_users(self._named("base"), manifest.learnt_until_us)
        manifest.source_digests = {name: tables.digest_of_city(name) for name in self.refits}
        private = still_private(self.refits, self._champion, self.parts.model.privacy)
        return self.runner.run(SaveModel(manifest, self.initial_weights, self.refits, private))

    def testable(self, role: Role) -> list[str]:
        """The cities of `role` that have held-out requests."""
        return [name for name in self._named(role) if self.sampled_cities[name].facts.has_test]

    def validation_cities(self) -> list[str]:
        """The smallest first. With none to test on, the later events of the smallest base cities stand in."""

        def by_size(role: Role) -> list[str]:
            facts = {name: self._as_learnt[name].facts for name in self._named(role)}
            return sorted((name for name in facts if facts[name].has_test), key=lambda name: facts[name].events)

        return by_size("valid") or by_size("base")[:MAX_BASE_CITIES_THAT_VALIDATE]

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
        features=config.parts.model.recommender.build(len(categories)).feature_names(),
        metrics=metrics,
    )
