"""How each place is used. These traits tell an office from an airport where no category does."""

import numpy as np
import torch
from torch import Tensor

from chaml_core.data.city import Visits
from chaml_core.data.clock import DAY_US, HOUR_US
from chaml_core.runtime.compiled import array, compiled

PLACE_TRAITS = 20
HABITS = 8  # means at a place, which are set against the city's
VISITS, VISITORS, WEEK, SEASON, NEW_VISITORS, RETURNED, LATEST, EARLIEST = range(8)


def place_traits(visits: Visits, included: Tensor, size: int) -> Tensor:
    """[size, PLACE_TRAITS] from the events `included` [N]."""
    log = included, visits.place, visits.time, visits.visit_number, visits.next_visit, visits.previous_place
    measures = visits.gap, visits.travelled, visits.requests.length
    usage, sums, counts = (torch.from_numpy(table) for table in _tally(size, *map(array, (*log, *measures))))
    visited = (usage[:, VISITS] > 0).float()[:, None]
    amounts = usage[:, : NEW_VISITORS + 1]
    relative = (amounts / (amounts.sum(0) / visited.sum()).clamp(min=1e-9) + 0.05).log() / 2
    count, visitors = usage[:, VISITS, None], usage[:, VISITORS, None]
    loyalty = ((count + 1) / (visitors + 1)).log(), 2 * (usage[:, RETURNED, None] + 0.3) / (visitors + 1.5)
    # Shrunk towards the city's mean where there are few events.
    habits = 2 * (sums - counts * (sums.sum(0) / counts.sum(0).clamp(min=1))) / (counts + 3)
    plain = usage[:, : VISITORS + 1].add(1).log() / 3
    return torch.cat([visited, plain, relative, usage[:, LATEST:].add(1).log() / 3, *loyalty, habits], 1)


@compiled
def _tally(
    size: int,
    included: np.ndarray,
    place: np.ndarray,
    time: np.ndarray,
    visit_number: np.ndarray,
    next_visit: np.ndarray,
    previous_place: np.ndarray,
    gap: np.ndarray,
    travelled: np.ndarray,
    history: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each place's usage [size, 8], with times in days before the last event; and its habits' sums and counts."""
    usage = np.zeros((size, EARLIEST + 1), np.float32)
    sums, counts = np.zeros((size, HABITS), np.float32), np.zeros((size, HABITS), np.float32)
    rows = np.flatnonzero(included)
    last_time = time[rows].max()
    for row in rows:
        at, source, following = place[row], previous_place[row], next_visit[row]
        days, is_first = (last_time - time[row]) / DAY_US, 1.0 * (visit_number[row] == 0)
        usage[at, LATEST] = min(usage[at, LATEST], days) if usage[at, VISITS] else days
        usage[at, EARLIEST] = max(usage[at, EARLIEST], days)
        lately = np.exp2(-days / 7), np.exp2(-days / 45), is_first * np.exp2(-days / 30)
        for k, amount in enumerate((1.0, is_first, *lately, 1.0 * (visit_number[row] == 1))):
            usage[at, k] += amount

        # Under a cut, the next visit counts only if it too is included.
        returns = following < len(included) and included[following]
        interval = np.log((time[following] - time[row]) / HOUR_US + 0.02) / 3 - 0.7 if returns else np.nan
        wait, way = np.log(gap[row] + 0.02) / 3 - 0.7, np.log(travelled[row] + 0.05) / 2
        arriving, leaving = (
            (interval, wait, way, np.log(history[row] + 1) / 2),
            (wait, way, 1.0 * (at == source), is_first),
        )
        for k, value in enumerate((*arriving, *leaving)):
            of_place = at if k < len(arriving) else source
            if of_place >= 0 and not np.isnan(value):
                sums[of_place, k] += value
                counts[of_place, k] += 1
    return usage, sums, counts
