"""What a list says of its places, on request."""

import math
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from chaml_core.ranking.probability import Calibration, Options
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
    "probability": pa.float64(),
}


def details_of(
    group: CityRequests, ranker: Ranker, row: int, places: list[int], scores: list[float]
) -> dict[str, list[Any]]:
    """For the request `row` of `group`. The distance is from the user's position, else the last place, else empty."""
    if not places:
        return {name: [] for name in DETAILS}
    visits, request, projection = group.encoded.visits, group.requests[row : row + 1], group.city.catalogue.projection
    last_place = visits.place[int(request.start) : int(request.end)][-1:].tolist()
    described = _describe(group, row, places + last_place)
    xy = projection(*np.array([described["lat"], described["lon"]], np.float64))
    origin = xy[-1] if last_place and request.position.isnan().any() else request.position[0]
    distances = (xy[: len(places)] - origin).norm(dim=1).tolist()
    return {name: values[: len(places)] for name, values in described.items()} | {
        "distance_km": [None if math.isnan(km) else round(km, 3) for km in distances],
        "reason": reasons(ranker, visits, request, torch.tensor(places), distances),
        "probability": _probabilities(group, ranker, row, places, scores),
    }


def _probabilities(
    group: CityRequests, ranker: Ranker, row: int, places: list[int], scores: list[float]
) -> list[float]:
    """They are taken among all that the request could be offered, so no control changes them."""
    visits, request = group.encoded.visits, group.requests[row : row + 1]
    options = Options.of(ranker, visits, request)
    # A score's last digits depend on the batch, so the options' own are used where there are any.
    is_real = options.scores.isfinite()
    unrestricted = dict(zip(options.places[is_real].tolist(), options.scores[is_real].tolist(), strict=True))
    scores = [unrestricted.get(place, score) for place, score in zip(places, scores, strict=True)]
    is_own = torch.isin(torch.tensor([places]), visits.place[int(request.start) : int(request.end)])
    calibration = group.city.calibration if ranker is group.city else Calibration()
    return [
        float(f"{chance:.4g}")
        for chance in calibration.probabilities(options, torch.tensor([scores]), is_own)[0].tolist()
    ]


def _describe(group: CityRequests, row: int, places: list[int]) -> dict[str, list[Any]]:
    """A private place, like one that the model lacks, is described only by what the request's history says of it."""
    table, sent = group.city.catalogue.table, group.sent_places(row)
    known = table.take(np.minimum(places, len(table) - 1))
    columns = known.select(["name", "category", "lat", "lon"]).to_pydict()
    for at, (place, is_private) in enumerate(zip(places, known["private"].to_pylist(), strict=True)):
        if is_private or place >= len(table):
            for name, values in columns.items():
                values[at] = sent[place].get(name)
    return columns
