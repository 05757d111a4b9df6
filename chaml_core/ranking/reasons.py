"""A short reason for a place's score, for any ranker.

A reason is given only if it is a fact, and if the ranker scores the place lower once that fact is taken away. Scores
have no common zero, so each is measured against the same few other places.
"""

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
SAME_HOUR, USUAL_VISITS = (
    1.5,
    3,
)  # at least so many of the user's visits there, and half of them, lie within so many hours
NEAR_KM, FAR_KM = 2, 10
POPULAR_SHARE, POPULAR_VISITS = 0.2, 5  # among the most visited fifth of the places, with at least so many visits


def reasons(ranker: Ranker, visits: Visits, request: Requests, places: Tensor) -> list[str]:
    """For the K `places` of one request."""
    history = slice(int(request.start), int(request.end))
    is_visit = visits.place[history] == places[:, None]  # [K, H]
    hours_apart = (hour_of_day(visits.requests.local_time[history] - request.local_time + 12 * HOUR_US) - 12).abs()
    own_visits, at_this_hour = is_visit.sum(1).tolist(), (is_visit & (hours_apart <= SAME_HOUR)).sum(1).tolist()
    km = (visits.places.xy[places] - visits.origin(request)).norm(dim=1).tolist()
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
    count, first_twin = len(places), len(visits.places)
    twins, far_twins = (first_twin + torch.arange(2 * count)).split(count)
    away = visits.places.xy[places] - visits.origin(request).nan_to_num()
    shift = FAR_KM * torch.nn.functional.normalize(away + 1e-6, dim=1)
    xy = torch.cat([visits.places.xy[places], visits.places.xy[places] + shift])
    vectors = vectors_from_ids([f"twin {at}" for at in range(count)] * 2, visits.places.vectors.shape[1])
    copies = map_tensors(lambda values: values[places.repeat(2)], visits.places)
    all_places = visits.places.followed_by(replace(copies, xy=xy, vectors=vectors))

    # Variant 0 is the request as it is, and variant 1 the same at the opposite hour. In each further one, the user's
    # visits to one of the places went to its twin.
    history = visits.place[int(request.start) : int(request.end)]
    visited = torch.isin(places, history).nonzero()[:, 0]
    histories = torch.stack([history, history, *(history.where(history != places[at], twins[at]) for at in visited)])
    variants, requests = _variants(visits, request, histories, all_places)
    requests.local_time[1] += 12 * HOUR_US

    reference = torch.from_numpy(np.linspace(0, len(ranker.catalogue) - 1, REFERENCE_PLACES).astype(np.int64))
    reference = reference.unique()[~torch.isin(reference.unique(), places)]
    candidates = torch.cat([places, twins, far_twins, reference]).repeat(len(requests), 1)
    scores = ranker.score(variants, requests, candidates)
    scores = scores - scores[:, 2 * count :].mean(1, keepdim=True)
    own, of_twins, of_far_twins = scores[0, : 3 * count].split(count)
    of_history = torch.zeros(count).index_put(
        (visited,), own[visited] - scores[2 + torch.arange(len(visited)), visited]
    )
    return torch.stack([of_history, own - scores[1, :count], own - of_twins, of_twins - of_far_twins], 1)


def _variants(visits: Visits, request: Requests, histories: Tensor, places: Places) -> tuple[Visits, Requests]:
    """The one `request` for each of V users, whose visits are its own but go to the places `histories` [V, H]."""
    users, length = histories.shape
    user, first = torch.arange(users).repeat_interleave(length), torch.arange(users) * length
    moments = visits.requests[torch.arange(int(request.start), int(request.end)).repeat(users)]
    moments = replace(moments, start=first[user], end=first[user] + moments.end - request.start)
    repeated = replace(request[torch.zeros(users, dtype=torch.long)], start=first, end=first + length)
    return Visits(places, user, histories.flatten(), moments), repeated
