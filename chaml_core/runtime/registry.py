"""Parts by name: chaml's own, and those that installed packages add through entry points.

Settings and saved models hold only these names, so neither can make chaml import code of its choosing.
"""

import logging
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import Any, Generic, TypeVar

from pydantic_core import CoreSchema, core_schema

from chaml_core.runtime.errors import ChamlError
from chaml_core.runtime.settings import suggestion

Value = TypeVar("Value")
_log = logging.getLogger("chaml")


@cache
def _installed() -> Any:
    return entry_points()


def _package(point: EntryPoint) -> str:
    return point.dist.name if point.dist else point.module


@dataclass(frozen=True)
class Registry(Generic[Value]):
    """The parts of one kind. A plug-in cannot replace a built-in name, since saved models rely on what it means."""

    kind: str  # as messages call it
    group: str  # of the entry points
    base: type  # what a plug-in must subclass, or be an instance of
    built_in: Mapping[str, Value]

    def __iter__(self) -> Iterator[str]:
        return iter(self.names())

    def names(self) -> list[str]:
        """List the names, without importing any plug-in."""
        return list(dict.fromkeys([*self.built_in, *sorted(_installed().select(group=self.group).names)]))

    def __getitem__(self, name: str) -> Value:
        if name in self.built_in:
            return self.built_in[name]
        point = self._entry_point(name)
        plug_in = f"The {self.kind} {name!r} of the package {_package(point)}"
        try:
            value: Any = point.load()
        except Exception as error:
            raise ChamlError(f"{plug_in} cannot be loaded: {type(error).__name__}: {error}") from error
        if not (issubclass if isinstance(value, type) else isinstance)(value, self.base):
            raise ChamlError(f"{plug_in} is not a chaml_core.plugins.{self.base.__name__}.")
        return value

    def loadable(self) -> dict[str, Value]:
        """Load every part. A broken plug-in is left out with a warning, and stops only the runs that choose it."""
        found = {}
        for name in self.names():
            try:
                found[name] = self[name]
            except ChamlError as error:
                _log.warning("%s", error)
        return found

    def package_of(self, name: str) -> str | None:
        """Return the package of a plug-in, or None for a built-in part."""
        return None if name in self.built_in else _package(self._entry_point(name))

    def require(self, name: str, package: str | None) -> None:
        """Raise an error unless `name` still comes from `package`, as it did when a saved model was trained."""
        if package and (name not in self.names() or self.package_of(name) != package):
            raise ChamlError(
                f"This model's {self.kind} {name!r} is a plug-in that is not installed. Install the package {package}."
            )

    def _entry_point(self, name: str) -> EntryPoint:
        points = {_package(point): point for point in _installed().select(group=self.group, name=name)}
        if not points:
            raise ChamlError(f"There is no {self.kind} {name!r}. {suggestion(name, self.names())}")
        if len(points) > 1:
            raise ChamlError(
                f"The packages {' and '.join(sorted(points))} both add a {self.kind} {name!r}. Remove one."
            )
        return points.popitem()[1]


class NameIn:
    """Annotates a setting that takes a name from `registry`, or one of `also`. The Prefect form lists them."""

    def __init__(self, registry: Registry[Any], *also: str) -> None:
        self._registry, self._also = registry, also

    def _names(self) -> list[str]:
        return [*self._also, *self._registry.names()]

    def _check(self, name: str) -> str:
        if name not in self._names():
            raise ValueError(f"there is no {self._registry.kind} {name!r}. {suggestion(name, self._names())}")
        return name

    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> CoreSchema:
        return core_schema.no_info_after_validator_function(self._check, handler(source))

    def __get_pydantic_json_schema__(self, schema: CoreSchema, handler: Any) -> dict[str, Any]:
        return handler(schema) | {"enum": self._names()}
