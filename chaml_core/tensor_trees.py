"""Tensors within nested dataclasses and dicts, such as a batch, a city or a set of weights."""

from collections.abc import Callable, Iterable
from dataclasses import fields, is_dataclass, replace
from typing import Any, TypeVar

from torch import Tensor

Tree = TypeVar("Tree")


def map_tensors(function: Callable[..., Any], tree: Tree, *others: Tree) -> Tree:
    """Apply `function` to each tensor, and to its counterparts in `others`."""
    trees: list[Any] = [tree, *others]
    if isinstance(tree, Tensor):
        return function(*trees)
    if isinstance(tree, dict):
        return type(tree)({key: map_tensors(function, *(one[key] for one in trees)) for key in tree})
    if is_dataclass(tree):
        parts = {part.name: map_tensors(function, *(getattr(one, part.name) for one in trees)) for part in fields(tree)}
        return replace(trees[0], **parts)
    return tree


def moved(tree: Tree, device: str) -> Tree:
    return tree if device == "cpu" else map_tensors(lambda values: values.to(device), tree)


def tensors_in(tree: object) -> list[Tensor]:
    found: list[Tensor] = []

    def note(values: Tensor) -> Tensor:
        found.append(values)
        return values

    map_tensors(note, tree)
    return found


def with_tensors(tree: Tree, tensors: Iterable[Tensor]) -> Tree:
    """`tree` with its tensors replaced, in the order of `tensors_in`."""
    remaining = iter(tensors)
    return map_tensors(lambda _: next(remaining), tree)
