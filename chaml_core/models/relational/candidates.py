"""Training lists: the answer among hard candidates, each weighted by the places that it stands for."""

import torch
from torch import Tensor

from chaml_core.data.city import Visits
from chaml_core.data.history import History
from chaml_core.models.base import Statistics
from chaml_core.models.rules import near_and_popular
from chaml_core.randomness import priority_sample

POOL = 512  # places drawn for a whole batch, so that its cost does not grow with the catalogue


def draw_candidates(
    statistics: Statistics, visits: Visits, rows: Tensor, count: int, history_limit: int, rng: torch.Generator
) -> tuple[Tensor, Tensor]:
    """Return distinct candidates [R, C] for the events `rows`, the answer first, and `Batch.stands_for`.

    A request can be served the places that the statistics know and those in its own history. Half the draw goes to
    the latter, by recency and visits; half to the rest, by popularity and nearness.
    """
    requests, answer = visits.moments[rows], visits.place[rows, None]
    history = History.of(visits, requests, history_limit)
    pool, in_pool = priority_sample((statistics["visits"][:-1] + 0.5) ** 0.75 * statistics["known"], POOL, rng)
    pool, order = pool[in_pool > 0].sort()
    in_pool = in_pool[in_pool > 0][order]

    new = near_and_popular(statistics["visits"][pool], visits.places.xy[pool], visits.origin(requests)) / in_pool
    at = torch.searchsorted(pool, history.own).clamp(max=len(pool) - 1)
    is_own = torch.zeros(len(rows), len(pool) + 1, dtype=torch.bool)
    is_own.scatter_(1, torch.where(pool[at] == history.own, at, len(pool)), True)
    new = new * (~is_own[:, :-1] & (pool != answer))
    own = (visits.visit_number[history.own_rows] + 1) / (torch.arange(history.own.shape[1]) + 3)
    own = own * ((history.own >= 0) & (history.own != answer))

    weights = torch.cat([part / part.sum(1, keepdim=True).clamp(min=1e-12) for part in (own, new)], 1)
    columns, chance = priority_sample(weights, count - 1, rng)
    places = torch.cat([history.own, pool.expand(len(rows), -1)], 1).gather(1, columns)
    chance = chance * torch.cat([torch.ones(own.shape[1]), in_pool])[columns]
    # Padding repeats the answer: look-ups find a place's first column, so it takes nothing from a real candidate.
    candidates = torch.cat([answer, torch.where(chance > 0, places, answer)], 1)
    return candidates, torch.cat([torch.ones(len(rows), 1), torch.where(chance > 0, 1 / chance, 0)], 1)
