"""The recommender `example`: a small network over familiarity, distance and popularity."""

import torch
from pydantic import Field
from torch import Tensor, nn

from chaml_core.plugins import City, PairwiseRecommender, Requests, Settings, Statistics, Visits


class ExampleConfig(Settings):
    """The example recommender."""

    hidden: int = Field(default=16, ge=1, description="Units in the hidden layer.")
    history: int = Field(default=50, ge=1, description="Latest visits that are read.")


class ExampleNetwork(nn.Module):
    def __init__(self, hidden: int) -> None:
        super().__init__()
        self.first = nn.Linear(3, hidden)
        self.head = nn.Linear(hidden, 1)  # by default, the layer of this name adapts to each city

    def forward(self, features: Tensor, rng: torch.Generator | None) -> Tensor:
        """[R, C] scores from `features` [R, C, 3]. `rng` is for dropout, of which there is none here."""
        return self.head(self.first(features).tanh())[..., 0]


class ExampleRecommender(PairwiseRecommender):
    config_class = ExampleConfig  # the section `example` of the settings

    def __init__(self, config: ExampleConfig, categories: int) -> None:
        super().__init__(ExampleNetwork(config.hidden), vector_width=0)
        self.history = config.history

    def statistics(self, city: City) -> Statistics:
        """Visits to each place. The last entry stands for a place that only a user's history knows."""
        visits = city.visits
        return {"visits": torch.bincount(visits.place[city.seen], minlength=len(visits.places) + 1).float()}

    def inputs(self, statistics: Statistics, visits: Visits, requests: Requests, candidates: Tensor) -> Tensor:
        """[R, C, 3] for R requests with C `candidates` each."""
        rows, is_real = requests.window(self.history)
        is_same_place = visits.place[rows][:, None, :] == candidates[:, :, None]
        own_visits = (is_same_place & is_real[:, None, :]).sum(-1)
        km = (visits.places.xy[candidates] - visits.origin(requests)[:, None]).norm(dim=-1)
        all_visits = statistics["visits"][candidates.clamp(max=len(statistics["visits"]) - 1)]
        return torch.stack([own_visits, km, all_visits], -1).log1p()
