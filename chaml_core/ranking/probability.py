"""Turns scores into the chance that a place is the next visit."""

from typing import NamedTuple

import numpy as np
import torch
from pydantic import BaseModel
from torch import Tensor

from chaml_core.data.city import Requests, Visits
from chaml_core.data.history import own_places
from chaml_core.ranking.ranker import Ranker


class Options(NamedTuple):
    """What R requests choose among when no control narrows them."""

    places: Tensor  # [R, C]
    scores: Tensor  # [R, C]; -inf is padding
    is_own: Tensor  # [R, C] whether the place is in the request's history
    unoffered: Tensor  # [R] see `Catalogue.unoffered_log_odds`

    @classmethod
    def of(cls, ranker: Ranker, visits: Visits, requests: Requests) -> "Options":
        ranked = list(ranker.rank(visits, requests))
        places = side_by_side([part.places for part in ranked], -1)
        is_own = [np.isin(row, own) for row, own in zip(places.numpy(), own_places(visits, requests), strict=True)]
        scores = side_by_side([part.scores for part in ranked], -torch.inf)
        unoffered = torch.full([len(requests)], ranker.catalogue.unoffered_log_odds)
        return cls(places, scores, torch.from_numpy(np.array(is_own)), unoffered)


def side_by_side(parts: list[Tensor], padding: float) -> Tensor:
    """Join tables [R, C] of different widths."""
    width = max(part.shape[1] for part in parts)
    return torch.cat([torch.nn.functional.pad(part, (0, width - part.shape[1]), value=padding) for part in parts])


class Calibration(BaseModel, frozen=True):
    """A softmax of the scores, with one more option: a place that no list can hold, as it is unknown or private."""

    sharpness: float = 1  # multiplies the scores
    own_bonus: float = 0  # is added to the scores of the user's own places
    unoffered_shift: float = 0  # is added to the city's own log-odds of that option
    requests: int = 0  # the held-out requests that these were fitted on

    @property
    def values(self) -> Tensor:
        return torch.tensor([self.sharpness, self.own_bonus, self.unoffered_shift], dtype=torch.float32)

    def probabilities(self, options: Options, scores: Tensor, is_own: Tensor) -> Tensor:
        """Return the chances [R, K] of places with these `scores` [R, K], which need not be among the `options`."""
        total = log_odds(self.values, options.scores, options.is_own, options.unoffered).logsumexp(1, keepdim=True)
        return (self.sharpness * scores + self.own_bonus * is_own - total).exp().clamp(max=1)


def log_odds(values: Tensor, scores: Tensor, is_own: Tensor, unoffered: Tensor) -> Tensor:
    """Return [R, C + 1] for the `values` of a calibration. The last column is for all places that no list can hold."""
    sharpness, own_bonus, shift = values
    least = torch.finfo(scores.dtype).min / 4  # with -inf the gradient would be NaN
    logits = (sharpness * scores.nan_to_num(neginf=0) + own_bonus * is_own).masked_fill(scores.isneginf(), least)
    of_new_places = logits.masked_fill(is_own, least).logsumexp(1, keepdim=True)
    return torch.cat([logits, of_new_places + unoffered[:, None] + shift], 1)
