"""Notices latitude and longitude in each other's column."""

import numpy as np

from chaml_core.data.labels import where
from chaml_core.data.zones import zones_at
from chaml_core.ingest.columns import Points
from chaml_core.ingest.rejects import RowError
from chaml_core.ingest.staging import StagedFile, Staging

Sample = list[tuple[float, float]]
_SAMPLE_SIZE = 200


def _is_habitable(lat: float, lon: float) -> bool:
    """Whether the point exists and lies north of Antarctica."""
    return -60 <= lat <= 90 and abs(lon) <= 180


def _on_land(points: Sample) -> int:
    points = [point for point in points if _is_habitable(*point)]
    return sum(not zone.startswith("Etc/") for zone in zones_at([p[0] for p in points], [p[1] for p in points]))


def _look_swapped(points: Sample) -> bool:
    """Whether most points lie at sea, and nine in ten would not if swapped."""
    # A tenth of the points settles it for most cities, since their mirror image lies at sea or nowhere.
    tenth = len(points) // 10 + 1
    if not _on_land([(lon, lat) for lat, lon in points[:tenth]]):
        return False
    swapped = [(lon, lat) for lat, lon in points]
    return _on_land(points) < 0.5 * len(points) and _on_land(swapped) >= 0.9 * len(points)


def _check(staging: Staging, file: StagedFile, prefix: str, points: Sample, lines: list[int] | None = None) -> None:
    """Stop if a file's points make sense only when swapped. Warn if they merely lie at sea, as ships do."""
    lat_role, lon_role = f"{prefix}lat", f"{prefix}lon"
    if lat_role in file.explicit_roles or not _look_swapped(points):
        return
    lat_column, lon_column = file.report.columns[lat_role], file.report.columns[lon_role]
    remedy = f"{file.kind.option(lat_role, lon_column)} {file.kind.option(lon_role, lat_column)}"
    problem = f"{file.report.name}: the columns {lat_column!r} and {lon_column!r} look swapped."
    impossible = [at for at, point in enumerate(points) if not _is_habitable(*point)]
    if 2 * len(impossible) >= len(points):
        at = min(impossible, key=points.__getitem__)
        message = f"{problem} The column {lat_column!r} holds values such as {points[at][0]:g}. Give {remedy}"
        raise RowError(message, lines[at] if lines else 0, f"swapped_{lat_role}")
    staging.warnings.append(f"{problem} Most points lie at sea, and would not if swapped. For that, give {remedy}")


def check_staged_for_swaps(staging: Staging) -> None:
    for number, prefix, points in staging.run("sample_points"):
        _check(staging, staging.files[number], prefix, points)


def check_for_swaps(staging: Staging, file: StagedFile, prefix: str, points: Points, line: np.ndarray) -> None:
    """For one file's decoded points, of places or (with the prefix 'user_') of users."""
    if f"{prefix}lat" not in file.report.columns:
        return
    rows = where(np.isfinite(points.lat) & np.isfinite(points.lon) & np.logical_or(points.lat, points.lon))
    if len(rows) > _SAMPLE_SIZE:
        ordered = rows[np.lexsort((points.lon[rows], points.lat[rows]))]
        rows = ordered[np.linspace(0, len(rows) - 1, _SAMPLE_SIZE).astype(int)]
    sample = list(zip(points.lat[rows].tolist(), points.lon[rows].tolist(), strict=True))
    _check(staging, file, prefix, sample, line[rows].tolist())
