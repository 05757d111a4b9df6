"""Pooled training and the MAML family: one loop, with different samplers."""

from collections.abc import Sequence

from chaml_core.data.city import City
from chaml_core.models.base import Episode, Recommender, Weights
from chaml_core.transfer.base import PoolSize, Pretraining
from chaml_core.transfer.checkpointer import Checkpointer
from chaml_core.transfer.maml import AdaptConfig
from chaml_core.transfer.meta_loop import MetaLearner
from chaml_core.transfer.on_demand import EpisodesOnDemand
from chaml_core.transfer.sampler import HardnessConfig, TaskSampler

Episodes = Sequence[Sequence[Episode]]


class Pooled(Pretraining):
    """Plain training on random cities and users."""

    title = "pooled training"

    def sampler(self, episodes: Episodes, pool_size: PoolSize) -> TaskSampler:
        rich_steps = self.share_of_steps(self.meta.rich_episodes_share)
        return TaskSampler(episodes, pool_size, self.meta, *self.kept_shares(), rich_steps)

    def kept_shares(self) -> tuple[float | None, float | None]:
        """Of the hardest users and cities. None turns that stage off."""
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
