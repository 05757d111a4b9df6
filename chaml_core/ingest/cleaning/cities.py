"""Gives every row of `events` a city: its own label, or the metropolitan area that its coordinates fall in."""

import numpy as np
import pyarrow as pa

from chaml_core.ingest.cleaning.areas import (
    Areas,
    find_areas,
    has_larger_neighbour,
    known_cities_of,
    name_areas,
    on_sphere,
    strongest_pull,
)
from chaml_core.ingest.limits import MAX_CITIES, MAX_SHARED_IDS
from chaml_core.ingest.staging import Staging
from chaml_core.runtime.errors import ChamlError

Arrays = dict[str, np.ndarray]


def _check_count(cities: int, remedy: str) -> None:
    if cities > MAX_CITIES:
        raise ChamlError(f"The input has {cities:,} cities, more than {MAX_CITIES:,}. {remedy}")


def _holds_districts(staging: Staging, labels: Arrays) -> bool:
    """Twin cities are common. A quarter of all labels crowding larger ones is not. A model's precedent comes first."""
    centres, radius_km = on_sphere(labels["lat"], labels["lon"]), staging.config.radius_km
    crowding = has_larger_neighbour(centres, radius_km)
    if labels["is_known"].any() and has_larger_neighbour(centres[labels["is_known"]], radius_km).any():
        return False
    look_like_districts = crowding.sum() >= max(2, len(crowding) / 4) or (
        crowding.any() and staging.run("cities.were_grouped")
    )
    if look_like_districts and staging.run("cities.shared_ids")[0][0] < MAX_SHARED_IDS:
        return True
    if crowding.any():
        staging.note("neighbouring_city", example=labels["city"][crowding][0], km=radius_km / 2)
    return False


def _area_names(staging: Staging, cells: Arrays, areas: Areas, taken: list[str]) -> list[str]:
    """The city of each of `cells`: the model's city that its area overlaps, or else a new name."""
    radius_km, points = staging.config.radius_km, on_sphere(cells["lat"], cells["lon"])
    squares = staging.relation("cities.known_squares").fetchnumpy()
    known, found = list(dict.fromkeys(squares["city"])), np.full(len(points), -1)
    if known:
        found = known_cities_of(points, areas, on_sphere(squares["lat"], squares["lon"]), squares["number"], radius_km)
    staging.connection.register("cell_areas", pa.table({"cell": cells["cell"], "area": areas.of_point}))
    majority = dict(staging.run("cities.area_labels"))
    labels = [majority.get(area) for area in range(len(areas.centres))]
    lat, lon, is_new = cells["lat"][areas.centres], cells["lon"][areas.centres], found[areas.centres] < 0
    new = name_areas(lat, lon, labels, is_new, [*taken, *known], radius_km)
    return [known[city] if city >= 0 else new[area] for city, area in zip(found, areas.of_point, strict=True)]


def _assign(staging: Staging, kept_labels: Arrays | None) -> int:
    """Place all rows, or with `kept_labels` the rows that have no city. Return the number of new areas."""
    radius_km, regroup = staging.config.radius_km, kept_labels is None
    cells = staging.relation("cities.open_squares", regroup=regroup).fetchnumpy()
    points = on_sphere(cells["lat"], cells["lon"])
    taken: list[str] = []
    city = np.full(len(points), -1)
    if kept_labels is not None:
        taken = list(kept_labels["city"])
        centres = on_sphere(kept_labels["lat"], kept_labels["lon"])
        city = strongest_pull(points, centres, kept_labels["places"], radius_km)
    names, far = np.array([*taken, None], object)[city], np.flatnonzero(city < 0)
    if len(far):
        areas = find_areas(points[far], cells["places"][far], radius_km)
        _check_count(len(taken) + len(areas.centres), "Give a larger --radius-km.")
        names[far] = _area_names(staging, {name: column[far] for name, column in cells.items()}, areas, taken)
    staging.connection.register("cell_cities", pa.table({"cell": cells["cell"], "city": pa.array(names, pa.string())}))
    staging.run("cities.assign", regroup=regroup)
    return len(set(names[far]))


def group_cities(staging: Staging, unlabelled: int) -> None:
    """Settle the city of each row. `unlabelled` counts the rows that have none."""
    config = staging.config
    staging.run("cities.sites")
    labels = staging.relation("cities.labels").fetchnumpy()
    count = len(labels["city"])
    _check_count(count, "If the wrong column was taken, give --column city=NAME, or --column city= for none.")
    if count == 0 or config.group_cities == "always":
        code = "grouped_as_asked" if count else "grouped_unlabelled"
        staging.note(code, count=_assign(staging, None), km=config.radius_km)
    elif config.group_cities == "auto" and _holds_districts(staging, labels):
        staging.note("grouped_districts", count=_assign(staging, None), km=config.radius_km, labels=count)
    else:
        if unlabelled:
            _assign(staging, labels)
            staging.note("rows_without_city", count=unlabelled, km=config.radius_km)
        for (city,) in staging.run("cities.scattered_label", km=4 * config.radius_km):
            staging.note("scattered_city", example=city, km=4 * config.radius_km)
    staging.connection.execute("DROP TABLE sites")
