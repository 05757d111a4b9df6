"""The base cities' episodes, of which only the lately used are in memory."""

from collections.abc import Sequence
from typing import Any

from cachetools import LRUCache

from chaml_core.data.city import City
from chaml_core.models.base import Episode, Recommender
from chaml_core.transfer.single_city import training_episodes

BYTES_IN_MEMORY = 1_500_000_000
BYTES_AN_EVENT = 250  # its columns, what is derived from them, and its share of the episodes


class EpisodesOnDemand(Sequence[Sequence[Episode]]):
    """Looks at every city once at the start, so that one with nothing to learn from is named before training."""

    def __init__(self, recommender: Recommender, cities: Sequence[City], seed: int) -> None:
        self._recommender, self._cities, self._seed = recommender, cities, seed
        self._kept: LRUCache[int, tuple[City, Sequence[Episode]]] = LRUCache(BYTES_IN_MEMORY, _bytes_held)
        for index in range(len(cities)):
            self._load(index)

    def __len__(self) -> int:
        return len(self._cities)

    def __getitem__(self, index: Any) -> Any:
        return (self._kept.get(index) or self._load(index))[1]

    def _load(self, index: int) -> tuple[City, Sequence[Episode]]:
        city = self._cities[index]
        self._kept[index] = loaded = city, training_episodes(self._recommender, city, self._seed)
        return loaded


def _bytes_held(loaded: tuple[City, Sequence[Episode]]) -> int:
    visits = loaded[0].visits
    return min(BYTES_AN_EVENT * len(visits) + visits.places.vectors.nbytes, BYTES_IN_MEMORY)
