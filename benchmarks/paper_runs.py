"""The runs of paper_table.py. Unlike in a study, starting weights are trained once and then adapted in several ways."""

import json
import os
import sys
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pydantic import BaseModel

from chaml_core.data.catalogue import column
from chaml_core.evaluation.ranks import sampled_lists
from chaml_core.models.base import Weights
from chaml_core.pipeline.config import TrainConfig, make_config
from chaml_core.pipeline.dataset import read_dataset
from chaml_core.pipeline.preparing import PreparedCity
from chaml_core.pipeline.stage import Runner
from chaml_core.pipeline.training import Pipeline
from chaml_core.ranking.metrics import ndcg
from chaml_core.runtime.allocator import keep_freed_memory
from chaml_core.runtime.config_layers import nested
from chaml_core.runtime.core_count import core_count
from chaml_core.runtime.cores import one_thread
from chaml_core.storage.cache import Cache
from chaml_core.transfer.checkpointer import TrainingHistory

UNADAPTED, LOCAL, FINETUNE = "none", "local-steps", "finetune"
PRETRAINING_TRIALS = {0.002: 0.02, 0.007: 0.1}  # Adam's rate -> the local rate that meta-training rehearses
ADAPTING_TRIALS = {LOCAL: [0.001, 0.02, 0.1, 0.3], FINETUNE: [0.0003, 0.001, 0.003, 0.01]}
COMMON = {
    "recipe": "paper",
    "samples.split": "user",
    "meta.user_batch": 64,  # in each of 4 cities: as many users a step as the relay has in one
    "meta.second_order": False,  # as in the authors' code
    "meta.validations": 8,
    "meta.patience": 3,
    "meta.averaging": 0.05,
    "finetune.budget": 0.25,
    "teachers.rate": 0.005,
    "vectors.batch_size": 4096,
    "vectors.epochs": 50,
    "vectors.budget": 0.75,
}


@dataclass(frozen=True)
class Row:
    settings: dict[str, Any]
    ways: Sequence[str]  # of adapting


class Adapted(BaseModel):
    rate: float | None
    ranks: list[list[int]]  # [seeds, the target cities' requests] among 1 + 100
    moves: float  # the mean change that adapting makes to a score, on the validation cities


class RowResult(BaseModel):
    rate: float
    best_steps: list[int]  # of each seed
    stopped_early: int  # seeds
    ways: dict[str, Adapted]


class TestedCity:
    def __init__(self, prepared: PreparedCity, categories: Sequence[str]) -> None:
        samples, (self.city, self.catalogue) = prepared.samples(), prepared.build(categories)
        encoded, rows = self.catalogue.encode(samples), column(samples, "is_test").nonzero()[:, 0]
        self.visits, self.requests = encoded.visits, encoded.visits.requests[rows]
        self.lists, self.is_real = sampled_lists(prepared.name, len(self.catalogue), encoded, rows)
        self.users = samples["user_id"].take(rows.numpy()).to_pylist()

    def scores(self, config: TrainConfig, weights: Weights) -> torch.Tensor:
        """As in the paper, the answer is always on its list, even if the city's training part never saw it."""
        model = config.parts.model.fit(weights, self.city, self.catalogue)
        return model.score_lists(self.visits, self.requests, self.lists).masked_fill(~self.is_real, -torch.inf)


def scores_in(cities: Sequence[TestedCity], config: TrainConfig, weights: Weights) -> torch.Tensor:
    return torch.cat([city.scores(config, weights) for city in cities])


def ranks_of(scores: torch.Tensor) -> np.ndarray:
    return (scores >= scores[:, :1]).sum(1).numpy()


def quality(scores: torch.Tensor) -> float:
    return float(ndcg(ranks_of(scores), 10).mean())


class Experiment:
    """All rows and seeds share one set of place vectors, and one order from the teachers."""

    def __init__(self, folder: Path, work: Path, steps: int, seeds: int) -> None:
        keep_freed_memory()
        torch.set_num_threads(1)  # OpenMP's threads would not survive the fork
        split = json.loads((folder / "split.json").read_text())
        self.settings = (
            COMMON | {f"roles.{role}": split[role] for role in ("base", "valid", "target")} | {"steps": steps}
        )
        self.seeds, self.cache = range(1, seeds + 1), Cache(work / "cache")
        runner, config = Runner(self.cache, core_count()), self.config({})
        pipeline = Pipeline(runner, read_dataset(runner, [folder / "events.parquet"], config), config)
        cities, self.order, self.order_stability = pipeline.cities, pipeline.base_order, pipeline.order_stability
        self.key = list(cities.values()), self.settings, seeds, PRETRAINING_TRIALS, ADAPTING_TRIALS
        self.categories = sorted({category for name in self.order for category in cities[name].facts.categories})
        self.base = [cities[name].build(self.categories)[0] for name in self.order]
        self.valid, self.target = (
            [TestedCity(cities[name], self.categories) for name in pipeline.testable(role)]
            for role in ("valid", "target")
        )
        self.target_users = np.unique([user for city in self.target for user in city.users], return_inverse=True)[1]

    def config(self, changes: dict[str, Any]) -> TrainConfig:
        return make_config(nested(self.settings), nested(changes))

    def run(self, rows: dict[str, Row]) -> dict[str, RowResult]:
        """A row to a core."""
        with ProcessPoolExecutor(core_count(), get_context("fork"), _start_worker, (self,)) as pool:
            return dict(zip(rows, pool.map(_run_row, rows.items()), strict=True))

    def pretrain(self, row: Row, rate: float, seed: int) -> tuple[Weights, TrainingHistory]:
        """Checkpoints are validated as they were trained: after local steps only if the training has them."""
        rates = dict.fromkeys(["meta.rate", "finetune.relay_rate", "s2meta.rate"], rate)
        settings = row.settings | rates | {"adapt.rate": PRETRAINING_TRIALS[rate], "seed": seed}
        if row.settings.get("pretraining") in ("relay", "pooled"):
            settings["adaptation"] = UNADAPTED
        config = self.config(settings)
        pretraining, curriculum, count = config.parts.pretraining, config.parts.curriculum, len(self.base)
        checkpointer = pretraining.checkpointer(self.order, lambda w: (quality(scores_in(self.valid, config, w)), 0))
        recommender = config.parts.model.recommender.build(len(self.categories))
        weights = pretraining.train(
            recommender,
            self.base,
            lambda step: curriculum.pool_size(count, step) if curriculum else count,
            checkpointer,
        )
        return weights, checkpointer.history

    def adapt(self, row: Row, way: str, by_seed: Sequence[Weights]) -> Adapted:
        def config(rate: float | None, seed: int = 1, way: str = way) -> TrainConfig:
            rates = dict.fromkeys(["adapt.rate", "finetune.rate"], rate) if rate else {}
            return self.config(row.settings | rates | {"adaptation": way, "seed": seed})

        tried = {rate: scores_in(self.valid, config(rate), by_seed[0]) for rate in ADAPTING_TRIALS.get(way, [None])}
        rate = max(tried, key=lambda rate: quality(tried[rate]))
        moves = (tried[rate] - scores_in(self.valid, config(None, way=UNADAPTED), by_seed[0])).abs().nanmean()
        tested = (
            scores_in(self.target, config(rate, seed), one) for seed, one in zip(self.seeds, by_seed, strict=True)
        )
        return Adapted(rate=rate, ranks=[ranks_of(scores).tolist() for scores in tested], moves=float(moves))

    @one_thread()
    def run_row(self, row: Row) -> RowResult:
        tried = {rate: self.pretrain(row, rate, 1) for rate in PRETRAINING_TRIALS}
        rate = max(tried, key=lambda rate: kept.ndcg if (kept := tried[rate][1].kept) else 0)
        weights, histories = zip(tried[rate], *(self.pretrain(row, rate, seed) for seed in self.seeds[1:]), strict=True)
        return RowResult(
            rate=rate,
            best_steps=[history.best_step for history in histories],
            stopped_early=sum(history.stopped_early for history in histories),
            ways={way: self.adapt(row, way, weights) for way in row.ways},
        )


_experiment: Experiment


def _start_worker(experiment: Experiment) -> None:
    global _experiment
    _experiment, os.environ["OMP_NUM_THREADS"] = experiment, "1"


def _run_row(named: tuple[str, Row]) -> RowResult:
    name, row = named

    def build(folder: Path) -> None:
        (folder / "result.json").write_text(_experiment.run_row(row).model_dump_json())

    entry = _experiment.cache.entry("row", build, _experiment.key, row.settings, list(row.ways))
    print(f"{name}: {entry.seconds:.0f} s", file=sys.stderr, flush=True)
    return RowResult.model_validate_json((entry.folder / "result.json").read_bytes())
