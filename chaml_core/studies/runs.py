"""One run of a study: the training pipeline, as far as the test."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from chaml_core.data.config import Role
from chaml_core.data.forgotten import NOBODY, ForgottenUsers
from chaml_core.evaluation.ranks import CityRanks, candidate_digest
from chaml_core.evaluation.study_results import TARGET, VALID
from chaml_core.evaluation.traffic import traffic_ranks
from chaml_core.pipeline.config import TrainConfig
from chaml_core.pipeline.dataset import Dataset, read_dataset
from chaml_core.pipeline.stage import Runner
from chaml_core.pipeline.training import NO_VALIDATION, Pipeline
from chaml_core.runtime.errors import ChamlError
from chaml_core.storage.digests import digest_of
from chaml_core.storage.urls import without_secrets
from chaml_core.studies.design import Design
from chaml_core.transfer.checkpointer import TrainingHistory
from chaml_core.transfer.teacher import OrderStability


@dataclass(frozen=True)
class StudyData:
    """What every run of a study shares."""

    dataset: Dataset
    roles: Sequence[Role]
    ranked: dict[str, str]  # city -> VALID or TARGET, for those whose held-out requests are ranked
    cache_key: str


def read_study_data(
    runner: Runner, events: Sequence[str], design: Design, forgotten: ForgottenUsers = NOBODY
) -> StudyData:
    """Read the events and make the samples. A search gets no target city, so nothing in it can depend on one."""
    config = max(design.rows.values(), key=lambda row: row.parts.pretraining.uses_base_cities)  # asks most of the roles
    is_search, dataset = design.study.search is not None, read_dataset(runner, events, config, forgotten)
    roles: list[Role] = ["base", "valid"] if is_search else ["base", "valid", "target"]
    if dataset.effective_config(config) is not config:
        raise ChamlError("There is no base city to learn from, so rows that transfer cannot be compared. Add a city.")
    pipeline = Pipeline(runner, dataset, config, roles=roles)
    valid, targets = pipeline.validation_cities(), pipeline.testable("target")
    if not valid and (is_search or pipeline.parts.pretraining.uses_base_cities):
        raise ChamlError(NO_VALIDATION)
    if not is_search and not targets:
        raise ChamlError(
            "No target city has a held-out event with a history, so there is nothing to compare on. "
            "Set an earlier samples.cut, or name another city with --target."
        )
    ranked = dict.fromkeys(valid, VALID) | dict.fromkeys(targets, TARGET)
    return StudyData(dataset, roles, ranked, digest_of([(c.role, c) for c in pipeline.sampled_cities.values()]))


@dataclass(frozen=True)
class Run:
    """`requests` is the table of `CityRanks` for all ranked cities, with each city's `part`: valid or target."""

    requests: pd.DataFrame
    traffic: dict[str, dict[str, pd.DataFrame]]  # part -> `traffic_ranks`
    history: TrainingHistory
    teacher_scores: dict[str, float]
    order_stability: OrderStability | None
    seconds: dict[str, float]  # of each stage, when it was first made
    protocol_digest: str  # of the requests, the candidates, the shortlist and privacy
    candidate_digest: str  # of the target cities' 1 + 100 lists, as `chaml train` logs it
    reused: bool

    @cached_property
    def in_part(self) -> dict[str, np.ndarray]:
        return {name: (self.requests["part"] == name).to_numpy() for name in (VALID, TARGET)}

    def part(self, name: str) -> pd.DataFrame:
        return self.requests[self.in_part[name]]


def describe_failure(error: Exception) -> str:
    return str(error) if isinstance(error, ChamlError) else without_secrets(f"{type(error).__name__}: {error}")


def study_run(
    runner: Runner,
    data: StudyData,
    config: TrainConfig,
    on_validation: Callable[[TrainingHistory], object] = lambda history: None,
) -> Run:
    """Train and test one config, sharing cached stages with any run that has the same data and settings."""
    pipeline = Pipeline(runner, data.dataset, config, on_validation, data.roles)
    tests, initial = pipeline.evaluate(list(data.ranked)), pipeline.initial_weights
    ranks = {name: CityRanks.read(test.folder) for name, test in tests.items()}
    return Run(
        requests=pd.concat([city.requests.assign(part=data.ranked[n]) for n, city in ranks.items()], ignore_index=True),
        traffic={
            part: traffic_ranks([city for name, city in ranks.items() if data.ranked[name] == part])
            for part in dict.fromkeys(data.ranked.values())
        },
        history=initial.history,
        teacher_scores=pipeline.teacher_scores,
        order_stability=pipeline.order_stability,
        seconds={
            "teachers": sum(entry.seconds for entry in pipeline.teachers.values()),
            "training": initial.history.seconds,
            "ranking": sum(entry.seconds for entry in tests.values()),
        },
        protocol_digest=digest_of(data, candidate_digest(ranks.values()), config.ranking, config.privacy),
        candidate_digest=candidate_digest(city for name, city in ranks.items() if data.ranked[name] == TARGET),
        reused=all(entry.reused for entry in [initial.entry, *tests.values()]),
    )
