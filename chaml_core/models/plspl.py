"""PLSPL (Wu et al., 2020): each user's own mixture of a long-term attention and two short-term LSTMs."""

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.functional import embedding, relu

from chaml_core.models.base import Weights
from chaml_core.models.baseline import HOURS, WEEKDAYS, BaselineConfig, BaselineInputs, BaselineRecommender
from chaml_core.models.layers import Categories, Head, Lstm, User, attend, dots

STARTING_SHARE = 0.25  # of each LSTM in the mixture


class PlsplConfig(BaselineConfig):
    """Personalised long- and short-term preference learning (Wu et al., 2020)."""

    category_width: int = Field(default=100, ge=1, description="Width of the category vectors.")
    hour_width: int = Field(default=20, ge=1, description="Width of the hour vectors.")
    user_width: int = Field(default=50, ge=1, description="Width of the user vector.")
    width: int = Field(default=128, ge=1, description="Width of the two LSTMs.")


class PlsplNetwork(nn.Module):
    def __init__(self, config: PlsplConfig, categories: int) -> None:
        super().__init__()
        self.categories = Categories(categories, config.category_width)
        described, context = config.vector_width + self.categories.width, config.user_width + config.hour_width
        record = described + config.hour_width + WEEKDAYS
        self.hours = nn.Parameter(torch.empty(HOURS, config.hour_width))
        self.weekdays = nn.Parameter(torch.empty(WEEKDAYS, WEEKDAYS))
        self.user = User(described, config.user_width)
        self.attention = nn.Linear(record, config.user_width)
        self.place_lstm = Lstm(config.vector_width + context, config.width)
        self.category_lstm = Lstm(self.categories.width + context, config.width)
        self.head = Head(
            place=nn.Linear(config.width, described),
            category=nn.Linear(config.width, described),
            long_term=nn.Linear(record, described),
            shares=nn.Linear(config.user_width, 2),
        )

    def forward(self, inputs: BaselineInputs, rng: torch.Generator | None) -> Tensor:
        """[R, C] logits α o_P + β o_C + (1 − α − β) o_L + b. All three are linear in [p; c], so they mix first."""
        history, is_real = inputs.history, inputs.is_real
        places, categories, hours = history.vectors, self.categories(history), embedding(history.hour, self.hours)
        user = self.user(places, categories, is_real)
        records = torch.cat([places, categories, hours, embedding(history.weekday, self.weekdays)], -1)
        long_term = attend(dots(relu(self.attention(records)), user), records, is_real)

        context = [user[:, None].expand(-1, is_real.shape[1], -1), hours]
        by_place = self.place_lstm(torch.cat([places, *context], -1), is_real)[:, 0]
        by_category = self.category_lstm(torch.cat([categories, *context], -1), is_real)[:, 0]

        alpha, beta = self.head("shares", user).chunk(2, -1)
        query = (
            alpha * self.head("place", by_place)
            + beta * self.head("category", by_category)
            + (1 - alpha - beta) * self.head("long_term", long_term)
        )
        of_place, of_category = query.split([places.shape[-1], categories.shape[-1]], -1)
        candidates = inputs.candidates
        return dots(candidates.vectors, of_place) + dots(self.categories(candidates), of_category) + self.head.bias


class Plspl(BaselineRecommender):
    config_class = PlsplConfig
    network_class = PlsplNetwork

    def initial_weights(self, rng: torch.Generator) -> Weights:
        """Every user starts with the same mixture."""
        weights = super().initial_weights(rng)
        weights["head.maps.shares.weight"].zero_()
        weights["head.maps.shares.bias"].fill_(STARTING_SHARE)
        return weights
