"""HGN (Ma, Kang and Liu, KDD 2019): the user gates first the features of recent places, then the places."""

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.functional import pad

from chaml_core.models.base import Weights
from chaml_core.models.baseline import BaselineConfig, BaselineInputs, BaselineRecommender
from chaml_core.models.layers import Categories, Head, User, dots, weighted_mean


class HgnConfig(BaselineConfig):
    """The hierarchical gating network (Ma, Kang and Liu, KDD 2019)."""

    history: int = Field(default=5, ge=1, description="Latest visits that are read.")
    category_width: int = Field(default=50, ge=1, description="Width of the category vectors.")


class HgnNetwork(nn.Module):
    def __init__(self, config: HgnConfig, categories: int) -> None:
        super().__init__()
        width = config.vector_width
        self.scale = width**-0.5  # to unit length: as they come, the item-item term starts at logits in the hundreds
        self.categories = Categories(categories, config.category_width)
        self.user = User(width + self.categories.width, width)
        self.feature_of_place = nn.Linear(width, width)  # W_1 and b
        self.feature_of_user = nn.Linear(width, width, bias=False)  # W_2
        self.instance_of_place = nn.Linear(width, 1, bias=False)  # w_3
        self.instance_of_user = nn.Linear(width, config.history, bias=False)  # W_4, a row for each position
        self.head = Head(output=nn.Linear(width, width, bias=False))  # the transpose of W_q

    def forward(self, inputs: BaselineInputs, rng: torch.Generator | None) -> Tensor:
        """[R, C] logits (u + z + Σ e)ᵀ(p + W_q p) + b, with W_q applied to the request's side."""
        is_real = inputs.is_real
        places = self.scale * inputs.history.vectors * is_real[..., None]
        user = self.user(places, self.categories(inputs.history), is_real)
        gated = places * (self.feature_of_place(places) + self.feature_of_user(user)[:, None]).sigmoid()
        of_position = pad(self.instance_of_user(user), (0, is_real.shape[1] - self.instance_of_user.out_features))
        instance = (self.instance_of_place(gated)[..., 0] + of_position).sigmoid()
        query = user + weighted_mean(gated, instance * is_real) + places.sum(1)
        return dots(inputs.candidates.vectors, self.scale * (query + self.head("output", query))) + self.head.bias


class Hgn(BaselineRecommender):
    config_class = HgnConfig
    network_class = HgnNetwork
    embedding_tables = ()  # it scales the place vectors down

    def initial_weights(self, rng: torch.Generator) -> Weights:
        """The item-item term starts as a plain similarity."""
        weights = super().initial_weights(rng)
        weights["head.maps.output.weight"].zero_()
        return weights
