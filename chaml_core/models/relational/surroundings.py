"""What a place's surroundings and its category say of it. They speak for a place that few have visited yet."""

import numpy as np
import torch
from torch import Tensor

from chaml_core.data.city import Visits
from chaml_core.data.place_kinds import KINDS, Kind
from chaml_core.runtime.compiled import array

# What its category's name says of a place. Formulas: `_describe_kind`.
KIND_TRAITS = ("kind_gateway", "kind_loyalty", "kind_travellers", "kind_hour_sin", "kind_hour_cos")
# Formulas: `surroundings`.
SURROUNDINGS = (
    "log_km_from_centre",
    "log_places_next_door",
    "log_places_in_district",
    "category_log_places",
    "category_visitors_lift",
    "category_returns_lift",
    "category_newcomers_lift",
    *KIND_TRAITS,
)
NEXT_DOOR_KM, DISTRICT_KM = 0.4, 3.0  # the sides of the squares in which places are counted
CATEGORY_PRIOR = 2  # events at the city's rate that every category is given


def _describe_kind(name: str, kind: Kind) -> tuple[float, ...]:
    angles = np.array(kind.peaks) * np.pi / 12
    gateway = {"airport": 3, "airport gate": 1.5, "station": 0.5}.get(name, 0)
    return gateway, kind.loyalty, kind.travellers, np.sin(angles).mean(), np.cos(angles).mean()


_OF_KINDS = np.array([[0] * len(KIND_TRAITS), *(_describe_kind(*named) for named in KINDS.items())])


def surroundings(visits: Visits, rows: Tensor, known: Tensor) -> Tensor:
    """Return [P + 1, SURROUNDINGS] from the events `rows` and the `known` places [P]. Any other place has zeros."""
    (places,) = array(known).nonzero()
    table = np.zeros((len(known) + 1, len(SURROUNDINGS)), np.float32)
    if not len(places):
        return torch.from_numpy(table)
    xy, all_categories = array(visits.places.xy)[places], array(visits.places.category)
    category, size = all_categories[places], all_categories.max() + 1
    km = np.hypot(*(xy - np.median(xy, 0)).T)
    visited, visit_number = all_categories[array(visits.place[rows])], array(visits.visit_number[rows])
    of_category = np.bincount(category, minlength=size)
    visitors, returns, newcomers = (
        np.bincount(visited, counts, size)
        for counts in (visit_number == 0, visit_number == 1, array(visits.requests.length[rows]) == 0)
    )

    def lift(counts: np.ndarray, among: np.ndarray) -> np.ndarray:
        expected = among * counts.sum() / max(among.sum(), 1)
        return np.log((counts + CATEGORY_PRIOR) / (expected + CATEGORY_PRIOR))[category] * (category > 0)

    traits = {
        "log_km_from_centre": np.log((km + 0.2) / (np.median(km) + 0.2)) / 1.5,
        "log_places_next_door": np.log(_in_same_square(xy, NEXT_DOOR_KM)) / 2,
        "log_places_in_district": np.log(_in_same_square(xy, DISTRICT_KM) / len(places)) / 2 + 1.5,
        "category_log_places": (np.log(of_category[category] / len(places)) / 2 + 2) * (category > 0),
        "category_visitors_lift": lift(visitors, of_category),
        "category_returns_lift": 2 * lift(returns, visitors),
        "category_newcomers_lift": lift(newcomers, visitors),
        **dict(zip(KIND_TRAITS, _OF_KINDS[array(visits.places.kind)[places]].T, strict=True)),
    }
    table[places] = np.column_stack([traits[name] for name in SURROUNDINGS])
    return torch.from_numpy(table)


def _in_same_square(xy: np.ndarray, side_km: float) -> np.ndarray:
    """Count the places in each one's square, as a mean over two grids so that no edge cuts off its neighbours."""
    total = np.zeros(len(xy))
    for shift in (0, 0.5):
        east, north = np.floor(xy / side_km + shift).astype(np.int64).T
        _, square, counts = np.unique(east << 32 | north & 0xFFFFFFFF, return_inverse=True, return_counts=True)
        total += counts[square] / 2
    return total
