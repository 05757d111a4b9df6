"""The relational recommender as the training loops see it: listwise loss, and hardness from rank."""

from collections.abc import Sequence

import torch
from torch import Tensor

from chaml_core.data.city import City, Requests, Visits
from chaml_core.data.signal_config import NO_SIGNALS, SignalConfig
from chaml_core.models.base import Batch, Episode, Recommender, Statistics, Weights, xavier_weights
from chaml_core.models.relational.config import RelationalConfig
from chaml_core.models.relational.episodes import SUPPORT_CUT, CutEpisode, CutEpisodes, StatisticsCache
from chaml_core.models.relational.features import (
    CONTEXT_FEATURES,
    FIRST_OPTIONAL_CONTEXT,
    RelationalInputs,
    relational_inputs,
)
from chaml_core.models.relational.history_features import VISIT_FEATURES
from chaml_core.models.relational.network import RELATION_HEADS, RelationalNetwork
from chaml_core.models.relational.pair_features import FIRST_OPTIONAL, MOVE_COUNTS, PAIR_FEATURES
from chaml_core.models.relational.place_traits import PLACE_TRAITS
from chaml_core.models.relational.relations import RELATIONS
from chaml_core.models.relational.statistics import CITY_FEATURES, city_statistics
from chaml_core.models.relational.surroundings import SURROUNDINGS

MAX_ADAPTATION_REQUESTS = 2048
_START_AT_ZERO = {"optional.weight", "categories", "modulation.weight", "signal_pair.weight", "signal_context.weight"}


class Relational(Recommender):
    config_class = RelationalConfig
    city_bias = "context.bias"
    reads_signals = True
    takes_pretrained = True

    def __init__(self, config: RelationalConfig, categories: int) -> None:
        super().__init__(RelationalNetwork(config, categories), config.vector_width)
        self.config, self._categories, self._signals = config, categories, NO_SIGNALS
        self.ranks_newcomers = config.newcomer_weight > 0
        self._episode_statistics = StatisticsCache()

    def use_signals(self, signals: SignalConfig) -> None:
        self.network, self._signals = RelationalNetwork(self.config, self._categories, signals), signals

    def initial_weights(self, rng: torch.Generator) -> Weights:
        weights = xavier_weights(self.network, rng)
        # What training never sees keeps a weight of zero, so it does no harm when a request brings it.
        for name in _START_AT_ZERO & weights.keys():
            weights[name].zero_()
        weights["context.weight"][:, FIRST_OPTIONAL_CONTEXT:] = 0
        return weights | {name: value.clone() for name, value in self.pretrained.items() if name in weights}

    def statistics(self, city: City) -> Statistics:
        return city_statistics(city, city.seen, signals=self._signals)

    def feature_names(self) -> dict[str, Sequence[str]]:
        same_place = [f"same_place_{kind}_{head}" for kind in ("sum", "share") for head in range(self.config.heads)]
        related = [f"{relation}_{head}" for relation in RELATIONS for head in range(RELATION_HEADS)]
        return {
            "pair.weight": PAIR_FEATURES[:FIRST_OPTIONAL],
            "optional.weight": PAIR_FEATURES[FIRST_OPTIONAL:],
            "context.weight": CONTEXT_FEATURES,
            "attention.weight": VISIT_FEATURES,
            "attended.weight": same_place + related,
            "city": CITY_FEATURES,
            "traits": PLACE_TRAITS,
            "surroundings": SURROUNDINGS,
            "moves": MOVE_COUNTS,
            "moves_out": MOVE_COUNTS,
        }

    def inputs(
        self, statistics: Statistics, visits: Visits, requests: Requests, candidates: Tensor
    ) -> RelationalInputs:
        return relational_inputs(statistics, visits, requests, candidates, self.config.history, self._signals)

    def episodes(self, city: City, seed: int) -> Sequence[Episode]:
        return CutEpisodes(city, self.config, seed, self._episode_statistics, self._signals)

    def adaptation_batch(self, city: City, rng: torch.Generator) -> Batch | None:
        episode = CutEpisode.at_share(city, city.seen, SUPPORT_CUT, self.config, signals=self._signals)
        return episode.sample(MAX_ADAPTATION_REQUESTS, rng) if episode else None

    def loss(self, scores: Tensor, batch: Batch) -> Tensor:
        """Softmax cross-entropy over the catalogue, its denominator estimated from the sampled candidates.

        A first visit also has one over the places that are new to the user, which is what `new_only` ranks.
        """
        logits, is_own = scores + batch.importance_weight.log(), batch.inputs.is_own
        surprise = logits.logsumexp(1) - scores[:, 0]
        if self.config.discovery_weight:
            among_new = logits.masked_fill(is_own & ~is_own[:, :1], -torch.inf).logsumexp(1) - scores[:, 0]
            surprise = surprise + self.config.discovery_weight * among_new * ~is_own[:, 0]
        return (surprise * batch.weight).sum() / batch.weight.sum()

    def hardness(self, scores: Tensor, batch: Batch) -> Tensor:
        """One minus the answer's discounted gain. Accuracy against one negative would be near 1 for everybody."""
        # The answer's rank among all the places that the candidates stand for. Ties count against it.
        rank = 1 + ((scores[:, 1:] >= scores[:, :1]) * batch.importance_weight[:, 1:]).sum(1)
        return 1 - 1 / (1 + rank).log2()

    def task_weight(self, query: Batch) -> float:
        """Weigh a task by its requests. A tiny city that counted as much as a large one would be memorised."""
        return len(query) / self.config.query_requests
