"""Groups points into metropolitan areas. Points are unit vectors, so the poles and the date line need no care."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

EARTH_RADIUS_KM = 6371.0


def on_sphere(lat: np.ndarray, lon: np.ndarray) -> np.ndarray:
    """Return [points, 3] positions in kilometres. Within a city, a straight line is as long as the way over ground."""
    lat, lon = np.radians(lat), np.radians(lon)
    return EARTH_RADIUS_KM * np.column_stack([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)])


def strongest_pull(points: np.ndarray, centres: np.ndarray, sizes: np.ndarray, radius_km: float) -> np.ndarray:
    """Return, for each point, the centre within the radius that draws it most, or -1.

    The pull is size over squared distance, so a suburb goes to the metropolis and not to the village next to it.
    """
    distance, nearest = KDTree(centres).query(points, k=8, distance_upper_bound=radius_km * (1 + 1e-9))
    pull = np.append(sizes, 0)[nearest] / (distance + radius_km / 5) ** 2
    chosen = nearest[np.arange(len(points)), pull.argmax(axis=1)]
    return np.where(chosen < len(centres), chosen, -1)


@dataclass(frozen=True)
class Areas:
    """`centres` indexes the points, largest area first. `of_point` indexes `centres`."""

    centres: np.ndarray
    of_point: np.ndarray


def find_areas(points: np.ndarray, weights: np.ndarray, radius_km: float) -> Areas:
    """Put a centre on the densest ground that no centre reaches yet, until all is reached."""
    _, block = np.unique(np.floor(points / (radius_km / 5)).astype(np.int64), axis=0, return_inverse=True)
    density = np.bincount(block, weights)[block]
    tree = KDTree(points)
    reached = np.zeros(len(points), dtype=bool)
    centres, sizes = [], []
    for point in np.lexsort((-weights, -density)).tolist():
        if not reached[point]:
            near = np.array(tree.query_ball_point(points[point], radius_km))
            centres.append(point)
            sizes.append(weights[near[~reached[near]]].sum())
            reached[near] = True
    chosen = strongest_pull(points, points[centres], np.array(sizes), radius_km)
    by_size = np.argsort(-np.bincount(chosen, weights, len(centres)), kind="stable")[: len(np.unique(chosen))]
    rank = np.zeros(len(centres), dtype=np.int64)
    rank[by_size] = np.arange(len(by_size))
    return Areas(np.array(centres)[by_size], rank[chosen])
