"""ATST-LSTM (Huang et al., 2019): an LSTM over places, distances and intervals, under the user's attention."""

import torch
from pydantic import Field
from torch import Tensor, nn

from chaml_core.models.baseline import BaselineConfig, BaselineInputs, BaselineRecommender
from chaml_core.models.layers import Categories, Head, Lstm, User, attend, dots
from chaml_core.runtime.kernels import dropout


class AtstLstmConfig(BaselineConfig):
    """The attention-based spatiotemporal LSTM (Huang et al., 2019)."""

    category_width: int = Field(default=50, ge=1, description="Width of the category vectors.")
    width: int = Field(default=100, ge=1, description="Width of the LSTM and of the user vector.")
    dropout: float = Field(default=0.2, ge=0, lt=1, description="Dropout on the LSTM's input and output.")


class AtstLstmNetwork(nn.Module):
    def __init__(self, config: AtstLstmConfig, categories: int) -> None:
        super().__init__()
        self.config, width = config, config.width
        self.categories = Categories(categories, config.category_width)
        self.user = User(config.vector_width + self.categories.width, width)
        self.place = nn.Linear(config.vector_width, width, bias=False)  # W_v
        self.move = nn.Linear(2, width, bias=False)  # W_l and W_t
        self.lstm = Lstm(width, width)
        self.attention = nn.Linear(width, width, bias=False)  # W_z
        self.head = Head(query=nn.Linear(2 * width, width, bias=False))  # W_N and W_p

    def forward(self, inputs: BaselineInputs, rng: torch.Generator | None) -> Tensor:
        """[R, C] logits (W_N r + W_p u)ᵀ(W_v v + W_l l + W_t δ) + b, with all maps applied to the request's side."""
        history, candidates = inputs.history, inputs.candidates
        user = self.user(history.vectors, self.categories(history), inputs.is_real)
        steps = dropout(self.place(history.vectors) + self.move(history.move), self.config.dropout, rng)
        states = dropout(self.lstm(steps, inputs.is_real), self.config.dropout, rng)
        recent = attend(dots(states, self.attention(user)) / self.config.width**0.5, states, inputs.is_real)
        query = self.head("query", torch.cat([recent, user], -1))
        of_place = dots(candidates.vectors, query @ self.place.weight)
        return of_place + dots(candidates.move, query @ self.move.weight) + self.head.bias


class AtstLstm(BaselineRecommender):
    config_class = AtstLstmConfig
    network_class = AtstLstmNetwork
