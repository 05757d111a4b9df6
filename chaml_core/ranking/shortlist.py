"""The retrieval stage: the likeliest places of a catalogue that is too large to score in full."""

import numpy as np
import torch
from torch import Tensor

from chaml_core.data.city import Requests, Visits
from chaml_core.models.rules import HISTORY
from chaml_core.runtime.compiled import array, compiled

MOVE_FACTOR = 100  # on the prior of a place that somebody went to from the user's last one
_DROPPED_BITS = 20  # of a positive float32, leaving its exponent and three bits: numbers that sort as the floats do


def shortlist(prior: Tensor, move_keys: Tensor, visits: Visits, requests: Requests, count: int) -> Tensor:
    """[R, count] the user's own places, then the best by `prior` [R, P], which is overwritten."""
    pull = array(prior)
    _favour(pull, array(move_keys), array(visits.place), array(requests.start), array(requests.end), HISTORY)
    return torch.from_numpy(highest(pull, count))


@compiled
def _favour(
    pull: np.ndarray, move_keys: np.ndarray, place: np.ndarray, start: np.ndarray, end: np.ndarray, history: int
) -> None:
    for r in range(len(pull)):
        last = place[end[r] - 1]
        for key in move_keys[np.searchsorted(move_keys, last << 32) : np.searchsorted(move_keys, (last + 1) << 32)]:
            pull[r, key & 0xFFFFFFFF] *= MOVE_FACTOR
        for own in place[max(start[r], end[r] - history) : end[r]]:
            if own < pull.shape[1]:
                pull[r, own] = np.inf


@compiled
def highest(values: np.ndarray, count: int) -> np.ndarray:
    """[R, count] the columns of each row's highest `values` [R, P], in order of column. Ties go to the first.

    Values are positive float32. A histogram finds the few that are worth comparing, far sooner than a partition.
    """
    chosen = np.empty((len(values), count), np.int64)
    for r in range(len(values)):
        bits, sizes = values[r].view(np.uint32), np.zeros(1 << (32 - _DROPPED_BITS), np.int32)
        for value in bits:
            sizes[value >> _DROPPED_BITS] += 1
        level, above = len(sizes) - 1, 0
        while above + sizes[level] < count:
            level, above = level - 1, above + sizes[level]
        likely, level_values = np.empty(above + sizes[level], np.int64), np.empty(sizes[level], np.uint32)
        found = at_level = 0
        for column in range(len(bits)):
            if bits[column] >> _DROPPED_BITS >= level:
                likely[found], found = column, found + 1
                if bits[column] >> _DROPPED_BITS == level:
                    level_values[at_level], at_level = bits[column], at_level + 1
        level_values.sort()
        lowest = level_values[above - count]
        ties, found = np.searchsorted(level_values, lowest, "right") - (at_level + above - count), 0
        for column in likely:
            if bits[column] > lowest or (bits[column] == lowest and ties > 0):
                chosen[r, found], found, ties = column, found + 1, ties - (bits[column] == lowest)
    return chosen
