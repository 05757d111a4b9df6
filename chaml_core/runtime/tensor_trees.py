"""Tensors within nested dataclasses and dicts, such as a batch, a city or a set of weights. optree walks them."""

from collections.abc import Callable
from typing import Any, TypeVar, dataclass_transform

import optree

Tree = TypeVar("Tree")
_NAMESPACE = "chaml"


def flatten_tree(tree: Any) -> tuple[list[Any], Any]:
    """The leaves, and a structure whose `unflatten` takes others in their place."""
    return optree.tree_flatten(tree, namespace=_NAMESPACE)


@dataclass_transform(frozen_default=True)
def tensor_dataclass(cls: type[Tree]) -> type[Tree]:
    """A frozen dataclass whose tensors can be moved to a device, padded and stacked."""
    return optree.dataclasses.dataclass(cls, frozen=True, namespace=_NAMESPACE)  # type: ignore[call-overload]


def map_tensors(function: Callable[..., Any], tree: Tree, *others: Tree) -> Tree:
    """Apply `function` to each tensor, and to its counterparts in `others`."""
    return optree.tree_map(function, tree, *others, namespace=_NAMESPACE)  # type: ignore[arg-type, return-value]


def to_device(tree: Tree, device: str) -> Tree:
    return tree if device == "cpu" else map_tensors(lambda values: values.to(device), tree)
