"""What a plug-in builds on. docs/extending.md says how; `chaml_core.testing` has the tests that it inherits."""

from chaml_core.data.city import City, Requests, Visits
from chaml_core.models.base import Batch, Episode, Recommender, Statistics, Weights
from chaml_core.models.pairwise import PairwiseRecommender
from chaml_core.runtime.kernels import dropout
from chaml_core.runtime.randomness import make_rng
from chaml_core.runtime.settings import Settings
from chaml_core.runtime.tensor_trees import tensor_dataclass
from chaml_core.transfer.base import Adaptation, PoolSize, Pretraining, TransferMethod
from chaml_core.transfer.checkpointer import Checkpointer, StepRecord
from chaml_core.transfer.curriculum import CityProfile, CurriculumOrder, CurriculumPacing

__all__ = [
    "Adaptation",
    "Batch",
    "Checkpointer",
    "City",
    "CityProfile",
    "CurriculumOrder",
    "CurriculumPacing",
    "Episode",
    "PairwiseRecommender",
    "PoolSize",
    "Pretraining",
    "Recommender",
    "Requests",
    "Settings",
    "Statistics",
    "StepRecord",
    "TransferMethod",
    "Visits",
    "Weights",
    "dropout",
    "make_rng",
    "tensor_dataclass",
]
