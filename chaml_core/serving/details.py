"""What a list says of its places, on request."""

import math
from typing import Any

import pyarrow as pa
import torch

from chaml_core.ranking.ranker import Ranker
from chaml_core.ranking.reasons import reasons
from chaml_core.serving.batch import CityRequests

DETAILS = {
    "name": pa.string(),
    "category": pa.string(),
    "lat": pa.float64(),
    "lon": pa.float64(),
    "distance_km": pa.float64(),
    "reason": pa.string(),
}


def details_of(group: CityRequests, ranker: Ranker, row: int, places: list[int]) -> dict[str, list[Any]]:
    """For the request `row` of `group`. The distance is from the user's position, else the last place, else empty."""
    if not places:
        return {name: [] for name in DETAILS}
    visits, request, listed = group.encoded.visits, group.requests[row : row + 1], torch.tensor(places)
    described = [_describe(group, place) for place in places]
    distances = (visits.places.xy[listed] - visits.origin(request)).norm(dim=1).tolist()
    return {name: [place[name] for place in described] for name in ("name", "category", "lat", "lon")} | {
        "distance_km": [None if math.isnan(km) else round(km, 3) for km in distances],
        "reason": reasons(ranker, visits, request, listed),
    }


def _describe(group: CityRequests, place: int) -> dict[str, Any]:
    table, extra = group.city.catalogue.table, group.encoded.extra
    if place < len(table):
        return table.slice(place, 1).to_pylist()[0]
    at = place - len(table)
    return {"name": None, "category": extra.categories[at], "lat": float(extra.lat[at]), "lon": float(extra.lon[at])}
