"""What a city's events before a cut say about its places. No table grows with the places squared."""

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from chaml_core.data.city import City, Visits, hour_of_day, hours, weekday
from chaml_core.data.history import ragged
from chaml_core.models.base import Statistics

RELATED_PLACES = 32
PLACES_A_USER = 100  # bounds the pairs that one user adds to co-visitation
SAME_OUTING_HOURS = 6
PLACE_TRAITS = 20


def log_hours(span: Tensor) -> Tensor:
    """Minutes to years, on a scale of about -1.5 to 2."""
    return (span + 0.02).log() / 3 - 0.7


def log_km(distance: Tensor) -> Tensor:
    return (distance + 0.05).log() / 2


def _total(index: Tensor, size: int, values: Tensor | None = None) -> Tensor:
    return torch.bincount(index, None if values is None else values.double(), minlength=size).float()


def city_statistics(city: City, included: Tensor) -> Statistics:
    """Summarise the events `included` [N]. Per-place tables have one more row, for a place that nobody visited."""
    visits, rows = city.visits, included.nonzero()[:, 0]
    size = len(visits.places) + 1
    place, local_time = visits.place[rows], visits.moments.local_time[rows]
    count = _total(place, size)
    hour, day = hour_of_day(local_time).long().clamp(max=23), weekday(local_time)
    # Categories are numbered afresh, so that their tables are as small as the city.
    categories, category = visits.places.category[place].unique(return_inverse=True)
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
        "traits": _place_traits(visits, rows, count),
        "hours": _around_the_clock(_total(place * 24 + hour, size * 24).view(size, 24)),
        "weekdays": _total(place * 7 + day, size * 7).view(size, 7),
        "city_hours": _around_the_clock(_total(hour, 24)[None] + 1)[0] / (len(rows) + 24),
        "city_weekdays": (_total(day, 7) + 1) / (len(rows) + 7),
        "category_keys": categories,
        "category_hours": _around_the_clock(_total(category * 24 + hour, len(categories) * 24).view(-1, 24)),
        **_moves(visits, moved, size),
        **_category_moves(visits, moved),
        **_related_places(visits, rows, size),
    }


def _around_the_clock(counts: Tensor) -> Tensor:
    return 0.4 * counts + sum(w * (counts.roll(k, 1) + counts.roll(-k, 1)) for k, w in ((1, 0.22), (2, 0.08)))


def _place_traits(visits: Visits, rows: Tensor, count: Tensor) -> Tensor:
    """[P + 1, PLACE_TRAITS]: how a place is used. These tell an office from an airport where no category does."""
    size, place = len(count), visits.place[rows]
    number, time = visits.visit_number[rows], visits.time[rows]
    days_ago = hours(time.max() - time) / 24
    visited = (count > 0).float()

    def relative(values: Tensor) -> Tensor:
        return ((values / (values.sum() / visited.sum()).clamp(min=1e-9)) + 0.05).log() / 2

    def departure_from_city(at: Tensor, values: Tensor) -> Tensor:
        """The mean at each place less the city's, shrunk towards 0 where there are few events."""
        at, values = at[~values.isnan()], values[~values.isnan()]
        return 2 * _total(at, size, values - values.mean()) / (_total(at, size) + 3)

    def days(reduce: str) -> Tensor:
        return torch.zeros(size).scatter_reduce(0, place, days_ago, reduce, include_self=False).log1p() / 3

    visitors, first_visit = _total(place, size, number == 0), number == 0
    # Under a cut, the next visit counts only if it too is among the rows.
    following = visits.next_visit[rows]
    returned = torch.isin(following, rows)
    interval = hours(visits.time[following[returned]] - time[returned])
    moved = rows[visits.previous[rows] >= 0]
    source = visits.previous_place[moved]
    traits = [
        visited,
        count.log1p() / 3,
        visitors.log1p() / 3,
        relative(count),
        relative(visitors),
        *(relative(_total(place, size, 0.5 ** (days_ago / half_life))) for half_life in (7, 45)),
        relative(_total(place, size, first_visit * 0.5 ** (days_ago / 30))),
        days("amin"),
        days("amax"),
        ((count + 1) / (visitors + 1)).log(),
        2 * (_total(place, size, number == 1) + 0.3) / (visitors + 1.5),
        departure_from_city(place[returned], log_hours(interval)),
        departure_from_city(place, log_hours(visits.gap[rows])),
        departure_from_city(place, log_km(visits.travelled[rows])),
        departure_from_city(place, (visits.moments.length[rows] + 1).log() / 2),
        departure_from_city(source, log_hours(visits.gap[moved])),
        departure_from_city(source, log_km(visits.travelled[moved])),
        departure_from_city(source, (visits.place[moved] == source).float()),
        departure_from_city(source, (visits.visit_number[moved] == 0).float()),
    ]
    return torch.stack(traits, 1)


def _moves(visits: Visits, moved: Tensor, size: int) -> Statistics:
    """For each pair of places: moves from one to the other, the users who made them, and those within one outing."""
    keys, pair = (visits.previous_place[moved] * size + visits.place[moved]).unique(return_inverse=True)
    movers = (pair << 32 | visits.user[moved]).unique() >> 32
    quick = visits.gap[moved] < SAME_OUTING_HOURS
    counts = torch.stack([_total(pair, len(keys)), _total(movers, len(keys)), _total(pair, len(keys), quick)], 1)
    return {"move_keys": keys, "moves": counts, "moves_out": torch.zeros(size, 3).index_add(0, keys // size, counts)}


def _category_moves(visits: Visits, moved: Tensor) -> Statistics:
    source, target = (visits.places.category[place[moved]] for place in (visits.previous_place, visits.place))
    keys, counts = (source << 32 | target).unique(return_counts=True)
    expected = torch.bincount(source)[keys >> 32] * torch.bincount(target)[keys & 0xFFFFFFFF] / max(len(moved), 1)
    return {"category_move_keys": keys, "category_move_lift": ((counts + 1) / (expected + 1)).log()[:, None]}


def _related_places(visits: Visits, rows: Tensor, size: int) -> Statistics:
    """Each place's closest places by the cosine of their sets of visitors: [P + 1, RELATED_PLACES], -1 for none."""
    rows = rows[visits.visit_number[rows] == 0].flip(0)
    rows = rows[ragged(visits.user[rows].unique_consecutive(return_counts=True)[1])[1] < PLACES_A_USER]
    user, place = visits.user[rows].numpy(), visits.place[rows].numpy()
    # Somebody who goes everywhere says less about any two places.
    weight = np.bincount(user)[user] ** -0.25
    visitors = sparse.csr_array((weight, (place, user)), shape=(size, int(user.max()) + 1))
    shared = (visitors @ visitors.T).tocoo()
    norm = np.sqrt(shared.diagonal() + 1)
    other = shared.row != shared.col
    source, target = shared.row[other].astype(np.int64), shared.col[other].astype(np.int64)
    cosine = shared.data[other] / (norm[source] * norm[target])
    order = np.argsort(source - cosine, kind="stable")
    at, column = ragged(torch.from_numpy(np.bincount(source, minlength=size)))
    best = column < RELATED_PLACES
    related, strength = torch.full((size, RELATED_PLACES), -1, dtype=torch.int32), torch.zeros(size, RELATED_PLACES)
    related[at[best], column[best]] = torch.from_numpy(target[order])[best].int()
    strength[at[best], column[best]] = torch.from_numpy(cosine[order])[best].float()
    return {"related": related, "relatedness": strength}
