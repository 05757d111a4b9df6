"""The inputs that the baselines of Table 2 share: a short history, and candidates measured from its last visit."""

from typing import ClassVar

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.functional import pad

from chaml_core.data.city import City, Requests, Visits, hour_of_day, hours, weekday
from chaml_core.models.base import Statistics
from chaml_core.models.pairwise import PairwiseRecommender
from chaml_core.runtime.settings import Settings
from chaml_core.runtime.tensor_trees import tensor_dataclass

HOURS, WEEKDAYS = 24, 7
USUAL_MOVE = ((1.0, 3.0), (0.8, 2.0))  # `statistics` for a city that has seen no move


class BaselineConfig(Settings):
    """What the baselines of Table 2 have in common."""

    vector_width: int = Field(default=50, ge=2, description="Width of the frozen place vectors.")
    history: int = Field(default=10, ge=1, description="Latest visits that are read.")
    support_samples: int = Field(default=2, ge=1, description="Support samples drawn for each user of a task.")
    query_samples: int = Field(default=3, ge=1, description="Query samples drawn for each user of a task.")


@tensor_dataclass
class PlaceFeatures:
    """Visits or candidates, [R, n] of them. A candidate has the request's time."""

    vectors: Tensor  # [R, n, d]
    category: Tensor  # from 1; 0 is unknown
    hour: Tensor  # 0 to 23, local
    weekday: Tensor
    km: Tensor  # from the visit before; 0 for the earliest one that is read
    move: Tensor  # [R, n, 2] log(1 + km) and log(1 + hours) since the visit before, standardised


@tensor_dataclass
class BaselineInputs:
    history: PlaceFeatures  # latest first, so padding is at the end
    is_real: Tensor  # [R, H]
    candidates: PlaceFeatures


class BaselineRecommender(PairwiseRecommender):
    """A baseline subclasses this, and names its config and its network."""

    network_class: ClassVar[type[nn.Module]]  # built as `Network(config, number of categories)`
    city_bias = "user.project.bias"
    embedding_tables: tuple[str, ...] = "categories", "categories.table", "hours", "weekdays", "distances"

    def __init__(self, config: BaselineConfig, categories: int) -> None:
        super().__init__(self.network_class(config, categories), config.vector_width)
        self.config = config
        self.support_samples, self.query_samples = config.support_samples, config.query_samples

    def statistics(self, city: City) -> Statistics:
        """Return the mean and the deviation, [2, 2], with which `PlaceFeatures.move` is standardised."""
        visits = city.visits
        rows = (city.seen & (visits.previous >= 0)).nonzero()[:, 0]
        xy = visits.places.xy
        km = (xy[visits.place[rows]] - xy[visits.previous_place[rows]]).norm(dim=1)
        if not len(rows):
            return {"move": torch.tensor(USUAL_MOVE)}
        moves = torch.stack([km, visits.gap[rows]], 1).log1p()
        return {"move": torch.stack([moves.mean(0), moves.std(0, correction=0).clamp(min=0.01)])}

    def inputs(self, statistics: Statistics, visits: Visits, requests: Requests, candidates: Tensor) -> BaselineInputs:
        mean, deviation = statistics["move"]
        places = visits.places

        def features(place: Tensor, local_time: Tensor, km: Tensor, gap: Tensor) -> PlaceFeatures:
            hour, day = hour_of_day(local_time).long().clamp(max=HOURS - 1), weekday(local_time)
            move = (torch.stack([km, gap.expand_as(km)], -1).log1p() - mean) / deviation
            return PlaceFeatures(
                places.vectors[place], places.category[place], hour.expand_as(place), day.expand_as(place), km, move
            )

        rows, is_real = requests.window(min(self.config.history, int(requests.length.max())))
        place, time = visits.place[rows], visits.time[rows]
        xy = places.xy[place]
        km, gap = (
            pad(torch.where(is_real[:, 1:], step, 0), (0, 1))
            for step in (xy.diff(dim=1).norm(dim=-1), hours(-time.diff(dim=1)))
        )
        away, wait = (places.xy[candidates] - xy[:, :1]).norm(dim=-1), hours(requests.time[:, None] - time[:, :1])
        return BaselineInputs(
            history=features(place, visits.requests.local_time[rows], km, gap),
            is_real=is_real,
            candidates=features(candidates, requests.local_time[:, None], away, wait),
        )
