"""Coordinates become kilometres on a plane, so that a distance (Eq. 7) is a Euclidean norm."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from pyproj import Proj
from torch import Tensor


@dataclass(frozen=True)
class Projection:
    """Azimuthal equidistant about a city's centre: a kilometre is the same in Oslo and in Singapore."""

    lat: float
    lon: float

    @classmethod
    def around(cls, lat: np.ndarray, lon: np.ndarray) -> "Projection":
        # The median that is one of the values stays on the right side of the 180th meridian.
        return cls(*(float(np.quantile(values, 0.5, method="lower")) for values in (lat, lon)))

    @cached_property
    def _project(self) -> Proj:
        return Proj(proj="aeqd", lat_0=self.lat, lon_0=self.lon, ellps="WGS84", units="km")

    def __call__(self, lat: np.ndarray, lon: np.ndarray) -> Tensor:
        """Return [N, 2] kilometres east and north; NaN where a coordinate is missing."""
        xy = np.full((len(lat), 2), np.nan, dtype=np.float32)
        given = np.isfinite(lat + lon).nonzero()[0]
        if len(given) == 1:  # pyproj takes numbers several times faster than lists
            xy[given[0]] = self._project.transform(float(lon[given[0]]), float(lat[given[0]]))
        elif len(given):
            xy[given] = np.column_stack(self._project.transform(lon[given].tolist(), lat[given].tolist()))
        return torch.from_numpy(xy)
