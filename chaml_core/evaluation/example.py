"""One request, for the report's map."""

import numpy as np
import pyarrow as pa
import torch
from pydantic import BaseModel

from chaml_core.ranking.city_model import CityModel
from chaml_core.ranking.metrics import LIST_LENGTH
from chaml_core.runtime.cores import one_thread

HISTORY_SHOWN = 20
PLACES_SHOWN = 1500

Point = tuple[float, float]  # km east and north of the city's centre


class Example(BaseModel):
    city: str
    places: list[Point]
    history: list[Point]  # earliest first
    recommended: list[Point]  # best first
    answer: Point
    rank: int | None


@one_thread()
def example_request(model: CityModel, events: pa.Table, asked: np.ndarray) -> Example:
    """The request whose history is nearest to 20 visits long. How well it was served plays no part."""
    visits = model.catalogue.encode(events).visits
    rows = torch.from_numpy(np.flatnonzero(asked))
    row = rows[(visits.requests.length[rows] - HISTORY_SHOWN).abs().argmin()][None]
    request, xy = visits.requests[row], visits.places.xy
    _, places, scores = next(model.rank(visits, request))
    best = places[0, scores[0].argsort(descending=True, stable=True)[:LIST_LENGTH]].tolist()
    history, is_real = request.window(HISTORY_SHOWN)
    answer, catalogue = int(visits.place[row]), model.catalogue.places.xy
    return Example(
        city=model.name,
        places=catalogue[:: len(catalogue) // PLACES_SHOWN + 1].tolist(),
        history=xy[visits.place[history[is_real].flip(0)]].tolist(),
        recommended=xy[best].tolist(),
        answer=tuple(xy[answer].tolist()),
        rank=best.index(answer) + 1 if answer in best else None,
    )
