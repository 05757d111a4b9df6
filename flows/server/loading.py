"""A model that is ready for traffic."""

import time
from dataclasses import dataclass
from typing import Any

from chaml_core.ranking.city_model import CityModel
from chaml_core.serving.recommending import recommend_records
from chaml_core.serving.saved_model import SavedModel

WARMING_SECONDS = 4  # so that a model of very many cities does not hold up a promotion


@dataclass(frozen=True)
class ServedModel:
    version: str
    model: SavedModel
    most_places: int  # in any one city


def make_ready(version: str, model: SavedModel) -> ServedModel:
    """A city's first request builds indexes and loads compiled code, so it is asked here and not by a client."""
    model.load_all()
    largest, *others = sorted(map(model.city, model.manifest.cities), key=lambda city: -len(city.catalogue))
    _try_out(model, largest)
    deadline = time.monotonic() + WARMING_SECONDS
    for city in others:
        if time.monotonic() < deadline:
            _try_out(model, city)
    return ServedModel(version, model, len(largest.catalogue))


def _try_out(model: SavedModel, city: CityModel) -> None:
    for request in _trial_requests(city):
        recommend_records(model, [request], k=10, details=True)


def _trial_requests(city: CityModel) -> list[dict[str, Any]]:
    centre = city.catalogue.projection
    newcomer = {"request_id": "trial", "city": city.name, "timestamp": "2026-01-02T12:00:00Z", "history": []}
    visit = {"poi_id": city.catalogue.ids[0], "timestamp": "2026-01-01T12:00:00Z"}
    elsewhere = visit | {"poi_id": "a place that no model has", "lat": centre.lat, "lon": centre.lon}
    controls = {"user_lat": centre.lat, "user_lon": centre.lon, "within_km": 50, "new_only": True}
    return [newcomer, newcomer | {"history": [visit]}, newcomer | {"history": [visit, elsewhere]} | controls]
