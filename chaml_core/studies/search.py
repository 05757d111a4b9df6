"""Optuna's search on the validation cities.

Optuna's own state stays in memory. Its sampler is seeded and every trial's outcome is cached, so the same command
replays the finished trials at once and goes on from there.
"""

from collections.abc import Callable
from operator import attrgetter
from pathlib import Path
from typing import Any, Literal

import numpy as np
import optuna
import pandas as pd
import yaml
from optuna.trial import TrialState
from pydantic import BaseModel

from chaml_core.evaluation.ranks import MODEL
from chaml_core.evaluation.study_results import VALID
from chaml_core.pipeline.config import TrainConfig
from chaml_core.pipeline.stage import Runner
from chaml_core.ranking.metrics import ndcg
from chaml_core.runtime.errors import ChamlError
from chaml_core.storage.cache import Entry
from chaml_core.studies.design import Design, row_config, with_seed
from chaml_core.studies.runs import StudyData, describe_failure, study_run
from chaml_core.studies.spec import Range, Search
from chaml_core.transfer.checkpointer import TrainingHistory, Validation

RANDOM_TRIALS = 5  # before the sampler learns from the trials
UNPRUNED_TRIALS = 3

ShouldStop = Callable[[list[Validation]], bool]


class Score(BaseModel):
    """`value` is NDCG@10 on the validation cities, averaged over seeds. A pruned trial has none."""

    value: float | None
    validations: list[Validation]  # of the first seed

    @classmethod
    def of(cls, entry: Entry) -> "Score":
        return cls.model_validate_json((entry.folder / "score.json").read_bytes())


class Trial(BaseModel):
    number: int  # 0 is the unchanged settings
    settings: dict[str, Any]
    state: Literal["complete", "pruned", "failed"]
    value: float | None = None
    error: str | None = None


class SearchResults(BaseModel):
    format_version: int = 1
    study: str
    seeds: list[int]
    trials: list[Trial]
    best: Trial
    config: TrainConfig

    def conclusions(self) -> list[str]:
        states, unchanged = [trial.state for trial in self.trials[1:]], self.trials[0].value
        changes = ", ".join(f"{key}={value}" for key, value in self.best.settings.items()) or "the unchanged settings"
        counts = ", ".join(f"{states.count(state)} {state}" for state in ("complete", "pruned", "failed"))
        return [
            f"Trials: {counts}.",
            f"Highest on the validation cities: trial {self.best.number}, {changes}.",
            f"Its NDCG@10 is {self.best.value:.4f}"
            + (f", against {unchanged:.4f} unchanged" if self.best.number and unchanged is not None else "")
            + ". The highest of many scores is biased upward: confirm it in a study with other seeds.",
            *(f"Failed: trial {trial.number}: {trial.error}" for trial in self.trials if trial.error),
        ]

    def files(self) -> dict[str, str]:
        lines = [trial.model_dump(exclude={"settings"}) | trial.settings for trial in self.trials]
        return {
            "best.yaml": yaml.safe_dump(self.config.as_json(), sort_keys=False, allow_unicode=True),
            "trials.csv": pd.DataFrame(lines, dtype=object).to_csv(index=False, lineterminator="\n"),
            "results.json": self.model_dump_json(indent=1),
        }


def score_trial(
    runner: Runner, data: StudyData, design: Design, number: int, config: TrainConfig, should_stop: ShouldStop
) -> Entry:
    """Run one trial with every seed, or take it from the cache. The first seed's validations may prune it."""

    def build(folder: Path) -> None:
        seen: list[Validation] = []

        def watch(history: TrainingHistory) -> None:
            seen[:] = history.validations
            if len(history.steps) < config.steps and should_stop(seen):
                raise optuna.TrialPruned

        try:
            runs = [study_run(runner, data, config, watch)]
        except optuna.TrialPruned:
            score = Score(value=None, validations=seen)
        else:
            runs += [study_run(runner, data, with_seed(config, seed)) for seed in design.seeds[1:]]
            value = np.mean([ndcg(run.part(VALID)[f"{MODEL}/full"].to_numpy(), 10) for run in runs])
            score = Score(value=value, validations=runs[0].history.validations)
        (folder / "score.json").write_text(score.model_dump_json())

    search = design.study.model_dump(include={"search": {"space", "prune"}})  # more trials extend the same search
    return runner.cache.entry("trial", build, data, design.common, design.seeds, search, number, config)


def run_search(design: Design, search: Search, score: Callable[[int, TrainConfig, ShouldStop], Score]) -> SearchResults:
    """Run the trials through `score`, which wraps `score_trial`. A trial that raises an error has failed."""
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    pruner = optuna.pruners.MedianPruner(
        UNPRUNED_TRIALS, n_warmup_steps=design.common.parts.pretraining.meta.validations // 4
    )
    study = optuna.create_study(
        direction="maximize",
        sampler=optuna.samplers.TPESampler(seed=design.seeds[0], n_startup_trials=RANDOM_TRIALS),
        pruner=pruner if search.prune else optuna.pruners.NopPruner(),
    )

    def config_of(settings: dict[str, Any]) -> TrainConfig:
        return with_seed(row_config(design.name, design.settings, settings), design.seeds[0])

    def attempt(number: int, settings: dict[str, Any], should_stop: ShouldStop) -> Trial:
        try:
            found = score(number, config_of(settings), should_stop)
        except Exception as error:
            return Trial(number=number, settings=settings, state="failed", error=describe_failure(error))
        should_stop(found.validations)  # the pruner also needs the curve of a trial that came from the cache
        state: Literal["complete", "pruned"] = "pruned" if found.value is None else "complete"
        return Trial(number=number, settings=settings, state=state, value=found.value)

    trials = [attempt(0, {}, lambda validations: False)]
    for number in range(1, search.trials + 1):
        asked = study.ask()
        settings = {key: _suggest(asked, key, values, design) for key, values in search.space.items()}
        trials.append(attempt(number, settings, _pruning(asked)))
        states = {"complete": TrialState.COMPLETE, "pruned": TrialState.PRUNED, "failed": TrialState.FAIL}
        study.tell(asked, trials[-1].value, states[trials[-1].state])
    complete = [trial for trial in trials if trial.state == "complete"]
    if not complete:
        raise ChamlError(f"Every trial failed. The first: {trials[0].error}")
    best = max(complete, key=lambda trial: trial.value or 0)
    return SearchResults(
        study=design.name, seeds=design.seeds, trials=trials, best=best, config=config_of(best.settings)
    )


def _pruning(trial: optuna.Trial) -> ShouldStop:
    reported = 0

    def should_stop(validations: list[Validation]) -> bool:
        nonlocal reported
        for validation in validations[reported:]:
            trial.report(validation.ndcg, reported)  # by position, since `steps` may be searched too
            reported += 1
        return trial.should_prune()

    return should_stop


def _suggest(trial: optuna.Trial, key: str, values: list[Any] | Range, design: Design) -> Any:
    if not isinstance(values, Range):
        return values[trial.suggest_categorical(key, range(len(values)))]
    low = attrgetter(key)(row_config(key, design.settings, {key: values.low}))
    if isinstance(low, int):
        return trial.suggest_int(key, low, int(values.high), log=values.log)
    drawn = float(f"{trial.suggest_float(key, values.low, values.high, log=values.log):.4g}")
    return min(max(drawn, values.low), values.high)
