"""A city as tensors: what every recommender reads, in training, evaluation and serving alike."""

from dataclasses import fields
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor

from chaml_core.data.clock import DAY_US, HOUR_US
from chaml_core.runtime.tensor_trees import map_tensors, tensor_dataclass


@tensor_dataclass
class Places:
    xy: Tensor  # [P, 2] km
    category: Tensor  # [P] from 1; 0 is unknown
    vectors: Tensor  # [P, d] frozen; d is 0 for a recommender that reads none
    signals: Tensor  # [P, features, 2] see `signals.encode_signals`
    category_label: Tensor  # [P] the code of the category's name as a label, or NaN
    kind: Tensor  # [P] see `place_kinds.kind_of`

    def __len__(self) -> int:
        return self.xy.shape[0]

    def extended_by(self, more: "Places") -> "Places":
        return map_tensors(lambda first, second: torch.cat([first, second]), self, more)


@tensor_dataclass
class Requests:
    """R moments at which to recommend. They hold no answer. Rows `start` to `end` of `Visits` are the history."""

    start: Tensor
    end: Tensor
    time: Tensor  # microseconds, UTC
    local_time: Tensor  # microseconds on the local clock
    position: Tensor  # [R, 2] km where the log or the caller gives it, else NaN
    signals: Tensor  # [R, signals, 2] the context features and, of an event, then its weight
    elsewhere: Tensor  # [R, 3] see `Elsewhere.amounts`
    elsewhere_category: Tensor  # [R, n] of the latest visits in other cities; 0 is none, and n may be 0

    def __len__(self) -> int:
        return self.start.shape[0]

    def __getitem__(self, rows: Tensor | slice) -> Self:
        return type(self)(*(getattr(self, field.name)[rows] for field in fields(self)))

    @cached_property
    def length(self) -> Tensor:
        return self.end - self.start

    def window(self, size: int) -> tuple[Tensor, Tensor]:
        """Return the rows [R, size] of the latest visits, latest first, and which of them are real."""
        rows = self.end[:, None] - 1 - torch.arange(size)
        return rows.clamp(min=0), rows >= self.start[:, None]


@tensor_dataclass
class Visits:
    """N events, ordered by user and time. Each is also a request, with its place as the answer (Eq. 1).

    What serving derives from them is computed in NumPy, whose calls on a single history cost far less than PyTorch's.
    """

    places: Places
    user: Tensor
    place: Tensor
    requests: Requests

    def __len__(self) -> int:
        return self.user.shape[0]

    @property
    def time(self) -> Tensor:
        return self.requests.time

    def origin(self, requests: Requests) -> Tensor:
        """Where the user is, [R, 2] km: the given position, else the previous place, else NaN. Never the answer."""
        if not len(self):
            return requests.position
        end, position = requests.end.numpy(), requests.position.numpy()
        previous = self.places.xy.numpy()[self.place.numpy()[end - 1]]
        previous[end == requests.start.numpy()] = np.nan
        return torch.from_numpy(np.where(np.isnan(position), previous, position))

    @cached_property
    def origins(self) -> Tensor:
        return self.origin(self.requests)

    @cached_property
    def travelled(self) -> Tensor:
        """[N] km from the user's position to the place (d_i, Eq. 7); NaN with neither position nor history."""
        return torch.from_numpy(np.hypot(*(self.origins.numpy() - self.places.xy.numpy()[self.place.numpy()]).T))

    @cached_property
    def previous(self) -> Tensor:
        """[N] the row of the user's last strictly earlier visit, or -1."""
        end = self.requests.end.numpy()
        return torch.from_numpy(np.where(end > self.requests.start.numpy(), end - 1, -1))

    @cached_property
    def is_arrival(self) -> Tensor:
        """[N] whether the user had never been in the city: a newcomer's request."""
        return self.requests.end == torch.searchsorted(self.user, self.user)

    @cached_property
    def previous_place(self) -> Tensor:
        previous = self.previous.numpy()
        return torch.from_numpy(np.where(previous >= 0, self.place.numpy()[previous], -1))

    @cached_property
    def gap(self) -> Tensor:
        """[N] hours since the user's previous visit; NaN for the first."""
        previous, time = self.previous.numpy(), self.time.numpy()
        return torch.from_numpy(np.where(previous >= 0, (time - time[previous]) / HOUR_US, np.nan).astype(np.float32))

    @cached_property
    def rows_by_time(self) -> Tensor:
        return torch.from_numpy(self.time.numpy().argsort(kind="stable"))

    @cached_property
    def _by_pair(self) -> tuple[Tensor, Tensor]:
        """The keys of (user, place) in order, and the rows that they came from."""
        keys = self.user.numpy() * len(self.places) + self.place.numpy()
        rows = keys.argsort(kind="stable")
        return torch.from_numpy(keys[rows]), torch.from_numpy(rows)

    @cached_property
    def visit_number(self) -> Tensor:
        """[N] how many times the user had been to the place before."""
        keys, rows = (values.numpy() for values in self._by_pair)
        number = np.empty_like(rows)
        number[rows] = np.arange(len(rows)) - keys.searchsorted(keys)
        return torch.from_numpy(number)

    @cached_property
    def next_visit(self) -> Tensor:
        """[N] the row of the user's next visit to the same place, or N. Compare it only with a request's `end`."""
        keys, rows = self._by_pair
        following = torch.full_like(rows, len(rows))
        following[rows[:-1]] = torch.where(keys[1:] == keys[:-1], rows[1:], len(rows))
        return following

    def visited_before(self, rows: Tensor, places: Tensor) -> Tensor:
        """Whether the user of each of `rows` [R] had been to each of `places` [R, C] before that event."""
        keys, order = self._by_pair
        wanted = self.user[rows, None] * len(self.places) + places
        first = torch.searchsorted(keys, wanted).clamp(max=len(keys) - 1)
        return (keys[first] == wanted) & (order[first] < self.requests.end[rows, None])


@tensor_dataclass
class City:
    """What a model may be fitted on. Its catalogue is `visits.places`."""

    name: str
    visits: Visits
    listed: Tensor  # [P] in the place table, so known before anybody visits
    seen: Tensor  # [N] may enter statistics and place vectors: all but the query records of the paper's split
    is_support: Tensor  # [N]
    is_query: Tensor  # [N]
    slice_end: int  # the place vectors saw no sample from this time on, and no earlier event is a sample


def hours(span_us: Tensor) -> Tensor:
    return (span_us.double() / HOUR_US).float()


def hour_of_day(local_time: Tensor) -> Tensor:
    return hours(local_time % DAY_US)


def weekday(local_time: Tensor) -> Tensor:
    """Monday is 0."""
    return (local_time // DAY_US + 3) % 7
