"""What reading needs to know of a saved model, built once and kept for as long as the model lives."""

from weakref import WeakKeyDictionary, ref

import numpy as np

from chaml_core.data.labels import where
from chaml_core.ingest.known_places import KnownPlaces
from chaml_core.ranking.city_model import CityModel
from chaml_core.serving.saved_model import SavedModel


class ModelIndex:
    def __init__(self, known: KnownPlaces, model: SavedModel) -> None:
        self.model = ref(model)
        self.known = known
        self._rows = np.full(len(known.table) + 1, -1)  # the last entry is for the row -1
        self._filled: set[str] = set()

    def catalogue_rows(self, city: CityModel) -> np.ndarray:
        """For each of the city's rows in `known`, its row in the city's catalogue."""
        if city.name not in self._filled:
            rows = where(self.known.city.codes == self.known.city_codes.get(city.name, -1))
            self._rows[rows] = city.catalogue.find(self.known.table["poi_id"].take(rows))
            self._filled.add(city.name)
        return self._rows


_INDEXES: WeakKeyDictionary[SavedModel, ModelIndex] = WeakKeyDictionary()


def index_of(model: SavedModel) -> ModelIndex:
    if model not in _INDEXES:
        _INDEXES[model] = ModelIndex(KnownPlaces(model.known_places), model)
    return _INDEXES[model]
