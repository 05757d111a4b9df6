"""A made-up visitor's request, for the report's map. It shows public places only, and nobody's real visits."""

import numpy as np
import pyarrow as pa
import torch
from pydantic import BaseModel

from chaml_core.data.clock import HOUR_US
from chaml_core.data.samples import NO_HISTORY
from chaml_core.data.signal_config import CELL, EVENT_SIGNALS, SignalConfig, as_lists
from chaml_core.data.zones import utc_offsets
from chaml_core.ranking.city_model import CityModel
from chaml_core.ranking.metrics import LIST_LENGTH
from chaml_core.runtime.cores import one_thread

VISITS, HOURS_APART = 4, 24
PLACES_SHOWN = 1500

Point = tuple[float, float]  # km east and north of the city's centre


class Example(BaseModel):
    """Empty in a city with no public place."""

    city: str
    places: list[Point] = []
    history: list[Point] = []  # earliest first
    recommended: list[Point] = []  # best first


@one_thread()
def made_up_request(model: CityModel, signals: SignalConfig) -> Example:
    """The visitor goes to one of the city's most visited public places each day, and asks on the next."""
    catalogue, public = model.catalogue, np.flatnonzero(model.catalogue.is_public)
    if not len(public):
        return Example(city=model.name)
    visited = public[np.argsort(-model.counts["visits"].numpy()[public], kind="stable")[:VISITS]]
    visits = catalogue.encode(_events(model, np.append(visited, visited[0]), signals)).visits
    _, places, scores = next(model.rank(visits, visits.requests[-1:]))
    best = scores[0].argsort(descending=True, stable=True)[:LIST_LENGTH]
    xy = catalogue.places.xy
    return Example(
        city=model.name,
        places=xy[torch.from_numpy(public[:: len(public) // PLACES_SHOWN + 1].copy())].tolist(),
        history=xy[torch.from_numpy(visited)].tolist(),
        recommended=xy[places[0, best[scores[0, best].isfinite()]]].tolist(),
    )


def _events(model: CityModel, places: np.ndarray, signals: SignalConfig) -> pa.Table:
    """One user's visits to `places`, after the city's last event. The last one stands for the request."""
    rows, centre = model.catalogue.table.take(places), model.catalogue.projection
    earlier = np.arange(len(places))
    time_us = model.last_event_us + (earlier + 1) * HOURS_APART * HOUR_US
    columns = {name: rows[name] for name in ("poi_id", "lat", "lon", "category")} | {
        "user_id": ["visitor"] * len(places),
        "time_us": time_us,
        "utc_offset": utc_offsets(centre.lat, centre.lon, time_us),
        "earlier": earlier,
        **dict.fromkeys(["user_lat", "user_lon"], pa.nulls(len(places))),
    }
    events = pa.table(columns, NO_HISTORY.schema)
    empty = [pa.nulls(len(places), CELL) for _ in signals.of_events]
    return events.append_column(EVENT_SIGNALS, as_lists(empty)) if empty else events
