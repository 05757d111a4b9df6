"""The network's inputs, put together from the groups of features. Each feature is scaled by hand to about ±2."""

import numpy as np
import torch
from torch import Tensor

from chaml_core.data.city import Requests, Visits
from chaml_core.data.signal_config import NO_SIGNALS, SignalConfig
from chaml_core.models.base import Statistics
from chaml_core.models.relational import pair_features
from chaml_core.models.relational.columns import prefixed
from chaml_core.models.relational.history_features import REQUEST_FEATURES, walk_histories
from chaml_core.models.relational.occasions import add_occasions
from chaml_core.models.relational.outings import add_outings
from chaml_core.models.relational.pair_features import PAIR, Candidates, CityTables
from chaml_core.models.relational.place_spread import SPREAD_TRAITS
from chaml_core.models.relational.place_traits import ARRIVAL_TRAITS, USAGE_TRAITS
from chaml_core.models.relational.positions import POSITION_FEATURES, add_positions, add_trips_from_here
from chaml_core.models.relational.relations import RECENT_PLACES, relations_to_recent
from chaml_core.models.relational.signal_features import SignalFeatures
from chaml_core.models.relational.statistics import CITY_FEATURES
from chaml_core.models.relational.surroundings import SURROUNDINGS
from chaml_core.models.relational.taste_features import USER_FEATURES, add_tastes
from chaml_core.runtime.compiled import array
from chaml_core.runtime.tensor_trees import tensor_dataclass

CONTEXT_FEATURES = (
    *REQUEST_FEATURES,
    *prefixed("city_", CITY_FEATURES),
    *prefixed("last_place_", USAGE_TRAITS + ARRIVAL_TRAITS),
    *USER_FEATURES,
    *prefixed("last_place_", SPREAD_TRAITS),
    *POSITION_FEATURES,
    *prefixed("last_place_", SURROUNDINGS),
)
# The weights of the context features from this one on start at zero.
FIRST_OPTIONAL_CONTEXT = CONTEXT_FEATURES.index(f"last_place_{ARRIVAL_TRAITS[0]}")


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
    signal_pair: Tensor  # [R, C, w] of the user's own columns; w is 0 with none
    signal_context: Tensor  # [R, w']


def relational_inputs(
    statistics: Statistics,
    visits: Visits,
    requests: Requests,
    candidates: Tensor,
    history_limit: int,
    signals: SignalConfig = NO_SIGNALS,
) -> RelationalInputs:
    """Compute every feature of the `requests` and their `candidates` [R, C]."""
    places = visits.places
    city = CityTables(*(array(statistics[name]) for name in CityTables._fields))
    lists = _candidate_lists(visits, requests, array(candidates), unseen_row=len(city.visits) - 1)
    histories = walk_histories(visits, requests, lists.origin, int(statistics["last_time"]), history_limit)
    relations = relations_to_recent(statistics, places, lists.place, histories)

    pair = np.zeros((*lists.place.shape, len(PAIR)), np.float32)
    visit_candidate = pair_features.add_own_visits(pair, lists, city, histories, len(places))
    pair_features.add_place_and_time(pair, lists, city)
    pair_features.add_moves(pair, lists, city)
    pair_features.add_geography(pair, lists, relations, array(places.xy))
    pair_features.add_vector_cosines(pair, lists, relations, places.vectors)
    add_occasions(pair, lists, statistics, visits, requests)
    add_outings(pair, lists, statistics, histories, places.xy)
    of_user = add_tastes(pair, lists, statistics, places, histories, requests)
    of_position = add_positions(pair, lists, statistics, visits, requests, histories)
    add_trips_from_here(pair, histories, visit_candidate)

    of_city = array(statistics["city"])[None].repeat(len(pair), 0)
    traits, spread = city.traits[lists.last_row], len(SPREAD_TRAITS)
    context = [histories.request, of_city, traits[:, :-spread], of_user, traits[:, -spread:], of_position]
    parts = {
        "pair": pair,
        "context": np.concatenate([*context, city.surroundings[lists.last_row]], 1),
        "is_own": pair[..., PAIR.is_own] > 0,
        "category": lists.category,
        "last_category": lists.last_category,
        "visit": histories.visit,
        "visit_request": np.arange(1, len(pair) + 1).repeat(np.diff(histories.first)),
        "visit_candidate": visit_candidate,
        "visit_recent": (histories.visit_own + 1) * (histories.visit_own < RECENT_PLACES),
        "relations": relations.to_each,
    }
    signal_features = SignalFeatures(signals, statistics, visits, requests, candidates, history_limit)
    of_pair, of_context = signal_features.pair_and_context()
    tensors = {name: torch.from_numpy(values) for name, values in parts.items()}
    return RelationalInputs(**tensors, signal_pair=of_pair, signal_context=of_context)


def _candidate_lists(visits: Visits, requests: Requests, candidates: np.ndarray, unseen_row: int) -> Candidates:
    def row_of(place: np.ndarray) -> np.ndarray:
        """No place (-1), and one that the statistics never saw, read the tables' last row."""
        return np.where(place < 0, unseen_row, np.minimum(place, unseen_row))

    has_history, category = array(requests.length) > 0, array(visits.places.category)
    last_visit, (last, before_last) = array(requests.end)[has_history] - 1, np.full((2, len(requests)), -1)
    last[has_history] = array(visits.place)[last_visit]
    before_last[has_history] = array(visits.previous_place)[last_visit]
    return Candidates(
        place=candidates,
        row=np.minimum(candidates, unseen_row),
        category=category[candidates],
        last_row=row_of(last),
        before_last_row=row_of(before_last),
        last_category=category[last] * has_history,
        local_time=array(requests.local_time),
        origin=array(visits.origin(requests)),
        has_position=~np.isnan(array(requests.position)[:, 0]),
    )
