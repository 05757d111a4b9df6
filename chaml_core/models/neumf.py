"""NeuMF (He et al., WWW 2017) as a recommender: a product branch and an MLP branch over a user and a place."""

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.functional import linear, relu

from chaml_core.models.baseline import BaselineConfig, BaselineInputs, BaselineRecommender
from chaml_core.models.layers import Categories, User, dots, weighted_mean


class NeumfConfig(BaselineConfig):
    """Neural matrix factorisation (He et al., WWW 2017)."""

    category_width: int = Field(default=50, ge=1, description="Width of the category vectors.")
    width: int = Field(default=32, ge=4, description="Width of the MLP's user, place and first layer; it halves twice.")


class NeumfNetwork(nn.Module):
    def __init__(self, config: NeumfConfig, categories: int) -> None:
        super().__init__()
        place, width = config.vector_width, config.width
        self.categories = Categories(categories, config.category_width)
        self.user = User(place + self.categories.width, width)
        self.place = nn.Linear(place, width, bias=False)
        self.first = nn.Linear(2 * width, width)
        self.second = nn.Linear(width, width // 2)
        self.third = nn.Linear(width // 2, width // 4)
        self.head = nn.Linear(place + width // 4, 1)

    def forward(self, inputs: BaselineInputs, rng: torch.Generator | None) -> Tensor:
        """[R, C] logits wᵀ[mean p ⊙ p; MLP([u; W p])] + b. The user's half of each layer is computed once."""
        history, candidates = inputs.history, inputs.candidates.vectors
        user = self.user(history.vectors, self.categories(history), inputs.is_real)
        of_user, of_place = self.first.weight.chunk(2, dim=1)
        hidden = linear(user, of_user, self.first.bias)[:, None] + linear(candidates, of_place @ self.place.weight)
        deep = relu(self.third(relu(self.second(relu(hidden)))))
        of_product, of_deep = self.head.weight[0].split([candidates.shape[-1], deep.shape[-1]])
        taste = weighted_mean(history.vectors, inputs.is_real)
        return dots(candidates, of_product * taste) + deep @ of_deep + self.head.bias


class Neumf(BaselineRecommender):
    config_class = NeumfConfig
    network_class = NeumfNetwork
