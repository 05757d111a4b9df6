"""Notices latitude and longitude in each other's column."""

from chaml_core.ingest.staging import Staging
from chaml_core.ingest.zones import zones_at
from chaml_core.runtime.errors import ChamlError

Points = list[tuple[float, float]]


def _habitable(points: Points) -> Points:
    """The points that exist and lie north of Antarctica."""
    return [(lat, lon) for lat, lon in points if -60 <= lat <= 90 and abs(lon) <= 180]


def _on_land(points: Points) -> int:
    points = _habitable(points)
    return sum(not zone.startswith("Etc/") for zone in zones_at([p[0] for p in points], [p[1] for p in points]))


def check_for_swaps(staging: Staging) -> None:
    """Stop if a file's points make sense only when swapped. Warn if they merely lie at sea, as ships do."""
    for number, prefix, points in staging.run("sample_points"):
        file = staging.files[number]
        lat_role, lon_role = f"{prefix}lat", f"{prefix}lon"
        swapped = [(lon, lat) for lat, lon in points]
        if (
            lat_role in file.explicit_roles
            or _on_land(points) >= 0.5 * len(points)
            or _on_land(swapped) < 0.9 * len(points)
        ):
            continue
        lat_column, lon_column = file.report.columns[lat_role], file.report.columns[lon_role]
        remedy = f"{file.kind.option(lat_role, lon_column)} {file.kind.option(lon_role, lat_column)}"
        problem = f"{file.report.name}: the columns {lat_column!r} and {lon_column!r} look swapped."
        if len(_habitable(points)) <= 0.5 * len(points):
            example = next(lat for lat, lon in points if not _habitable([(lat, lon)]))
            raise ChamlError(f"{problem} The column {lat_column!r} holds values such as {example:g}. Give {remedy}")
        staging.warnings.append(f"{problem} Most points lie at sea, and would not if swapped. For that, give {remedy}")
