"""Finds where the input contradicts itself in where a place lies."""

import re

import numpy as np

from chaml_core.data.zones import zones_at
from chaml_core.ingest.staging import StagedFile, Staging

APART_KM = 1  # more than a phone's error, or the size of a venue
_CITY_KM = 100
_OF_A_DEVICE = re.compile(r"device|user.?agent|(^|[\W_])(ip|os|idfa|idfv)($|[\W_])", re.IGNORECASE)
_SYSTEMATIC = 0.25  # from this share on, points that disagree are the wrong column and no stray readings

Sample = list[tuple[float, float]]


def _is_habitable(lat: float, lon: float) -> bool:
    """Whether the point exists and lies north of Antarctica."""
    return -60 <= lat <= 90 and abs(lon) <= 180


def _on_land(points: Sample) -> int:
    points = [point for point in points if _is_habitable(*point)]
    return sum(not zone.startswith("Etc/") for zone in zones_at([p[0] for p in points], [p[1] for p in points]))


def _look_swapped(points: Sample) -> bool:
    """Whether most points lie at sea, and nine in ten would not if swapped."""
    swapped = [(lon, lat) for lat, lon in points]
    # A tenth of the points settles it for most cities, since their mirror image lies at sea or nowhere.
    if not _on_land(swapped[: len(points) // 10 + 1]):
        return False
    return _on_land(points) < 0.5 * len(points) and _on_land(swapped) >= 0.9 * len(points)


def _mirror_a_town(points: Sample) -> bool:
    """Whether a twentieth of the points lie far from any town, and would be in a large one if swapped."""
    either_way = np.array([point for point in points if abs(point[0]) <= 180 and abs(point[1]) <= 90]).reshape(-1, 2)
    least = max(min(3, len(points)), len(points) / 20)
    if len(either_way) < least or _on_land([(lon, lat) for lat, lon in either_way]) < least:
        return False
    from chaml_core.ingest.cleaning.areas import km_to_town  # SciPy takes a moment to load

    in_town = either_way[km_to_town(either_way[:, ::-1], people=200_000) <= 15]
    return bool((km_to_town(in_town) > 30).sum() >= least)


def check_for_swaps(staging: Staging, by_towns: bool = False) -> None:
    """Stop if a file's points make sense only when swapped.

    `by_towns` also finds a swap that lands on other land, or spoils a part of the file. The towns are slow to load.
    """
    for number, prefix, points in (
        [] if "points" in staging.config.trust else staging.run("contradictions.sample_points")
    ):
        file, lat_role, lon_role = staging.files[number], f"{prefix}lat", f"{prefix}lon"
        if lat_role not in file.explicit_roles and (_look_swapped(points) or (by_towns and _mirror_a_town(points))):
            lat, lon = file.report.columns[lat_role], file.report.columns[lon_role]
            option = f"{file.kind.option(lat_role, lon)} {file.kind.option(lon_role, lat)}"
            raise staging.refusal("swapped_points", file.report.name, lat=lat, lon=lon, option=option)


def _as_users_position(file: StagedFile) -> str:
    columns, option = file.report.columns, file.kind.option
    options = [option("user_lat", columns["lat"]), option("user_lon", columns["lon"])]
    return " ".join([*options, *([option("city", "")] if "city" in columns else [])])


def check_places(staging: Staging) -> None:
    """Check the `spreads` of a log, before the place table lends the events anything."""
    if "points" in staging.config.trust:
        return
    if staging.config.place_tables:
        staging.run("contradictions.far_from_listed", km=APART_KM, across_cities=staging.config.group_cities != "never")
        for events, located, file, line, place, km in staging.run("contradictions.farthest"):
            facts = {"km": km, "limit": APART_KM, "option": _as_users_position(staging.files[file])}
            if events > max(1, _SYSTEMATIC * located):
                raise staging.refusal("far_from_listed", staging.at(file, line), events, place, **facts)
            staging.run("contradictions.clear_far_points")
            staging.note("listed_point_taken", staging.at(file, line), events, place, **facts)
    # Places may all be given their city's centre. Only in an export of devices is that a sign of where the user was.
    from_devices = any(_OF_A_DEVICE.search(name) for file in staging.files for name in file.report.ignored)
    scattered = staging.run("contradictions.scattered_ids", km=APART_KM, city_km=_CITY_KM, from_devices=from_devices)
    for places, share, file, place, km in scattered:
        facts = {"km": km, "limit": APART_KM, "option": _as_users_position(staging.files[file])}
        if places >= 3 and share > _SYSTEMATIC:
            raise staging.refusal("devices_points", count=places, example=place, **facts)
        staging.note("scattered_ids", count=places, example=place, **facts)
