"""The retrieval stage: the likeliest places of a catalogue that is too large to score in full."""

import numpy as np
import torch
from torch import Tensor

from chaml_core.data.city import Requests, Visits
from chaml_core.models.rules import HISTORY
from chaml_core.runtime.compiled import array, compiled

MOVE_FACTOR = 100  # on the prior of a place that somebody went to from the user's last one
SOURCE_SHIFT, TARGET_MASK = 32, 0xFFFFFFFF  # a move's key is source << 32 | target
# The bits of positive floats sort as the floats do. A float32's bucket is its exponent and three more bits.
BUCKET_SHIFT = 20
BUCKETS = 1 << (32 - BUCKET_SHIFT)


def shortlist(
    prior: Tensor, allowed: np.ndarray, move_keys: Tensor, visits: Visits, requests: Requests, count: int
) -> Tensor:
    """[R, count] the user's own places, then the best by `prior` [R, P], which is overwritten.

    A place that is not `allowed` [R, P] is among them only if too few are.
    """
    scores = array(prior)
    _boost(scores, array(move_keys), array(visits.place), array(requests.start), array(requests.end))
    scores[~allowed] = 0
    return torch.from_numpy(highest(scores, count))


@compiled
def _boost(scores: np.ndarray, move_keys: np.ndarray, place: np.ndarray, start: np.ndarray, end: np.ndarray) -> None:
    """Raise `scores` [R, P] where people went from the last place, and put the user's own places above all."""
    for r in range(len(scores)):
        if end[r] == start[r]:
            continue
        last = place[end[r] - 1]
        first_move = np.searchsorted(move_keys, last << SOURCE_SHIFT)
        end_move = np.searchsorted(move_keys, (last + 1) << SOURCE_SHIFT)
        for key in move_keys[first_move:end_move]:
            scores[r, key & TARGET_MASK] *= MOVE_FACTOR
        for own in place[max(start[r], end[r] - HISTORY) : end[r]]:
            if own < scores.shape[1]:
                scores[r, own] = np.inf


@compiled
def highest(values: np.ndarray, count: int) -> np.ndarray:
    """[R, count] the columns of each row's highest `values` [R, P], in order of column. Ties go to the first.

    Values are positive float32. A histogram finds the few that are worth comparing, far sooner than a partition.
    """
    chosen = np.empty((len(values), count), np.int64)
    for r in range(len(values)):
        bits = values[r].view(np.uint32)
        bucket, above, within = _bucket_of_rank(bits, count)
        contenders, borderline = _from_bucket_up(bits, bucket, above, within)
        borderline.sort()
        left_out = above + within - count
        threshold = borderline[left_out]
        ties_to_take = np.searchsorted(borderline, threshold, "right") - left_out
        found = 0
        for column in contenders:
            is_tie = bits[column] == threshold
            if bits[column] > threshold or (is_tie and ties_to_take > 0):
                chosen[r, found] = column
                found += 1
                ties_to_take -= is_tie
    return chosen


@compiled
def _bucket_of_rank(bits: np.ndarray, rank: int) -> tuple[int, int, int]:
    """The bucket of the `rank`-th highest value, and how many values are above that bucket and within it."""
    histogram = np.zeros(BUCKETS, np.int32)
    for value in bits:
        histogram[value >> BUCKET_SHIFT] += 1
    bucket, above = BUCKETS - 1, 0
    while above + histogram[bucket] < rank:
        above += histogram[bucket]
        bucket -= 1
    return bucket, above, histogram[bucket]


@compiled
def _from_bucket_up(bits: np.ndarray, bucket: int, above: int, within: int) -> tuple[np.ndarray, np.ndarray]:
    """The columns whose values are in `bucket` or above it, and the values that are in it."""
    columns, values = np.empty(above + within, np.int64), np.empty(within, np.uint32)
    column_count = value_count = 0
    for column in range(len(bits)):
        its_bucket = bits[column] >> BUCKET_SHIFT
        if its_bucket >= bucket:
            columns[column_count] = column
            column_count += 1
            if its_bucket == bucket:
                values[value_count] = bits[column]
                value_count += 1
    return columns, values
