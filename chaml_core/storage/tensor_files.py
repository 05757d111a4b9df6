"""Tensors on disk, as safetensors. Nothing is pickled."""

from collections.abc import Mapping
from pathlib import Path

from safetensors.torch import load, save
from torch import Tensor

from chaml_core.storage.files import atomic_file


def save_tensors(tensors: Mapping[str, Tensor], path: Path, notes: dict[str, str] | None = None) -> None:
    with atomic_file(path) as draft:
        draft.write_bytes(save({name: value.detach().contiguous().clone() for name, value in tensors.items()}, notes))


def load_tensors(path: Path) -> dict[str, Tensor]:
    """Read into memory, not mapped: the file may be replaced while the tensors are in use."""
    return load(path.read_bytes())


def group(parts: Mapping[str, Mapping[str, Tensor]]) -> dict[str, Tensor]:
    return {f"{part}/{name}": value for part, tensors in parts.items() for name, value in tensors.items()}


def ungroup(tensors: Mapping[str, Tensor]) -> dict[str, dict[str, Tensor]]:
    parts: dict[str, dict[str, Tensor]] = {}
    for key in sorted(tensors):
        part, name = key.split("/", 1)
        parts.setdefault(part, {})[name] = tensors[key]
    return parts
