"""Gives every row of `events` a city: its own label, or the metropolitan area that its coordinates fall in."""

import numpy as np
import pyarrow as pa
from scipy.spatial import KDTree

from chaml_core.ingest.area_names import name_areas
from chaml_core.ingest.areas import find_areas, on_sphere, strongest_pull
from chaml_core.ingest.limits import MAX_CITIES
from chaml_core.ingest.staging import Staging
from chaml_core.runtime.errors import ChamlError

Columns = dict[str, np.ndarray]


def _check_count(cities: int, remedy: str) -> None:
    if cities > MAX_CITIES:
        raise ChamlError(f"The input has {cities:,} cities, more than {MAX_CITIES:,}. {remedy}")


def _outshone(labels: Columns, radius_km: float) -> np.ndarray:
    """Which labels, sorted by size, have their centre within half the radius of a larger one's."""
    centres = on_sphere(labels["lat"], labels["lon"])
    _, near = KDTree(centres).query(centres, k=32, distance_upper_bound=radius_km / 2)
    return near.min(axis=1) < np.arange(len(centres))


def _holds_districts(staging: Staging, labels: Columns) -> bool:
    """Twin cities are common. A quarter of all labels crowding larger ones is not."""
    crowding = _outshone(labels, staging.config.radius_km)
    # Ids that repeat from label to label are numbered by city, and merging would confuse the places.
    if crowding.sum() >= max(2, len(crowding) / 4) and staging.run("shared_ids")[0][0] < 0.05:
        return True
    if crowding.any():
        staging.warnings.append(
            f"{labels['city'][crowding][0]!r} lies within {staging.config.radius_km / 2:g} km of a larger city, "
            "and is kept apart. To merge such neighbours: --group-cities always."
        )
    return False


def _warn_if_scattered(staging: Staging) -> None:
    km = 4 * staging.config.radius_km
    for (city,) in staging.run("scattered_label", km=km):
        staging.warnings.append(
            f"Many places of {city!r} lie over {km:g} km from its centre. "
            "If the name covers several cities: --group-cities always."
        )


def _majority_labels(staging: Staging, cells: np.ndarray, area_of_cell: np.ndarray, areas: int) -> list[str | None]:
    staging.connection.register("cell_areas", pa.table({"cell": cells, "area": area_of_cell}))
    labels = dict(staging.run("area_labels"))
    staging.connection.unregister("cell_areas")
    return [labels.get(area) for area in range(areas)]


def _assign(staging: Staging, kept_labels: Columns | None) -> int:
    """Place all rows, or with `kept_labels` the rows that have no city. Return the number of new areas."""
    radius_km, regroup = staging.config.radius_km, kept_labels is None
    cells = staging.select("open_cells", regroup=regroup).fetchnumpy()
    points = on_sphere(cells["lat"], cells["lon"])
    names: list[str] = []
    city = np.full(len(points), -1)
    if kept_labels is not None:
        names = list(kept_labels["city"])
        city = strongest_pull(
            points, on_sphere(kept_labels["lat"], kept_labels["lon"]), kept_labels["places"], radius_km
        )
    far, known = np.flatnonzero(city < 0), len(names)
    if len(far):
        areas = find_areas(points[far], cells["places"][far], radius_km)
        _check_count(known + len(areas.centres), "Give a larger --radius-km.")
        city[far] = known + areas.of_point
        centres = far[areas.centres]
        labels = _majority_labels(staging, cells["cell"][far], areas.of_point, len(centres))
        names += name_areas(cells["lat"][centres], cells["lon"][centres], labels, names, radius_km)
    cities = pa.array(names, pa.string()).take(city)
    staging.connection.register("cell_cities", pa.table({"cell": cells["cell"], "city": cities}))
    staging.run("assign_cities", regroup=regroup)
    staging.connection.unregister("cell_cities")
    return len(names) - known


def group_cities(staging: Staging, unlabelled: int) -> None:
    """Settle the city of each row. `unlabelled` counts the rows that have none."""
    config = staging.config
    staging.run("sites")
    labels = staging.select("labels").fetchnumpy()
    count = len(labels["city"])
    _check_count(count, "If the wrong column was taken, give --column city=NAME, or --column city= for none.")
    if count == 0 or config.group_cities == "always":
        regroup, cause = True, "Places" if count else "No city is given, so places"
    else:
        regroup = config.group_cities == "auto" and _holds_districts(staging, labels)
        cause = f"The {count:,} city names look like districts (--group-cities never keeps them), so places"
    if regroup:
        areas = _assign(staging, None)
        staging.assumptions.append(
            f"{cause} are grouped into {areas:,} {'area' if areas == 1 else 'areas'} "
            f"with a radius of {config.radius_km:g} km (--radius-km)."
        )
    elif unlabelled:
        _assign(staging, labels)
        staging.assumptions.append(
            f"Rows with no city ({unlabelled:,}) go to a city within {config.radius_km:g} km, or to a new area."
        )
    if not regroup:
        _warn_if_scattered(staging)
    staging.connection.execute("DROP TABLE sites")
