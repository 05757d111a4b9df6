"""Each place's closest places, by the cosine of their sets of visitors."""

from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from chaml_core.data.city import Visits
from chaml_core.data.history import ragged
from chaml_core.models.base import Statistics
from chaml_core.models.relational.arithmetic import insert_ranked
from chaml_core.runtime.compiled import compiled

RELATED_PLACES = 32
PLACES_A_USER = 100  # bounds the pairs that one user adds


class _Adjacency(NamedTuple):
    """A sparse matrix's pattern: row i has `indices[indptr[i] : indptr[i + 1]]`."""

    indptr: np.ndarray
    indices: np.ndarray


def related_places(visits: Visits, rows: Tensor, size: int) -> Statistics:
    """`related` [size, RELATED_PLACES], closest first and -1 for none, and their `relatedness`."""
    first_visits = rows[visits.visit_number[rows] == 0].flip(0)
    _, rank_in_user = ragged(visits.user[first_visits].unique_consecutive(return_counts=True)[1])
    latest = first_visits[rank_in_user < PLACES_A_USER]
    user, place = visits.user[latest].numpy(), visits.place[latest].numpy()
    # Somebody who goes everywhere says less about any two places.
    user_weight = np.bincount(user).clip(min=1) ** -0.5
    norm = np.sqrt(np.bincount(place, user_weight[user], size) + 1)
    visited = sparse.csr_array((np.ones(len(user), bool), (place, user)), shape=(size, len(user_weight)))
    related, relatedness = _closest(_adjacency(visited), _adjacency(visited.tocsc()), user_weight, norm)
    return {"related": torch.from_numpy(related), "relatedness": torch.from_numpy(relatedness)}


def _adjacency(matrix: sparse.csr_array | sparse.csc_array) -> _Adjacency:
    return _Adjacency(matrix.indptr.astype(np.int64), matrix.indices.astype(np.int64))


@compiled
def _closest(
    users_of: _Adjacency, places_of: _Adjacency, user_weight: np.ndarray, norm: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """One row of the place-by-place product at a time, of which only the best are kept."""
    size = len(norm)
    related, relatedness = np.full((size, RELATED_PLACES), -1, np.int32), np.zeros((size, RELATED_PLACES), np.float32)
    shared, nonzero = np.zeros(size), np.empty(size, np.int64)  # the row, and the columns where it is not 0
    for place in range(size):
        count = 0
        for user in users_of.indices[users_of.indptr[place] : users_of.indptr[place + 1]]:
            for at in range(places_of.indptr[user], places_of.indptr[user + 1]):
                other = places_of.indices[at]
                if not shared[other]:
                    nonzero[count] = other
                    count += 1
                shared[other] += user_weight[user]

        top_cosine, top_place, inserted = relatedness[place], related[place], 0
        for other in nonzero[:count]:
            cosine = np.float32(shared[other] / (norm[place] * norm[other]))
            shared[other] = 0
            if other != place and cosine > top_cosine[-1]:
                insert_ranked(top_cosine, top_place, min(inserted, RELATED_PLACES - 1), cosine, other)
                inserted += 1
    return related, relatedness
