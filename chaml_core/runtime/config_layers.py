"""Settings from recipes, YAML files and `--set`, merged into one validated config."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import ValidationError

from chaml_core.runtime.errors import ChamlError
from chaml_core.runtime.settings import Settings, suggestion

Config = TypeVar("Config", bound=Settings)


def from_layers(kind: type[Config], recipes: Mapping[str, Any], layers: Sequence[Mapping[str, Any]]) -> Config:
    """Merge `layers`, later ones winning, over the recipe that their key `recipe` names."""
    given = merged(*layers)
    recipe = str(given.pop("recipe", "default"))
    if recipe not in recipes:
        raise ChamlError(f"There is no recipe {recipe!r}. {suggestion(recipe, recipes)}")
    try:
        return kind.model_validate(merged(recipes[recipe], given))
    except ValidationError as error:
        raise ChamlError(describe_invalid(error)) from None


def describe_invalid(error: ValidationError) -> str:
    sentences = []
    for problem in error.errors():
        cause = problem["ctx"]["error"] if problem["type"] == "value_error" else problem["msg"]
        sentences.append(f"{'.'.join(map(str, problem['loc']))}: {cause}" if problem["loc"] else str(cause))
    return " ".join(sentences)


def read_config_file(path: Path) -> dict[str, Any]:
    values = _parse_yaml(path.read_bytes(), str(path)) or {}
    if not isinstance(values, dict):
        raise ChamlError(f"{path} must hold settings as `key: value` lines.")
    return values


def parse_assignments(assignments: Sequence[str]) -> dict[str, Any]:
    """Turn `meta.rate=0.01` into `{"meta": {"rate": "0.01"}}`."""
    layers = []
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not equals:
            raise ChamlError(f"--set takes KEY=VALUE, such as meta.rate=0.01, not {assignment!r}.")
        value: Any = _parse_yaml(text, f"--set {key}") if text.startswith(("[", "{")) or text == "null" else text
        for part in reversed(key.split(".")):
            value = {part: value}
        layers.append(value)
    return merged(*layers)


def flatten(values: Mapping[str, Any], prefix: str = "") -> dict[str, str]:
    """The inverse of `parse_assignments`."""
    flat: dict[str, str] = {}
    for key, value in values.items():
        if isinstance(value, Mapping) and not prefix.startswith("reading"):
            flat |= flatten(value, f"{prefix}{key}.")
        else:
            flat[prefix + key] = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return flat


class _TextLoader(yaml.SafeLoader):
    """Leaves scalars as text for pydantic to read. YAML itself takes the cities `007` and `No` for 7 and false."""

    yaml_implicit_resolvers = {  # noqa: RUF012
        first: [rule for rule in rules if rule[0].endswith((":null", ":merge"))]
        for first, rules in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }


def _parse_yaml(text: str | bytes, source: str) -> Any:
    try:
        return yaml.load(text, _TextLoader)
    except yaml.YAMLError as error:
        raise ChamlError(f"{source} is not valid YAML: {' '.join(str(error).split())}") from None


def merged(*layers: Mapping[str, Any]) -> dict[str, Any]:
    result: dict[str, Any] = {}
    for layer in layers:
        for key, value in layer.items():
            if isinstance(value, Mapping) and isinstance(earlier := result.get(key), Mapping):
                value = merged(earlier, value)
            result[key] = value
    return result


def nested(changes: Mapping[str, Any]) -> dict[str, Any]:
    """Turn `{"meta.rate": 0.1}` into `{"meta": {"rate": 0.1}}`."""
    layers = []
    for key, value in changes.items():
        for part in reversed(str(key).split(".", 2)):
            value = {part: value}
        layers.append(value)
    return merged(*layers)
