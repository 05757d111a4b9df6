"""A study and the command line's settings become checked configs, before anything runs."""

import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from chaml_core.pipeline.config import RANDOM, TrainConfig, make_config
from chaml_core.pipeline.run_names import changed_settings
from chaml_core.runtime.config_layers import flatten, merged, nested
from chaml_core.runtime.errors import ChamlError
from chaml_core.runtime.settings import suggestion
from chaml_core.runtime.text import counted
from chaml_core.studies.spec import Range, Search, Study, read_study, seed_list

DEFAULT_SEEDS = [1, 2, 3]
MAX_ROWS = 1000
MAX_SETTINGS_NAMED = 4
UNCHANGED = "unchanged"
SEED_OFFSET = "seed_offset"  # in a row, for a control that differs only by chance
# These decide the requests, the candidates or the experiment, so they are the same in every row.
COMMON_SECTIONS = ["reading", "signals", "roles", "samples", "ranking", "privacy", "gate"]


def flat_settings(config: TrainConfig) -> dict[str, str]:
    return flatten(config.model_dump(mode="json"))


def with_seed(config: TrainConfig, seed: int) -> TrainConfig:
    return config.model_copy(update={"seed": seed})


@dataclass(frozen=True)
class Design:
    """A study's rows as checked configs, with its seeds. A search has one row, the unchanged settings."""

    name: str
    study: Study
    settings: dict[str, Any]  # of the command line and the study, under every row
    seeds: list[int]
    rows: dict[str, TrainConfig]
    reference: str
    notes: list[str]
    seed_offsets: dict[str, int] = field(default_factory=dict)  # of the rows that train on other seeds

    @property
    def common(self) -> TrainConfig:
        """The reference row's config, for reading the sections that all rows share."""
        return self.rows[self.reference]

    @property
    def run_count(self) -> int:
        """The number of runs. A search may have fewer, since a pruned trial runs only its first seed."""
        return (len(self.rows) + (self.study.search.trials if self.study.search else 0)) * len(self.seeds)

    @property
    def title(self) -> str:
        """Name the study by the settings that it varies, and by the shared ones that differ from the recipe's."""
        varied = [key.removeprefix("curriculum.") for key in self.own_settings(self.reference)]
        shared = [
            f"{key}={value}" for key, value in changed_settings(self.common).items() if key in self.shared_settings
        ]
        of = f" of {', '.join(varied)}" if 0 < len(varied) <= MAX_SETTINGS_NAMED else ""
        label = f" ({self.common.label})" if self.common.label else ""
        return ", ".join([f"study {self.name}{of}", *shared[:MAX_SETTINGS_NAMED]]) + label

    @property
    def announcement(self) -> str:
        runs = counted(self.run_count, "run")
        seeds = f"{counted(len(self.seeds), 'seed')} ({', '.join(map(str, self.seeds))})"
        if search := self.study.search:
            return f"{self.name}: up to {runs}, the unchanged settings and {counted(search.trials, 'trial')} by {seeds}"
        return f"{self.name}: {runs}, {counted(len(self.rows), 'row')} by {seeds}"

    def runs(self) -> Iterator[tuple[str, int, TrainConfig]]:
        """Yield each run's row, seed and config, seed by seed, so that the first runs already cover every row."""
        for seed, (row, config) in itertools.product(self.seeds, self.rows.items()):
            yield row, seed, with_seed(config, seed + self.seed_offsets.get(row, 0))

    @cached_property
    def shared_settings(self) -> dict[str, str]:
        first, *others = map(flat_settings, self.rows.values())
        if self.study.search:
            others += map(flat_settings, _corners(self.name, self.study.search, self.settings).values())
        return {k: v for k, v in first.items() if k != "seed" and all(other[k] == v for other in others)}

    def own_settings(self, row: str) -> dict[str, str]:
        """Return the row's values of the settings that differ within the study."""
        return {k: v for k, v in flat_settings(self.rows[row]).items() if k != "seed" and k not in self.shared_settings}


def make_design(name: str, given: Mapping[str, Any], seeds: str | None = None, study: Study | None = None) -> Design:
    """A row wins over the study's `settings`, those over the `given` ones, and all of them over the recipe.

    Unless the `study` is given, `name` says where to read it.
    """
    study, given = study or read_study(name), nested(given)
    given_config = make_config(given)
    if "seed" in given and seeds is not None:
        raise ChamlError("Give the seeds once: with --seeds, or with the setting `seed`.")
    own_seeds = [given_config.seed] if "seed" in given else study.seeds or DEFAULT_SEEDS[: 1 if study.search else None]
    # The budget is the command line's, even under a row's own recipe.
    settings = merged(given, {"steps": given_config.steps}, nested(study.settings))
    changes = {UNCHANGED: {}} if study.search else _changes_by_row(study)
    if any("seed" in layer for layer in (study.settings, *changes.values())):
        raise ChamlError(f"{name}: every row runs with the same seeds. List them under `seeds`, not as `seed`.")
    offsets = {row: str(change.pop(SEED_OFFSET)) for row, change in changes.items() if SEED_OFFSET in change}
    if not all(offset.isdecimal() and len(offset) < 10 for offset in offsets.values()):
        raise ChamlError(f"{name}: {SEED_OFFSET} is a whole number from 0, which is added to each seed of its row.")
    seed_offsets = {row: int(offset) for row, offset in offsets.items()}
    rows = {row: row_config(f"{name}, row {row!r}", settings, change) for row, change in changes.items()}
    reference = study.reference or next(iter(rows))
    if reference not in rows:
        raise ChamlError(f"{name}: the reference {reference!r} is not a row. {suggestion(reference, rows)}")
    for row, config in rows.items():
        _check_comparable(f"{name}, row {row!r}", config, rows[reference])
    if study.search:
        for where, config in _corners(name, study.search, settings).items():
            _check_comparable(where, config, rows[UNCHANGED])
    chosen = own_seeds if seeds is None else seed_list(seeds)
    notes = _overruled_notes(given, [merged(nested(study.settings), change) for change in changes.values()])
    if all(config.start_from == RANDOM for config in rows.values()):
        notes.append("Every row starts from random weights, and not from those that chaml ships.")
    return Design(Path(name).stem, study, settings, chosen, rows, reference, notes, seed_offsets)


def row_config(where: str, settings: Mapping[str, Any], changes: Mapping[str, Any]) -> TrainConfig:
    try:
        return make_config(settings, nested(changes))
    except ChamlError as error:
        raise ChamlError(f"{where}: {error}") from None


def _changes_by_row(study: Study) -> dict[str, dict[str, Any]]:
    """Return the changes of each named row at each point of the grid."""
    named = study.rows or {"": {}}
    count = len(named) * math.prod(map(len, study.grid.values()))
    if count > MAX_ROWS:
        raise ChamlError(f"The study has {count:,} rows, and {MAX_ROWS:,} is the most. Use a `search` instead.")
    rows = {}
    for (row, changes), *values in itertools.product(named.items(), *study.grid.values()):
        point = dict(zip(study.grid, values, strict=True))
        name = ", ".join(filter(None, [row.strip(), *(f"{key}={value}" for key, value in point.items())]))
        if not name or not name.isprintable():
            raise ChamlError(f"A row's name is one line of text, not {name!r}.")
        if name in rows:
            raise ChamlError(f"The study has the row {name!r} twice.")
        rows[name] = merged(nested(changes), nested(point))
    return rows


def _check_comparable(where: str, config: TrainConfig, reference: TrainConfig) -> None:
    for section in COMMON_SECTIONS:
        if getattr(config, section) != getattr(reference, section):
            raise ChamlError(
                f"{where}: `{section}` differs within the study. Runs on different data or protocols are never in "
                "one table: give it on the command line, and run one study for each value."
            )


def _corners(name: str, search: Search, settings: Mapping[str, Any]) -> dict[str, TrainConfig]:
    """The config at each end and each choice of each searched setting."""
    if "seed" in search.space:
        raise ChamlError(f"{name}, search over seed: the seed is not a setting to tune. List seeds under `seeds`.")
    corners = {}
    for key, values in search.space.items():
        for value in (values.low, values.high) if isinstance(values, Range) else values:
            where = f"{name}, search over {key}"
            corners[f"{where} at {value}"] = row_config(where, settings, {key: value})
    return corners


def _overruled_notes(given: Mapping[str, Any], rows: list[dict[str, Any]]) -> list[str]:
    notes, flat_rows = [], [flatten(row) for row in rows]
    for key, value in flatten(given).items():
        if count := sum(row.get(key, value) != value for row in flat_rows):
            notes.append(f"The study sets {key} itself, so the given {value} is not used in {counted(count, 'row')}.")
    return notes
