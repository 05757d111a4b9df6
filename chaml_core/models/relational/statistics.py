"""What a city's events before a cut say about its places. No table grows with the places squared."""

import numpy as np
import torch
from torch import Tensor

from chaml_core.data.city import City, Visits, hour_of_day, weekday
from chaml_core.data.signal_config import NO_SIGNALS, SignalConfig
from chaml_core.models.base import Statistics
from chaml_core.models.relational.occasions import occasion_statistics
from chaml_core.models.relational.outings import outing_graph
from chaml_core.models.relational.pair_features import MOVE_COUNTS
from chaml_core.models.relational.place_traits import place_traits
from chaml_core.models.relational.positions import position_statistics
from chaml_core.models.relational.related_places import related_places
from chaml_core.models.relational.signal_features import signal_statistics
from chaml_core.models.relational.surroundings import surroundings

# The city as a whole. Formulas: `_city_features`.
CITY_FEATURES = ("log_places", "log_events", "first_visit_share")
SAME_OUTING_HOURS = 6
HOUR_KERNEL = {0: 0.4, 1: 0.22, -1: 0.22, 2: 0.08, -2: 0.08}  # the share of a visit that counts this many hours away
_HOUR_SMOOTHING = torch.stack([share * torch.eye(24).roll(by, 1) for by, share in HOUR_KERNEL.items()]).sum(0)


def _total(index: Tensor, size: int, values: Tensor | None = None) -> Tensor:
    return torch.bincount(index, None if values is None else values.double(), minlength=size).float()


def _distinct(keys: Tensor) -> tuple[Tensor, Tensor]:
    """The sorted distinct `keys`, and where each key is among them. NumPy sorts several times faster than PyTorch."""
    distinct, inverse = np.unique(keys.numpy(), return_inverse=True)
    return torch.from_numpy(distinct), torch.from_numpy(inverse)


def city_statistics(
    city: City, included: Tensor, listed: Tensor | None = None, signals: SignalConfig = NO_SIGNALS
) -> Statistics:
    """Summarise the events `included` [N], of which there may be none. `listed` [P] replaces the city's place table.

    Per-place tables have one more row, for a place that nobody visited.
    """
    visits, rows = city.visits, included.nonzero()[:, 0]
    size = len(visits.places) + 1
    place, local_time = visits.place[rows], visits.requests.local_time[rows]
    count = _total(place, size)
    hour, day = hour_of_day(local_time).long().clamp(max=23), weekday(local_time)
    # Categories are numbered afresh, so that their tables are as small as the city.
    categories, category = _distinct(visits.places.category[place])
    moved = rows[visits.previous[rows] >= 0]
    known = (count[:-1] > 0) | (city.listed if listed is None else listed)
    return {
        "visits": count,
        "known": known,
        "last_time": visits.time[rows].max() if len(rows) else torch.tensor(0),
        "city": _city_features(visits, rows, known),
        "traits": place_traits(visits, included, size),
        "surroundings": surroundings(visits, rows, known),
        "hours": _around_the_clock(_total(place * 24 + hour, size * 24).view(size, 24)),
        "weekdays": _total(place * 7 + day, size * 7).view(size, 7),
        "city_hours": _around_the_clock(_total(hour, 24)[None] + 1)[0] / (len(rows) + 24),
        "city_weekdays": (_total(day, 7) + 1) / (len(rows) + 7),
        "category_keys": categories,
        "category_hours": _around_the_clock(
            _total(category * 24 + hour, len(categories) * 24).view(len(categories), 24)
        ),
        **_moves(visits, moved, size),
        **_category_moves(visits, moved),
        **related_places(visits, rows, size),
        **outing_graph(visits, rows, size),
        **occasion_statistics(visits, rows, size),
        **position_statistics(visits, rows),
        **signal_statistics(city, included, signals),
    }


def _city_features(visits: Visits, rows: Tensor, known: Tensor) -> Tensor:
    features = {
        "log_places": np.log(int(known.sum())) / 3 - 1.7,
        "log_events": np.log(max(len(rows), 1)) / 3 - 2.4,
        "first_visit_share": float((visits.visit_number[rows] == 0).float().mean().nan_to_num(1)) * 2 - 1,
    }
    return torch.tensor([features[name] for name in CITY_FEATURES]).float()


def _around_the_clock(counts: Tensor) -> Tensor:
    """Spreads counts [n, 24] over the neighbouring hours."""
    return counts @ _HOUR_SMOOTHING


def _moves(visits: Visits, moved: Tensor, size: int) -> Statistics:
    """`moves` [M, MOVE_COUNTS] for the sorted `move_keys` (source * size + target), and their sums by source."""
    keys, pair = _distinct(visits.previous_place[moved] * size + visits.place[moved])
    pair_and_user = np.sort((pair << 32 | visits.user[moved]).numpy())
    pair_once_a_user = torch.from_numpy(pair_and_user).unique_consecutive() >> 32
    counts = {
        "moves": _total(pair, len(keys)),
        "users": _total(pair_once_a_user, len(keys)),
        "same_outing_moves": _total(pair, len(keys), visits.gap[moved] < SAME_OUTING_HOURS),
    }
    moves = torch.stack([counts[name] for name in MOVE_COUNTS], 1)
    moves_out = torch.zeros(size, len(MOVE_COUNTS)).index_add(0, keys // size, moves)
    return {"move_keys": keys, "moves": moves, "moves_out": moves_out}


def _category_moves(visits: Visits, moved: Tensor) -> Statistics:
    """The log of observed over expected moves, for the sorted keys (source category << 32 | target category)."""
    source, target = (visits.places.category[place[moved]] for place in (visits.previous_place, visits.place))
    keys, counts = map(torch.from_numpy, np.unique((source << 32 | target).numpy(), return_counts=True))
    expected = torch.bincount(source)[keys >> 32] * torch.bincount(target)[keys & 0xFFFFFFFF] / max(len(moved), 1)
    return {"category_move_keys": keys, "category_move_lift": ((counts + 1) / (expected + 1)).log()[:, None]}
