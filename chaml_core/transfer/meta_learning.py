"""Pooled training and the MAML family: one loop, with different samplers."""

from collections.abc import Sequence
from typing import Any

from cachetools import LRUCache

from chaml_core.data.city import City
from chaml_core.models.base import Episode, Recommender, Weights
from chaml_core.transfer.base import PoolSize, Pretraining
from chaml_core.transfer.checkpointer import Checkpointer
from chaml_core.transfer.maml import AdaptConfig
from chaml_core.transfer.meta_loop import MetaLearner
from chaml_core.transfer.sampler import HardnessConfig, TaskSampler
from chaml_core.transfer.single_city import training_episodes

BYTES_IN_MEMORY = 1_500_000_000
BYTES_AN_EVENT = 250  # its columns, what is derived from them, and its share of the episodes

Episodes = Sequence[Sequence[Episode]]


class EpisodesOnDemand(Sequence[Sequence[Episode]]):
    """Keeps only the lately used cities' episodes in memory; it loads each city once first, to name an unusable one."""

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


class Pooled(Pretraining):
    """Plain training on random cities and users."""

    title = "pooled training"

    def sampler(self, episodes: Episodes, pool_size: PoolSize) -> TaskSampler:
        rich_steps = self.share_of_steps(self.meta.rich_episodes_share)
        return TaskSampler(episodes, pool_size, self.meta, *self.kept_shares(), rich_steps)

    def kept_shares(self) -> tuple[float | None, float | None]:
        """Return the shares of the hardest users and cities that are kept. None turns that stage off."""
        return None, None

    def learner(self, recommender: Recommender, sampler: TaskSampler) -> MetaLearner:
        return MetaLearner(recommender, sampler, None, self.steps, self.seed)

    def train(
        self, recommender: Recommender, cities: Sequence[City], pool_size: PoolSize, checkpointer: Checkpointer
    ) -> Weights:
        learner = self.learner(recommender, self.sampler(EpisodesOnDemand(recommender, cities, self.seed), pool_size))
        if checkpointer.state:
            learner.restore(checkpointer.state)
        for step in checkpointer.steps_left(self.title):
            checkpointer.record([learner.step(step)], learner.average, learner.state)
        return checkpointer.best_weights


class Maml(Pooled):
    """The loss is taken after local steps on each city's support set (Eq. 5 and 6)."""

    title = "meta-training"
    adapt: AdaptConfig = AdaptConfig()

    def learner(self, recommender: Recommender, sampler: TaskSampler) -> MetaLearner:
        return MetaLearner(recommender, sampler, self.adapt, self.steps, self.seed)


class Caml(Maml):
    uses_curriculum = True


class Haml(Maml):
    """Keeps the hardest users (stage 1, Eq. 8) and the hardest cities (stage 2, Eq. 9) in turn."""

    hardness: HardnessConfig = HardnessConfig()

    def kept_shares(self) -> tuple[float | None, float | None]:
        return self.hardness.keep_users, self.hardness.keep_cities


class HardUser(Haml):
    def kept_shares(self) -> tuple[float | None, float | None]:
        return self.hardness.keep_users, None


class HardCity(Haml):
    def kept_shares(self) -> tuple[float | None, float | None]:
        return None, self.hardness.keep_cities


class Chaml(Haml):
    uses_curriculum = True
