"""Cities as a sequence that holds none of them in memory."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file

from chaml_core.data.city import City
from chaml_core.tensor_files import load_tensors
from chaml_core.tensor_trees import map_tensors, tensors_in, with_tensors


class _CityFiles(Sequence[City]):
    def __init__(self, builders: Sequence[Callable[[], City]], folder: Path) -> None:
        self._builders, self._folder = builders, folder
        self._outlines: dict[int, City] = {}

    def __len__(self) -> int:
        return len(self._builders)

    def __getitem__(self, index: Any) -> Any:
        index = range(len(self))[index]
        path = self._folder / f"{index}.safetensors"
        if index in self._outlines:
            stored = load_tensors(path)
            return with_tensors(self._outlines[index], (stored[str(number)] for number in range(len(stored))))
        city = self._builders[index]()
        save_file({str(number): values.contiguous() for number, values in enumerate(tensors_in(city))}, path)
        self._outlines[index] = map_tensors(lambda _: torch.empty(0), city)
        return city


@contextmanager
def cities_on_disk(builders: Sequence[Callable[[], City]], within: Path) -> Iterator[Sequence[City]]:
    """Each city is built once, when it is first asked for. Reading its tensors back is many times faster."""
    with tempfile.TemporaryDirectory(dir=within) as folder:
        yield _CityFiles(builders, Path(folder))
