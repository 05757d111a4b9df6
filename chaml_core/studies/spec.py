"""A study's file: named rows, a grid, or a search."""

from importlib.resources import files
from pathlib import Path
from typing import Annotated, Any, Self

import yaml
from pydantic import BeforeValidator, Discriminator, Field, Tag, ValidationError, model_validator

from chaml_core.runtime.config_layers import describe_invalid, read_config_file
from chaml_core.runtime.errors import ChamlError
from chaml_core.runtime.settings import Settings, suggestion
from chaml_core.storage.urls import local_path

BUILT_IN = ["table2", "ablation", "curriculum", "sensitivity"]
MAX_SEEDS = 100

Changes = Annotated[dict[str, Any], BeforeValidator(lambda value: {} if value is None else value)]
Choices = Annotated[list[Any], Field(min_length=1)]


def seed_list(given: object) -> list[int]:
    """`3` means the seeds 1 to 3. A list, or `4,5,6`, names them."""
    words = [str(word).strip() for word in (given if isinstance(given, list) else str(given).split(","))]
    if words and all(word.isdecimal() and len(word) < 10 for word in words):
        is_count = len(words) == 1 and not isinstance(given, list)
        seeds = range(1, int(words[0]) + 1) if is_count else [int(word) for word in words]
        if 0 < len(seeds) <= MAX_SEEDS and len(set(seeds)) == len(seeds):
            return list(seeds)
    raise ChamlError(f"Seeds are a count from 1 to {MAX_SEEDS}, or different whole numbers such as 4,5,6: not {given}.")


class Range(Settings):
    """A range to search. Whole numbers are drawn if the setting takes only those."""

    low: float
    high: float
    log: bool = False

    @model_validator(mode="after")
    def _is_a_range(self) -> Self:
        if self.low >= self.high or (self.log and self.low <= 0):
            raise ValueError("low must be below high, and above 0 with log.")
        return self


Dimension = Annotated[
    Annotated[Choices, Tag("choices")] | Annotated[Range, Tag("range")],
    Discriminator(lambda value: "choices" if isinstance(value, list) else "range"),
]


class Search(Settings):
    trials: int = Field(default=20, ge=1)
    space: dict[str, Dimension] = Field(min_length=1)
    prune: bool = True


class Study(Settings):
    """Settings are nested as in a config file, or dotted as with `--set`."""

    description: Annotated[str, BeforeValidator(lambda value: value or "")] = ""
    seeds: Annotated[list[int], BeforeValidator(seed_list)] | None = None
    reference: str | None = None
    settings: Changes = Field(default={})
    rows: dict[str, Changes] = Field(default={})
    grid: dict[str, Choices] = Field(default={})
    search: Search | None = None

    @model_validator(mode="after")
    def _compares_or_searches(self) -> Self:
        if bool(self.rows or self.grid) == bool(self.search):
            raise ValueError("a study has `rows`, a `grid` or both; or else a `search`.")
        if self.search and self.reference:
            raise ValueError("a search has no `reference`.")
        return self


def read_study(name: str) -> Study:
    """Read the built-in study or the file that `name` names."""
    path = Path(str(files(__package__) / f"{name}.yaml")) if name in BUILT_IN else local_path(name, "A study's file")
    if not path.is_file():
        raise ChamlError(f"{name} is neither a file nor a built-in study. {suggestion(name, BUILT_IN)}")
    values = read_config_file(path)
    _refuse_repeats(yaml.compose(path.read_bytes(), yaml.SafeLoader), name, set())
    try:
        return Study.model_validate(values)
    except ValidationError as error:
        raise ChamlError(f"{name}: {describe_invalid(error)}") from None


def _refuse_repeats(node: yaml.Node | None, source: str, above: set[int]) -> None:
    """YAML keeps the last of two equal keys, which would silently drop a row."""
    if not isinstance(node, yaml.MappingNode):
        return
    if id(node) in above:
        raise ChamlError(f"{source}, line {node.start_mark.line + 1}: these settings contain themselves.")
    seen = set()
    for key, value in node.value:
        if key.value in seen:
            raise ChamlError(f"{source}, line {key.start_mark.line + 1}: {key.value!r} is given twice.")
        seen.add(key.value)
        _refuse_repeats(value, source, above | {id(node)})
