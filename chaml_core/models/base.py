"""What the training loops and the ranker ask of a recommender."""

import copy
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Protocol

import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn.functional import pad

from chaml_core.data.city import City, Requests, Visits
from chaml_core.data.signal_config import SignalConfig
from chaml_core.runtime.hardware import Hardware
from chaml_core.runtime.kernels import untransformed
from chaml_core.runtime.settings import Settings
from chaml_core.runtime.tensor_trees import tensor_dataclass, to_device

Weights = dict[str, Tensor]
Statistics = dict[str, Tensor]
RATE_PREFIX = "rate:"  # marks starting weights that only adapting reads, such as learned local rates


@tensor_dataclass
class Batch:
    """R requests with C candidates each. The answer is column 0."""

    inputs: Any  # what the recommender's network reads
    user: Tensor  # [R]
    weight: Tensor  # [R] in the loss
    importance_weight: Tensor  # [R, C] how many places each sampled candidate represents; 0 is padding

    def __len__(self) -> int:
        return len(self.user)


class Episode(Protocol):
    """One view of a city to train on. A task (section 3.2) is an episode and some of its users."""

    users: Tensor  # those who have a query

    def support(self, users: Tensor, rng: torch.Generator) -> Batch | None: ...

    def query(self, users: Tensor, rng: torch.Generator) -> Batch: ...

    def mixed(self, users: Tensor, rng: torch.Generator) -> Batch:
        """Draw both support and query samples, for training that has no local step."""


class Recommender(ABC):
    """Scores [requests, candidates], and owns its batches, its loss and what makes a request hard.

    It holds no weights: they are passed in, so that one object serves every city's adapted weights.
    """

    config_class: ClassVar[type[Settings]]  # a subclass is built as `Subclass(config, number of categories)`
    city_bias = "head.bias"  # the weight that adapts under `adapt.scope=city`: one that shifts the whole network
    queries_cover_support = True  # whether a support sample is also a query in some other task
    ranks_newcomers = False  # whether it is trained on requests with no history. If not, a rule ranks those
    reads_signals: ClassVar[bool] = False  # if so, it overrides `use_signals`
    takes_pretrained: ClassVar[bool] = False  # if so, `initial_weights` starts from those that are `pretrained`
    hardware = Hardware()
    pairs_at_once = 16_384  # of a request and a candidate, in ranking: few enough for the processor's cache

    def __init__(self, network: nn.Module, vector_width: int) -> None:
        """`vector_width` is that of the pretrained place vectors that it reads; 0 for none."""
        self.network, self.vector_width = network, vector_width
        self.pretrained: Weights = {}
        self._of_thread = threading.local()

    def use_signals(self, signals: SignalConfig) -> None:
        """Receive the user's own columns. It is called once, first of all, and only if the run has any."""
        raise NotImplementedError

    def initial_weights(self, rng: torch.Generator) -> Weights:
        return xavier_weights(self.network, rng)

    @abstractmethod
    def statistics(self, city: City) -> Statistics:
        """Return all that scoring reads of a city, besides its places. It is saved with the model."""

    @abstractmethod
    def inputs(self, statistics: Statistics, visits: Visits, requests: Requests, candidates: Tensor) -> Any:
        """Build the network's inputs for `candidates` [R, C]. Each request has a history, unless `ranks_newcomers`."""

    @abstractmethod
    def episodes(self, city: City, seed: int) -> Sequence[Episode]: ...

    @abstractmethod
    def adaptation_batch(self, city: City, rng: torch.Generator) -> Batch | None:
        """Draw the support set on which local steps adapt the starting weights to a whole city."""

    @abstractmethod
    def loss(self, scores: Tensor, batch: Batch) -> Tensor: ...

    @abstractmethod
    def hardness(self, scores: Tensor, batch: Batch) -> Tensor:
        """Return how hard each request is, [R], from 0 (served well) to 1."""

    def feature_names(self) -> dict[str, Sequence[str]]:
        """For each weight or statistic whose last axis runs over features, their names.

        A saved model keeps them, so that it still opens when features are added: it gets zeros in their columns.
        """
        return {}

    def task_weight(self, query: Batch) -> float:
        """Return a task's weight in the sum of Eq. 6."""
        return 1.0

    def adapted_names(self, scope: str) -> list[str]:
        """Names of the weights that local steps change, for a value of `adapt.scope`."""
        prefix = {"all": "", "head": "head.", "city": self.city_bias}[scope]
        return [name for name, _ in self.network.named_parameters() if name.startswith(prefix)]

    def scores(self, weights: Weights, inputs: Any, rng: torch.Generator | None = None) -> Tensor:
        """Return scores [R, C] on the CPU, where higher is better. Dropout is on only when `rng` is given."""
        device = self.hardware.device
        with untransformed():
            return self.scores_on_device(
                to_device(weights, device), to_device(inputs, device), self.hardware.device_rng(rng)
            ).cpu()

    def scores_on_device(self, weights: Weights, inputs: Any, rng: torch.Generator | None = None) -> Tensor:
        """Like `scores`, where the arguments are on the device already and the result stays there."""
        # functional_call swaps the weights into the module for the call, so each thread has its own.
        if not hasattr(self._of_thread, "network"):
            self._of_thread.network = copy.deepcopy(self.network)
        with self.hardware.arithmetic():
            scores = functional_call(
                self._of_thread.network, network_weights(weights), (inputs, rng), tie_weights=False
            )
        return _at_least_fp32(scores)

    def scorer(self, weights: Weights) -> Callable[[Any], Tensor]:
        """Return a faster `scores` for ranking, which has its weights in place and takes no gradient."""
        network, device = copy.deepcopy(self.network), self.hardware.device
        for name, value in to_device(network_weights(weights), device).items():
            layer, _, attribute = name.rpartition(".")
            setattr(network.get_submodule(layer), attribute, nn.Parameter(value.detach(), requires_grad=False))

        def scores(inputs: Any) -> Tensor:
            with torch.inference_mode(), untransformed(), self.hardware.arithmetic():
                return _at_least_fp32(network(to_device(inputs, device), None)).cpu()

        return scores


def _at_least_fp32(scores: Tensor) -> Tensor:
    return scores.to(torch.promote_types(scores.dtype, torch.float32))


def network_weights(weights: Weights) -> Weights:
    return {name: value for name, value in weights.items() if not name.startswith(RATE_PREFIX)}


def rows_of(table: Tensor, index: Tensor) -> Tensor:
    """Look up rows as `embedding` does, whose gradient takes over twice as long on a CPU."""
    return table.index_select(0, index.flatten()).view(*index.shape, table.shape[1])


def category_vectors(table: Tensor, category: Tensor) -> Tensor:
    """Rows of `table` for categories counted from 1. One that is unknown, or past the table, is zeros."""
    return rows_of(pad(table, (0, 0, 1, 0)), category * (category <= len(table)))


def xavier_weights(network: nn.Module, rng: torch.Generator) -> Weights:
    """Xavier-normal matrices and zero biases."""
    weights = {name: torch.zeros(value.shape) for name, value in network.named_parameters()}
    for value in weights.values():
        if value.dim() > 1 and value.numel():
            nn.init.xavier_normal_(value, generator=rng)
    return weights
