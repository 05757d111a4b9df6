"""Relations between a request, its history and its candidates. Each is scaled by hand to about ±2."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from chaml_core.data.city import Requests, Visits
from chaml_core.models.base import Statistics
from chaml_core.models.relational import pair_features
from chaml_core.models.relational.history_features import HABITS, walk_histories
from chaml_core.models.relational.pair_features import COSINES, OWN_LATEST, PAIR_FEATURES, RECENT_PLACES
from chaml_core.models.relational.place_traits import PLACE_TRAITS
from chaml_core.runtime.compiled import array
from chaml_core.runtime.tensor_trees import tensor_dataclass

CONTEXT_FEATURES = HABITS + 3 + PLACE_TRAITS


@tensor_dataclass
class RelationalInputs:
    """R requests, C candidates and E visits in the histories. Positions count from 1, so that 0 is none."""

    pair: Tensor  # [R, C, PAIR_FEATURES]
    context: Tensor  # [R, CONTEXT_FEATURES]
    is_own: Tensor  # [R, C]
    category: Tensor  # [R, C]
    last_category: Tensor  # [R]
    visit: Tensor  # [E, VISIT_FEATURES]
    visit_request: Tensor  # [E]
    visit_candidate: Tensor  # [E] the candidate that is the same place
    visit_recent: Tensor  # [E] the recent place that is the same place
    relations: Tensor  # [R, RECENT_PLACES, RELATIONS, C]


def relational_inputs(
    statistics: Statistics, visits: Visits, requests: Requests, candidates: Tensor, history_limit: int
) -> RelationalInputs:
    def tables(*names: str) -> list[np.ndarray]:
        return [array(statistics[name]) for name in names]

    def in_tables(places: np.ndarray) -> np.ndarray:
        """No place, and one that the statistics never saw, read the tables' last row."""
        return np.where(places < 0, unseen, np.minimum(places, unseen))

    unseen, places, offered = len(statistics["visits"]) - 1, visits.places, array(candidates)
    origin, last_row, categories = array(visits.origin(requests)), array(requests.end) - 1, array(places.category)
    last, before_last = array(visits.place)[last_row], array(visits.previous_place)[last_row]
    listed, category = in_tables(offered), categories[offered]

    histories = walk_histories(visits, requests, origin, int(statistics["last_time"]), history_limit)
    recent, recency = pair_features.recent_places(histories)
    pair = np.zeros((*offered.shape, PAIR_FEATURES), np.float32)
    visit_candidate = pair_features.user_and_place(pair, offered, histories, len(places), *tables("visits"))
    usage = tables("visits", "traits", "hours", "weekdays", "city_hours", "city_weekdays")
    usage += tables("category_keys", "category_hours")
    pair_features.place_and_moment(pair, listed, category, array(requests.local_time), *usage)
    moves = tables("move_keys", "moves", "moves_out", "category_move_keys", "category_move_lift")
    last_places = in_tables(last), in_tables(before_last), categories[last]
    pair_features.moves_to_place(pair, listed, category, *last_places, *moves)
    where = origin, ~np.isnan(array(requests.position)[:, 0]), array(places.xy), categories
    relations = pair_features.relations_to_recent(
        pair, offered, recent, recency, *where, *tables("related", "relatedness")
    )
    if places.vectors.shape[1]:
        pair[..., COSINES:] = _cosines(places.vectors, candidates, torch.from_numpy(recent), torch.from_numpy(recency))

    city, traits = tables("city", "traits")
    parts = {
        "pair": pair,
        "context": np.hstack([histories.habits, city[None].repeat(len(last), 0), traits[in_tables(last)]]),
        "is_own": pair[..., OWN_LATEST] > 0,
        "category": category,
        "last_category": categories[last],
        "visit": histories.visit,
        "visit_request": np.arange(1, len(last) + 1).repeat(np.diff(histories.first)),
        "visit_candidate": visit_candidate,
        "visit_recent": (histories.visit_own + 1) * (histories.visit_own < RECENT_PLACES),
        "relations": relations,
    }
    return RelationalInputs(**{name: torch.from_numpy(values) for name, values in parts.items()})


def _cosines(vectors: Tensor, candidates: Tensor, recent: Tensor, recency: Tensor) -> np.ndarray:
    """With the last place and the recent ones. Cosines keep their meaning when each city has its own axes."""
    cosine = normalize(vectors[candidates], dim=-1) @ normalize(vectors[recent], dim=-1).mT
    return torch.stack([cosine[..., 0], (cosine * recency[:, None]).sum(-1)], -1).numpy()
