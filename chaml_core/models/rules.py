"""Simple rules, scored beside every model on the same requests and candidates."""

from collections.abc import Callable

import torch
from torch import Tensor

from chaml_core.data.city import City, Requests, Visits, hour_of_day
from chaml_core.data.history import Columns, History, look_up, sum_cells
from chaml_core.models.base import Statistics

HISTORY = 256
REVISIT_HALF_LIFE = 10  # visits
ROUTINE_HALF_LIFE = 50
HOUR_SHARPNESS, ANY_HOUR = 6, 0.1  # a visit two hours away counts about a half, and any visit a tenth
NEAR_KM = 0.3  # within this, distance hardly matters
REACH_FLOOR = 0.03  # what is left of a place's pull at any distance


def count_visits(city: City) -> Statistics:
    """Visits to each place (0 for an unknown one), moves, newcomers by place and hour, and round trips."""
    visits = city.visits
    moved = city.seen & (visits.previous >= 0)
    keys, moves = (visits.previous_place[moved] << 32 | visits.place[moved]).unique(return_counts=True)
    count = torch.bincount(visits.place[city.seen], minlength=len(visits.places) + 1)
    arrived = city.seen & visits.is_arrival
    hour = hour_of_day(visits.requests.local_time[arrived]).long().clamp(max=23)
    arrival_keys, arrivals = (visits.place[arrived] * 24 + hour).unique(return_counts=True)
    return {
        "visits": count.float(),
        "move_keys": keys,
        "moves": moves.float()[:, None],
        "arrival_keys": arrival_keys,
        "arrivals": arrivals.float(),
        "round_trips": (city.seen & (visits.requests.position == visits.places.xy[visits.place]).all(1)).sum(),
    }


def smoothed_popularity(count: Tensor) -> Tensor:
    """A place's visits, flattened so that the unvisited keep a chance."""
    return (count + 0.5) ** 0.75


def near_and_popular(popularity: Tensor, xy: Tensor, origin: Tensor) -> Tensor:
    """[R, P] a cheap guess at where somebody at `origin` [R, 2] goes; popularity alone where the origin is NaN.

    `xy` is [P, 2], or [R, P, 2] if each request has places of its own.
    """
    east, north = xy[..., 0] - origin[:, :1], xy[..., 1] - origin[:, 1:]
    km = east.square_().addcmul_(north, north).sqrt_()
    return km.add_(NEAR_KM).reciprocal_().add_(REACH_FLOOR).nan_to_num_(1.0).mul_(popularity)


def _tie_breaker(counts: Statistics, candidates: Tensor) -> Tensor:
    """Popularity, scaled to below 1. Equal places go by id, as in a served list, so no rule loses on ties."""
    count = counts["visits"].double()
    return (count[candidates.clamp(max=len(count) - 1)] + 1 / (candidates.double() + 2)) / (count.max() + 1)


def popular(counts: Statistics, visits: Visits, requests: Requests, candidates: Tensor) -> Tensor:
    """The city's most visited places."""
    return _tie_breaker(counts, candidates)


def nearest(counts: Statistics, visits: Visits, requests: Requests, candidates: Tensor) -> Tensor:
    """The places nearest to the user's position."""
    km = (visits.places.xy[candidates] - visits.origin(requests)[:, None]).norm(dim=-1)
    return 1e-6 * _tie_breaker(counts, candidates) - km


def revisit(counts: Statistics, visits: Visits, requests: Requests, candidates: Tensor) -> Tensor:
    """The user's own places, each visit weighted by recency; then the most visited."""
    history = History.of(visits, requests, HISTORY)
    return _own_first(counts, visits, history, 0.5 ** (history.age.double() / REVISIT_HALF_LIFE), candidates)


def routine(counts: Statistics, visits: Visits, requests: Requests, candidates: Tensor) -> Tensor:
    """The user's own places, each visit weighted by nearness to this hour and by recency; then the most visited."""
    history = History.of(visits, requests, HISTORY)
    apart = hour_of_day(visits.requests.local_time[history.row] - requests.local_time[history.request])
    weight = _near_the_hour(apart) * 0.5 ** (history.age.double() / ROUTINE_HALF_LIFE)
    return _own_first(counts, visits, history, weight, candidates)


def _own_first(counts: Statistics, visits: Visits, history: History, weight: Tensor, candidates: Tensor) -> Tensor:
    cells = Columns(candidates).find_cells(history.request, visits.place[history.row])
    total = sum_cells(weight[:, None], cells, *candidates.shape)[..., 0]
    return torch.where(total > 0, 1 + total, _tie_breaker(counts, candidates))


def _near_the_hour(hours_apart: Tensor) -> Tensor:
    return (HOUR_SHARPNESS * ((hours_apart.double() * torch.pi / 12).cos() - 1)).exp() + ANY_HOUR


def arrivals(counts: Statistics, visits: Visits, requests: Requests, candidates: Tensor) -> Tensor:
    """Where earlier newcomers went first, weighted by how near this hour they did; then the most visited."""
    keys = counts["arrival_keys"]
    places, place = (keys // 24).unique(return_inverse=True)
    weight = _near_the_hour(keys[:, None] % 24 - torch.arange(24)) * counts["arrivals"][:, None]
    by_hour = weight.new_zeros(len(places), 24).index_add(0, place, weight)
    hour = hour_of_day(requests.local_time).long().clamp(max=23)[:, None]
    cells = (places[:, None] * 24 + torch.arange(24)).flatten()
    return look_up(cells, by_hour.view(-1, 1), candidates * 24 + hour)[..., 0] + _tie_breaker(counts, candidates)


def markov(counts: Statistics, visits: Visits, requests: Requests, candidates: Tensor) -> Tensor:
    """Where people went next from the user's last place; then the most visited."""
    keys = visits.place[requests.end - 1, None] << 32 | candidates
    return look_up(counts["move_keys"], counts["moves"], keys)[..., 0] + _tie_breaker(counts, candidates)


Rule = Callable[[Statistics, Visits, Requests, Tensor], Tensor]
RULES: dict[str, Rule] = {
    "popular": popular,
    "nearest": nearest,
    "revisit": revisit,
    "markov": markov,
    "routine": routine,
}
NEWCOMER_RULES: dict[str, Rule] = {"popular": popular, "arrivals": arrivals}
