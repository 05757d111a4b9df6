"""A short reason for a place's score, for any ranker.

A reason is given only if it is a fact, and if the ranker scores the place lower once that fact is taken away. Scores
have no common zero, so each is measured against the same few other places.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from chaml_core.data.catalogue import vectors_from_ids
from chaml_core.data.city import Places, Requests, Visits, hour_of_day
from chaml_core.data.clock import HOUR_US
from chaml_core.ranking.ranker import Ranker
from chaml_core.runtime.tensor_trees import map_tensors

USUAL_HOUR = "you usually go here at this hour"
NO_REASON = "no single reason stands out"
MIN_GAIN = 0.05  # in score
REFERENCE_PLACES = 16
SAME_HOUR, USUAL_VISITS = 1.5, 3  # so many of the user's visits there, and half of them, lie within so many hours
NEAR_KM, FAR_KM = 2, 10
POPULAR_SHARE, POPULAR_VISITS = 0.2, 5  # among the most visited fifth of the places, with at least so many visits
PLACES_AT_ONCE, VISITS_AT_ONCE = 512, 16_384  # in one call of the ranker, which bounds the memory


def reasons(ranker: Ranker, visits: Visits, request: Requests, places: Tensor, km: Sequence[float]) -> list[str]:
    """Give a reason for each of one request's `places`, which lie `km` from the user. A NaN rules out nearness."""
    history = slice(int(request.start), int(request.end))
    hours_apart = (hour_of_day(visits.requests.local_time[history] - request.local_time + 12 * HOUR_US) - 12).abs()
    own_visits, at_this_hour = (
        torch.bincount(visited, minlength=len(visits.places))[places].tolist()
        for visited in (visits.place[history], visits.place[history][hours_apart <= SAME_HOUR])
    )
    counts = ranker.counts["visits"]
    popular = counts[places.clamp(max=len(counts) - 1)] >= max(ranker.visits_of_top(POPULAR_SHARE), POPULAR_VISITS)
    near = "near you" if request.position.isfinite().all() else "near your last place"

    found = []
    for at, gains in enumerate(_gains(ranker, visits, request, places).tolist()):
        of_history, of_hour, of_counts, of_nearness = (gain if gain > MIN_GAIN else 0 for gain in gains)
        of_counts *= bool(popular[at]) and not own_visits[at]
        of_nearness *= km[at] <= NEAR_KM
        if of_history and of_hour and at_this_hour[at] >= max(USUAL_VISITS, own_visits[at] / 2):
            found.append(USUAL_HOUR)
        elif of_history:
            found.append(
                f"you have been here {own_visits[at]} times" if own_visits[at] > 1 else "you have been here before"
            )
        elif of_counts or of_nearness:
            found.append("popular in this city" if of_counts > of_nearness else near)
        else:
            found.append(NO_REASON)
    return found


@torch.no_grad()
def _gains(ranker: Ranker, visits: Visits, request: Requests, places: Tensor) -> Tensor:
    """[K, 4] what each place's score owes to the user's visits to it, the hour, the city's counts and its nearness.

    A place's twin has its position and category, but no visit by anybody. Its far twin lies further from the user.
    """
    count = len(places)
    twins, far_twins = (len(visits.places) + torch.arange(2 * count)).split(count)
    visits = replace(visits, places=visits.places.extended_by(_twins(visits, request, places)))
    spread = torch.from_numpy(np.linspace(0, len(ranker.catalogue) - 1, REFERENCE_PLACES).astype(np.int64)).unique()
    reference = torch.cat([far_twins[:REFERENCE_PLACES], spread[~torch.isin(spread, places)]])

    def scores(variants: Visits, requests: Requests, candidates: Tensor) -> Tensor:
        """[V, C] for `candidates` [V, C], minus the mean score of the reference places."""
        found = ranker.score(variants, requests, torch.cat([candidates, reference.repeat(len(requests), 1)], 1))
        return found[:, : -len(reference)] - found[:, -len(reference) :].mean(1, keepdim=True)

    history = visits.place[int(request.start) : int(request.end)]
    as_given, now_and_later = _variants(visits, request, history.repeat(2, 1))
    now_and_later.local_time[1] += 12 * HOUR_US
    parts = torch.cat([places, twins, far_twins]).split(PLACES_AT_ONCE)
    now, later = torch.cat([scores(as_given, now_and_later, part.repeat(2, 1)) for part in parts], 1)
    own, of_twins, of_far_twins = now.split(count)

    # For each place that the user has been to, a history in which those visits went to its twin.
    of_history, visited = torch.zeros(count), torch.isin(places, history).nonzero()[:, 0]
    for at in visited.split(max(VISITS_AT_ONCE // len(history), 1)) if len(visited) else ():
        histories = torch.where(history == places[at, None], twins[at, None], history)
        of_history[at] = (own[at] - scores(*_variants(visits, request, histories), places[at, None])[:, 0]).float()
    return torch.stack([of_history, own - later[:count], own - of_twins, of_twins - of_far_twins], 1)


def _twins(visits: Visits, request: Requests, places: Tensor) -> Places:
    """[2K] the twins of `places`, and then their far twins."""
    xy = visits.places.xy[places]
    shift = FAR_KM * torch.nn.functional.normalize(xy - visits.origin(request).nan_to_num() + 1e-6, dim=1)
    vectors = vectors_from_ids([f"twin {at}" for at in range(len(places))] * 2, visits.places.vectors.shape[1])
    copies = map_tensors(lambda values: values[places.repeat(2)], visits.places)
    return replace(copies, xy=torch.cat([xy, xy + shift]), vectors=vectors)


def _variants(visits: Visits, request: Requests, histories: Tensor) -> tuple[Visits, Requests]:
    """The one `request` for each of V users, whose visits are its own but go to the places `histories` [V, H]."""
    users, length = histories.shape
    user, first = torch.arange(users).repeat_interleave(length), torch.arange(users) * length
    moments = visits.requests[torch.arange(int(request.start), int(request.end)).repeat(users)]
    moments = replace(moments, start=first[user], end=first[user] + moments.end - request.start)
    repeated = replace(request[torch.zeros(users, dtype=torch.long)], start=first, end=first + length)
    return Visits(visits.places, user, histories.flatten(), moments), repeated
