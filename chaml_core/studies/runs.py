"""One run of a study: train, adapt and rank, and nothing else."""

import hashlib
import json
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import pandas as pd
from pydantic import BaseModel

from chaml_core.pipeline import finishing, learning
from chaml_core.pipeline.config import TrainConfig
from chaml_core.pipeline.learning import Start
from chaml_core.pipeline.preparing import PreparedCity
from chaml_core.runtime.errors import ChamlError
from chaml_core.storage.cache import Cache, Entry, digest_of
from chaml_core.storage.files import atomic_file
from chaml_core.studies.cities import TARGET, VALID, StudyCities
from chaml_core.studies.ranking import candidate_digest, candidates_and_rules, rank_model
from chaml_core.transfer.curriculum import needs_teachers
from chaml_core.transfer.meta_state import MetaRecord


class RunFacts(BaseModel):
    record: MetaRecord
    teacher_scores: dict[str, float]
    seconds: dict[str, float | None]  # of each stage when it was first made; None if `chaml train` made it
    protocol_digest: str  # of the requests, the candidates and the shortlist
    candidate_digest: str  # of the target cities' 1 + 100 lists, as `chaml train` logs it

    @property
    def total_seconds(self) -> float | None:
        return _total(list(self.seconds.values()))


@dataclass(frozen=True)
class Run:
    """`requests` is the table of `rank_answers` for all ranked cities, with each city's `part`: valid or target."""

    facts: RunFacts
    requests: pd.DataFrame

    @classmethod
    def of(cls, entry: Entry) -> "Run":
        facts = RunFacts.model_validate_json((entry.folder / "facts.json").read_bytes())
        return cls(facts, pd.read_parquet(entry.folder / "ranks.parquet", partitioning=None))

    @cached_property
    def in_part(self) -> dict[str, np.ndarray]:
        return {name: (self.requests["part"] == name).to_numpy() for name in (VALID, TARGET)}

    def part(self, name: str) -> pd.DataFrame:
        return self.requests[self.in_part[name]]


def describe_failure(error: Exception) -> str:
    return str(error) if isinstance(error, ChamlError) else f"{type(error).__name__}: {error}"


def _total(seconds: list[float | None]) -> float | None:
    return None if None in seconds else sum(filter(None, seconds))


def _timed(cache: Cache, make: Callable[[], Entry], began: float) -> tuple[Entry, float | None]:
    """The entry, and how long it took when it was first made."""
    entry = make()
    seconds = json.dumps(None if entry.reused else time.monotonic() - began)
    note = cache.entry("seconds", lambda folder: (folder / "seconds.json").write_text(seconds), entry.folder.name)
    return entry, json.loads((note.folder / "seconds.json").read_bytes())


def study_run(
    cache: Cache,
    cities: StudyCities,
    config: TrainConfig,
    on_validation: Callable[[MetaRecord], None] = lambda record: None,
) -> Entry:
    """Keyed by the cities and the settings alone, so every study that has this run shares it."""
    key = cities.digest, config.model_dump(exclude={"label", "gate", "reading", "roles", "dask"})
    spent = cache.scratch("run", *key)  # an interrupted training's seconds, up to its last validation

    def build(folder: Path) -> None:
        prepared = cities.prepared(cache, config)
        scores, taught = {}, []
        for city in prepared:
            if city.role == "base" and needs_teachers(config):
                entry, seconds = _timed(cache, partial(learning.teacher, cache, city, config), time.monotonic())
                scores[city.name] = max(learning.teacher_curve(entry).values())
                taught.append(seconds)
        began = time.monotonic() - (float(spent.read_text()) if spent.exists() else 0)

        def validated(record: MetaRecord) -> None:
            with atomic_file(spent) as draft:
                draft.write_text(str(time.monotonic() - began))
            on_validation(record)

        train = partial(learning.starting_weights, cache, prepared, scores, config, validated)
        entry, training = _timed(cache, train, began)
        start = Start(entry)
        shared, ranking = _rank(cache, cities, prepared, start, config, folder / "ranks.parquet")
        targets = "".join(candidate_digest(lists) for name, lists in shared.items() if cities.ranked[name] == TARGET)
        facts = RunFacts(
            record=start.record,
            teacher_scores=scores,
            seconds={"teachers": _total(taught), "training": training, "ranking": ranking},
            protocol_digest=digest_of(cities.digest, [*map(candidate_digest, shared.values())], config.ranking),
            candidate_digest=hashlib.sha256(targets.encode()).hexdigest(),
        )
        (folder / "facts.json").write_text(facts.model_dump_json(), encoding="utf-8")

    return cache.entry("run", build, *key)


def _rank(
    cache: Cache, cities: StudyCities, prepared: list[PreparedCity], start: Start, config: TrainConfig, path: Path
) -> tuple[dict[str, Entry], float]:
    """Write the ranks. Returns each city's shared candidates, and the seconds spent on adapting and ranking."""
    shared, tables, seconds = {}, [], 0.0
    for city in prepared:
        if city.name in cities.ranked:
            began = time.monotonic()
            model = finishing.fit(city, start, config)
            seconds += time.monotonic() - began
            shared[city.name] = candidates_and_rules(cache, city, model)
            began = time.monotonic()
            tables.append(rank_model(model, city, shared[city.name]).assign(part=cities.ranked[city.name]))
            seconds += time.monotonic() - began
    pd.concat(tables, ignore_index=True).to_parquet(path)
    return shared, seconds
