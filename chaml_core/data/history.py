"""Requests' histories without padding, and the look-ups that join them to candidates."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from chaml_core.data.city import Requests, Visits


def ragged(counts: Tensor) -> tuple[Tensor, Tensor]:
    """For groups of the given sizes laid end to end, return each element's group and its place within it."""
    group = torch.repeat_interleave(counts)
    return group, torch.arange(len(group)) - (counts.cumsum(0) - counts)[group]


def own_places(visits: Visits, requests: Requests) -> Iterator[np.ndarray]:
    """The place of every visit in each request's history, earliest first."""
    place = visits.place.numpy()
    return (place[start:end] for start, end in zip(requests.start.tolist(), requests.end.tolist(), strict=True))


class RowsByUser:
    """The events `included` [N], indexed so that reading a few users' costs the same in a city of any size."""

    def __init__(self, visits: Visits, included: Tensor) -> None:
        self.rows = included.nonzero()[:, 0]
        self.counts = torch.bincount(visits.user[self.rows], minlength=int(visits.user[-1]) + 1)
        self._first = self.counts.cumsum(0) - self.counts

    def at(self, user: Tensor, within: Tensor) -> Tensor:
        return self.rows[self._first[user] + within]


@dataclass(frozen=True)
class History:
    """The E visits in R requests' histories, and each request's U distinct places, both latest first."""

    request: Tensor  # [E]
    age: Tensor  # [E] 0 for the latest
    row: Tensor  # [E] in `Visits`
    own_rows: Tensor  # [R, U] the latest visit to each distinct place
    own: Tensor  # [R, U] those places; -1 is padding

    @classmethod
    def of(cls, visits: Visits, requests: Requests, limit: int) -> "History":
        request, age = ragged(requests.length.clamp(max=limit))
        end = requests.end[request]
        row = end - 1 - age
        latest = visits.next_visit[row] >= end
        counts = torch.bincount(request[latest], minlength=len(requests))
        cell = ragged(counts)
        own_rows = torch.zeros(len(requests), max(int(counts.max()), 1), dtype=torch.long)
        own = torch.full_like(own_rows, -1)
        own_rows[cell], own[cell] = row[latest], visits.place[row[latest]]
        return cls(request, age, row, own_rows, own)


class Columns:
    """Finds places among each request's columns [R, C]. A place that is absent gets the spare column C."""

    def __init__(self, places: Tensor) -> None:
        self.count = places.shape[1]
        self._sorted, self._order = places.sort(dim=1, stable=True)

    def find_cells(self, request: Tensor, place: Tensor) -> Tensor:
        """Cells, in a flattened [R, C + 1], of `place` [E] in the rows `request` [E]."""
        keys = (self._sorted + (torch.arange(len(self._sorted))[:, None] << 32)).flatten()
        wanted = place + (request << 32)
        at = torch.searchsorted(keys, wanted).clamp(max=len(keys) - 1)
        return request * (self.count + 1) + torch.where(keys[at] == wanted, self._order.flatten()[at], self.count)


def sum_cells(values: Tensor, cells: Tensor, requests: int, columns: int) -> Tensor:
    """Add `values` [E, K] into their `cells` of `Columns.find_cells`, giving [R, C, K]."""
    total = values.new_zeros(requests * (columns + 1), values.shape[1]).index_add(0, cells, values)
    return total.view(requests, columns + 1, -1)[:, :columns]


def look_up(keys: Tensor, values: Tensor, wanted: Tensor) -> Tensor:
    """Read a sparse table with sorted `keys` [M] and `values` [M, K]; a missing key gives zeros."""
    if not len(keys):
        return values.new_zeros(*wanted.shape, values.shape[1])
    at = torch.searchsorted(keys, wanted).clamp(max=len(keys) - 1)
    return values[at] * (keys[at] == wanted)[..., None]
