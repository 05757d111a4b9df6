"""Finds where the input contradicts itself: in where a place lies, or in how an id is written."""

from chaml_core.data.zones import zones_at
from chaml_core.ingest.problems import Problem
from chaml_core.ingest.roles import EVENTS
from chaml_core.ingest.staging import StagedFile, Staging
from chaml_core.runtime.errors import ChamlError

APART_KM = 1  # more than a phone's error, or the size of a venue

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


def check_for_swaps(staging: Staging) -> None:
    """Stop if a file's points make sense only when swapped. Warn if they merely lie at sea, as ships do."""
    for number, prefix, points in staging.run("contradictions.sample_points"):
        file, lat_role, lon_role = staging.files[number], f"{prefix}lat", f"{prefix}lon"
        if lat_role in file.explicit_roles or not _look_swapped(points):
            continue
        lat, lon = file.report.columns[lat_role], file.report.columns[lon_role]
        option = f"{file.kind.option(lat_role, lon)} {file.kind.option(lon_role, lat)}"
        facts = {"lat": lat, "lon": lon, "option": option}
        impossible = [point for point in points if not _is_habitable(*point)]
        if 2 * len(impossible) >= len(points):
            example = f"{min(impossible)[0]:g}"
            raise ChamlError(str(Problem(code="swapped_points", where=file.report.name, example=example, facts=facts)))
        staging.problems.append(Problem(code="points_at_sea", where=file.report.name, facts=facts))


def _as_users_position(file: StagedFile) -> str:
    columns, option = file.report.columns, file.kind.option
    options = [option("user_lat", columns["lat"]), option("user_lon", columns["lon"])]
    return " ".join([*options, *([option("city", "")] if "city" in columns else [])])


def check_places(staging: Staging) -> None:
    """Check the staged rows of a log, before the place table lends them anything."""
    staging.run("contradictions.spreads")
    for events, file, line, place, km in staging.run("contradictions.far_from_listed", km=APART_KM):
        option = _as_users_position(staging.files[file])
        staging.note("far_from_listed", staging.at(file, line), events, place, km=km, limit=APART_KM, option=option)
    for places, file, place, km in staging.run("contradictions.scattered_ids", km=APART_KM):
        option = _as_users_position(staging.files[file])
        staging.note("scattered_ids", count=places, example=place, km=km, limit=APART_KM, option=option)
    for pairs, longer, shorter in staging.run("contradictions.places_lost_zeros", km=APART_KM / 10):
        staging.note("places_lost_zeros", count=pairs, example=longer, other=shorter)
    if sum(file.kind is EVENTS for file in staging.files) > 1:
        for pairs, longer, shorter in staging.run("contradictions.users_lost_zeros"):
            staging.note("users_lost_zeros", staging.at(*longer), pairs, other=staging.at(*shorter))
    staging.connection.execute("DROP TABLE spreads")


def check_ids(staging: Staging) -> None:
    """Point out the marks of a careless export in `events`. Ids are never rewritten."""
    for role, *examples in staging.run("contradictions.doubtful_ids"):
        for code, example in zip(("rounded_id", "placeholder_id", "float_ids"), examples, strict=True):
            if example and role == "user_id":
                (first,) = staging.run("contradictions.first_row_of_user", user_id=example)
                staging.note(code, staging.at(*first), role=role)
            elif example:
                staging.note(code, "The events", example=example, role=role)
