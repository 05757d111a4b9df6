"""Public data sets that have no header, known by the shape of their cells."""

import re
from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Layout:
    name: str
    columns: tuple[str, ...]
    shapes: tuple[str, ...]


_ID = r"\S+"
_TEXT = r".*"
_DEGREES = r"-?\d+([.,]\d+)?([eE][+-]?\d+)?"
_MINUTES = r"-?\d{1,3}"
_TIME = r".*\d:\d\d.*"
_FOURSQUARE_ID = r"[0-9a-f]{24}"

_HEADERLESS = (
    Layout(
        "SNAP Gowalla or Brightkite",
        ("user_id", "utc_time", "lat", "lon", "poi_id"),
        (_ID, _TIME, _DEGREES, _DEGREES, _ID),
    ),
    Layout(
        "Foursquare TSMC2014",
        ("user_id", "poi_id", "category_id", "category", "lat", "lon", "utc_offset", "utc_time"),
        (_ID, _ID, _ID, _TEXT, _DEGREES, _DEGREES, _MINUTES, _TIME),
    ),
    Layout(
        "Foursquare global check-ins",
        ("user_id", "poi_id", "utc_time", "utc_offset"),
        (_ID, _FOURSQUARE_ID, _TIME, _MINUTES),
    ),
    Layout(
        "Foursquare global places",
        ("poi_id", "lat", "lon", "category", "country"),
        (_FOURSQUARE_ID, _DEGREES, _DEGREES, _TEXT, r"[A-Z]{2}"),
    ),
)


def headerless_layout(rows: Sequence[Sequence[str]]) -> Layout | None:
    """Return the layout whose shapes fit most of these rows."""
    for layout in _HEADERLESS:
        fitting = sum(
            len(row) == len(layout.shapes)
            and all(re.fullmatch(shape, cell.strip()) for shape, cell in zip(layout.shapes, row, strict=True))
            for row in rows
        )
        if 2 * fitting > len(rows):
            return layout
    return None
