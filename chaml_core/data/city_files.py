"""Cities as a sequence that holds none of them in memory."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from optree import PyTreeSpec
from safetensors.torch import save_file
from torch import Tensor

from chaml_core.data.city import City
from chaml_core.runtime.tensor_trees import flatten_tree
from chaml_core.storage.tensor_files import load_tensors


class _CityFiles(Sequence[City]):
    def __init__(self, builders: Sequence[Callable[[], City]], folder: Path) -> None:
        self._builders, self._folder = builders, folder
        self._outlines: dict[int, tuple[PyTreeSpec, list[Any]]] = {}  # a city's structure, and its other leaves

    def __len__(self) -> int:
        return len(self._builders)

    def __getitem__(self, index: Any) -> Any:
        index = range(len(self))[index]
        path = self._folder / f"{index}.safetensors"
        if index in self._outlines:
            structure, leaves = self._outlines[index]
            tensors = load_tensors(path)
            return structure.unflatten(tensors.get(str(number), leaf) for number, leaf in enumerate(leaves))
        city = self._builders[index]()
        leaves, structure = flatten_tree(city)
        save_file({str(n): leaf.contiguous() for n, leaf in enumerate(leaves) if isinstance(leaf, Tensor)}, path)
        self._outlines[index] = structure, [None if isinstance(leaf, Tensor) else leaf for leaf in leaves]
        return city


@contextmanager
def cities_on_disk(builders: Sequence[Callable[[], City]], within: Path) -> Iterator[Sequence[City]]:
    """Each city is built once, when it is first asked for. Reading its tensors back is many times faster."""
    with tempfile.TemporaryDirectory(dir=within) as folder:
        yield _CityFiles(builders, Path(folder))
