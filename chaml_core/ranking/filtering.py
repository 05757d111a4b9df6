"""Which places meet a request's controls. They are applied before the shortlist is drawn."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from chaml_core.data.catalogue import Catalogue, Encoded
from chaml_core.data.categories import is_among
from chaml_core.data.city import Requests
from chaml_core.data.history import own_places
from chaml_core.ranking.controls import NO_CONTROLS, Controls


@dataclass(frozen=True)
class ControlFilter:
    catalogue: Catalogue
    encoded: Encoded
    requests: Requests
    controls: Sequence[Controls]  # of each request

    def restrict(self, rows: slice, allowed: np.ndarray, extra: np.ndarray) -> None:
        """Clear what the requests `rows` rule out.

        `allowed` [r, P + E] has a column for each place of the catalogue, and then one for each of `extra` [r, E]:
        the places that only the request's history knows, and -1 after them.
        """
        visits, requests, size = self.encoded.visits, self.requests[rows], len(self.catalogue)
        origins = visits.origin(requests).numpy()
        histories = own_places(visits, requests)
        for controls, row, others, origin, own in zip(
            self.controls[rows], allowed, extra, origins, histories, strict=True
        ):
            if controls == NO_CONTROLS:
                continue
            others = others[others >= 0]
            row = row[: size + len(others)]
            if controls.candidates is not None:
                is_candidate = np.zeros_like(row)
                is_candidate[self._columns(controls.candidates, others)] = True
                row &= is_candidate
            row[self._columns(controls.exclude, others)] = False
            if controls.only_categories is not None:
                row &= self._has_category(controls.only_categories, others)
            if controls.within_km is not None:
                row &= self._is_within(controls.within_km, origin, others)
            if controls.new_only:
                row[own[own < size]] = row[size:] = False

    def _columns(self, ids: Sequence[str], others: np.ndarray) -> list[int]:
        """An id that neither the catalogue nor the history has is passed over."""
        if not ids:
            return []
        size, row_of_id = len(self.catalogue), self.catalogue.row_of_id
        of_history = {self.encoded.extra.ids[place - size]: size + at for at, place in enumerate(others.tolist())}
        columns = (row_of_id.get(place, of_history.get(place)) for place in ids)
        return [column for column in columns if column is not None]

    def _has_category(self, names: Collection[str], others: np.ndarray) -> np.ndarray:
        is_wanted = np.array([False, *(is_among(name, names) for name in self.catalogue.category_codes)])
        of_history = (self.encoded.extra.categories[place] for place in others - len(self.catalogue))
        is_wanted_in_history = [is_among(name, names) for name in of_history]
        return np.append(is_wanted[self.catalogue.places.category.numpy()], np.array(is_wanted_in_history, bool))

    def _is_within(self, km: float, origin: np.ndarray, others: np.ndarray) -> np.ndarray:
        """Nothing is within reach of an `origin` that is NaN."""
        xy = self.encoded.visits.places.xy.numpy()
        parts = (xy[: len(self.catalogue)], xy[others])
        return np.concatenate(
            [(part[:, 0] - origin[0]) ** 2 + (part[:, 1] - origin[1]) ** 2 <= km * km for part in parts]
        )
