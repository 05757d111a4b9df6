"""A cached step of the pipeline, and the plainest way to run one."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import ClassVar

from chaml_core.runtime.cores import one_thread
from chaml_core.storage.cache import Cache, Entry


class Stage(ABC):
    """A dataclass whose fields are all that it reads. They are also its cache key, unless marked `compare=False`."""

    kind: ClassVar[str]

    @property
    @abstractmethod
    def title(self) -> str: ...

    @abstractmethod
    def build(self, folder: Path) -> None:
        """Fill the empty `folder`."""

    def run(self, cache: Cache) -> Entry:
        return cache.entry(self.kind, self.build, self)


class Runner:
    """Runs stages in this process. The flows' runner makes each a Prefect task."""

    def __init__(self, cache: Cache, threads: int = 1) -> None:
        self.cache, self._threads = cache, threads

    def run(self, stage: Stage) -> Entry:
        return stage.run(self.cache)

    def run_each(self, stages: Mapping[str, Stage]) -> dict[str, Entry]:
        """Run one stage for each city, several at once if there are threads for it."""
        if self._threads == 1:
            return {city: self.run(stage) for city, stage in stages.items()}
        with one_thread(), ThreadPoolExecutor(self._threads) as pool:
            return dict(zip(stages, pool.map(self.run, stages.values()), strict=True))
