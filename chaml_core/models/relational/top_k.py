"""The best few of a stream of scores, kept in order."""

import numpy as np

from chaml_core.runtime.compiled import compiled


@compiled
def insert_ranked(scores: np.ndarray, items: np.ndarray, free: int, score: np.float32, item: int) -> None:
    """Insert into the descending `scores` and their `items`, giving up the position `free`. Ties keep their order."""
    at = free
    while at and score > scores[at - 1]:
        scores[at] = scores[at - 1]
        items[at] = items[at - 1]
        at -= 1
    scores[at] = score
    items[at] = item
