"""What a city's events before a cut say about its places. No table grows with the places squared."""

import numpy as np
import torch
from torch import Tensor

from chaml_core.data.city import City, Visits, hour_of_day, weekday
from chaml_core.models.base import Statistics
from chaml_core.models.relational.place_traits import place_traits
from chaml_core.models.relational.related_places import related_places

SAME_OUTING_HOURS = 6


def _total(index: Tensor, size: int, values: Tensor | None = None) -> Tensor:
    return torch.bincount(index, None if values is None else values.double(), minlength=size).float()


def _distinct(keys: Tensor) -> tuple[Tensor, Tensor]:
    """The sorted distinct `keys`, and where each key is among them. NumPy sorts several times faster than PyTorch."""
    distinct, inverse = np.unique(keys.numpy(), return_inverse=True)
    return torch.from_numpy(distinct), torch.from_numpy(inverse)


def city_statistics(city: City, included: Tensor) -> Statistics:
    """Summarise the events `included` [N]. Per-place tables have one more row, for a place that nobody visited."""
    visits, rows = city.visits, included.nonzero()[:, 0]
    size = len(visits.places) + 1
    place, local_time = visits.place[rows], visits.requests.local_time[rows]
    count = _total(place, size)
    hour, day = hour_of_day(local_time).long().clamp(max=23), weekday(local_time)
    # Categories are numbered afresh, so that their tables are as small as the city.
    categories, category = _distinct(visits.places.category[place])
    moved = rows[visits.previous[rows] >= 0]
    first_visit = (visits.visit_number[rows] == 0).float()
    known = (count[:-1] > 0) | city.listed
    return {
        "visits": count,
        "known": known,
        "last_time": visits.time[rows].max(),
        "city": torch.tensor(
            [np.log(int(known.sum())) / 3 - 1.7, np.log(len(rows)) / 3 - 2.4, float(first_visit.mean()) * 2 - 1]
        ).float(),
        "traits": place_traits(visits, included, size),
        "hours": _around_the_clock(_total(place * 24 + hour, size * 24).view(size, 24)),
        "weekdays": _total(place * 7 + day, size * 7).view(size, 7),
        "city_hours": _around_the_clock(_total(hour, 24)[None] + 1)[0] / (len(rows) + 24),
        "city_weekdays": (_total(day, 7) + 1) / (len(rows) + 7),
        "category_keys": categories,
        "category_hours": _around_the_clock(_total(category * 24 + hour, len(categories) * 24).view(-1, 24)),
        **_moves(visits, moved, size),
        **_category_moves(visits, moved),
        **related_places(visits, rows, size),
    }


def _around_the_clock(counts: Tensor) -> Tensor:
    """Spreads counts [n, 24] over the neighbouring hours."""
    spread = [(0, 0.4), (1, 0.22), (-1, 0.22), (2, 0.08), (-2, 0.08)]
    return counts @ torch.stack([share * torch.eye(24).roll(by, 1) for by, share in spread]).sum(0)


def _moves(visits: Visits, moved: Tensor, size: int) -> Statistics:
    """For each pair of places: moves from one to the other, the users who made them, and those within one outing."""
    keys, pair = _distinct(visits.previous_place[moved] * size + visits.place[moved])
    movers = pair << 32 | visits.user[moved]
    movers = torch.from_numpy(np.sort(movers.numpy())).unique_consecutive() >> 32
    quick = visits.gap[moved] < SAME_OUTING_HOURS
    counts = torch.stack([_total(pair, len(keys)), _total(movers, len(keys)), _total(pair, len(keys), quick)], 1)
    return {"move_keys": keys, "moves": counts, "moves_out": torch.zeros(size, 3).index_add(0, keys // size, counts)}


def _category_moves(visits: Visits, moved: Tensor) -> Statistics:
    source, target = (visits.places.category[place[moved]] for place in (visits.previous_place, visits.place))
    keys, counts = map(torch.from_numpy, np.unique((source << 32 | target).numpy(), return_counts=True))
    expected = torch.bincount(source)[keys >> 32] * torch.bincount(target)[keys & 0xFFFFFFFF] / max(len(moved), 1)
    return {"category_move_keys": keys, "category_move_lift": ((counts + 1) / (expected + 1)).log()[:, None]}
