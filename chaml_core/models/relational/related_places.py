"""Each place's closest places, by the cosine of their sets of visitors."""

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from chaml_core.data.city import Visits
from chaml_core.data.history import ragged
from chaml_core.models.base import Statistics
from chaml_core.runtime.compiled import compiled

RELATED_PLACES = 32
PLACES_A_USER = 100  # bounds the pairs that one user adds


def related_places(visits: Visits, rows: Tensor, size: int) -> Statistics:
    """`related` [size, RELATED_PLACES], -1 for none, and their `relatedness`."""
    rows = rows[visits.visit_number[rows] == 0].flip(0)
    rows = rows[ragged(visits.user[rows].unique_consecutive(return_counts=True)[1])[1] < PLACES_A_USER]
    user, place = visits.user[rows].numpy(), visits.place[rows].numpy()
    # Somebody who goes everywhere says less about any two places.
    weight = np.bincount(user).clip(min=1) ** -0.5
    visitors = sparse.csr_array((np.ones(len(user), bool), (place, user)), shape=(size, len(weight)))
    lists = (part.astype(np.int64) for table in (visitors, visitors.tocsc()) for part in (table.indptr, table.indices))
    related, strength = _closest(weight, np.sqrt(np.bincount(place, weight[user], size) + 1), *lists)
    return {"related": torch.from_numpy(related), "relatedness": torch.from_numpy(strength)}


@compiled
def _closest(
    weight: np.ndarray,
    norm: np.ndarray,
    first_visitor: np.ndarray,
    visitors: np.ndarray,
    first_place: np.ndarray,
    places: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """One row of the place-by-place product at a time, of which only the best are kept."""
    size = len(norm)
    related, strength = np.full((size, RELATED_PLACES), -1, np.int32), np.zeros((size, RELATED_PLACES), np.float32)
    shared, met = np.zeros(size), np.empty(size, np.int64)
    for place in range(size):
        count = 0
        for user in visitors[first_visitor[place] : first_visitor[place + 1]]:
            for at in range(first_place[user], first_place[user + 1]):
                if not shared[places[at]]:
                    met[count], count = places[at], count + 1
                shared[places[at]] += weight[user]
        kept = 0
        for other in met[:count]:
            cosine, shared[other] = np.float32(shared[other] / (norm[place] * norm[other])), 0
            if other != place and cosine > strength[place, -1]:
                at, kept = min(kept, RELATED_PLACES - 1), kept + 1
                while at and cosine > strength[place, at - 1]:
                    related[place, at], strength[place, at], at = (
                        related[place, at - 1],
                        strength[place, at - 1],
                        at - 1,
                    )
                related[place, at], strength[place, at] = other, cosine
    return related, strength
