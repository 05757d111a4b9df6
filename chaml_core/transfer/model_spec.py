"""Starting weights and one city's events become that city's model."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from chaml_core.data.catalogue import Catalogue
from chaml_core.data.city import City
from chaml_core.data.privacy import PrivacyConfig
from chaml_core.models.base import Weights, network_weights
from chaml_core.models.registry import RecommenderSpec
from chaml_core.models.rules import count_visits
from chaml_core.ranking.city_model import CityModel
from chaml_core.ranking.ranker import RankingConfig
from chaml_core.runtime.cores import one_thread
from chaml_core.transfer.base import Adaptation
from chaml_core.transfer.registry import ADAPTATIONS, transfer_method
from chaml_core.transfer.weights import frozen


@dataclass(frozen=True)
class ModelSpec:
    """All that fitting a city reads, besides the city and the starting weights."""

    recommender: RecommenderSpec
    adaptation: Adaptation
    ranking: RankingConfig
    privacy: PrivacyConfig

    @classmethod
    def of(cls, settings: Mapping[str, Any]) -> Self:
        adaptation = ADAPTATIONS[transfer_method(settings).adaptation].of(settings)
        ranking = RankingConfig.model_validate(settings["ranking"])
        privacy = PrivacyConfig.model_validate(settings["privacy"])
        return cls(RecommenderSpec.of(settings), adaptation, ranking, privacy)

    @one_thread()
    def fit(self, initial_weights: Weights, city: City, catalogue: Catalogue, *, adapt: bool = True) -> CityModel:
        """Adapt on episodes, and only then take the statistics of all events, which hold the episodes' answers."""
        recommender = self.recommender.build(len(catalogue.categories))
        weights = self.adaptation.adapt_to(city, recommender, initial_weights) if adapt else initial_weights
        return CityModel(
            catalogue=self.privacy.applied_to(city, catalogue),
            counts=count_visits(city),
            name=city.name,
            recommender=recommender,
            weights=frozen(network_weights(weights)),
            statistics=recommender.statistics(city),
            last_event_us=int(city.visits.time[city.seen].numpy().max(initial=0)),
            shortlist=self.ranking.shortlist,
        )
