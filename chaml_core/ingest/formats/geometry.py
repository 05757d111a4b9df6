"""A point in one column, such as WKB, WKT or GeoJSON, becomes the two columns `lat of NAME` and `lon of NAME`."""

import json
import re
from collections.abc import Collection
from contextlib import closing
from functools import lru_cache, partial
from typing import Any

import pyarrow as pa

from chaml_core.data.signal_cells import cell_of
from chaml_core.ingest.column_names import ranks
from chaml_core.ingest.formats.table import InputTable, with_columns
from chaml_core.runtime.errors import ChamlError
from chaml_core.runtime.text import fold

_LIKELY_NAME = re.compile(
    r".*(geo|wk[tb]|point|location|position|coord|shape|cent(er|re|roid)|gps|lat.*lo?n|lo?n.*lat).*"
)
_WKT = re.compile(r"(?:SRID=(\d+);)?\s*((?:MULTI)?(?:POINT|POLYGON|LINESTRING)\s*[ZM ]*\(.*|\w+ EMPTY)", re.I | re.S)
_HEX_WKB = re.compile(r"(?:\\x|0x)?(0[01][0-9a-f]{40,})", re.I)
_NUMBER = r"""['"]?([+-]?\d+(?:\.\d+)?(?:[eE][+-]?\d+)?)°?['"]?"""
_PAIR = re.compile(rf"[(\[]?\s*{_NUMBER}\s*[,; ]\s*{_NUMBER}\s*[)\]]?")
# Forms that say which number is the latitude: geo:48.2,16.4 and lat/lng: (48.2,16.4); and 48°12'30"N 16.4°E.
_LAT_FIRST = re.compile(rf"(?:geo:|lat/?lng:?\s*\()\s*{_NUMBER}\s*,\s*{_NUMBER}(?:[,;?)].*)?", re.I)
_ANGLE = r"""(\d+(?:\.\d+)?)\s*°?\s*(?:(\d+(?:\.\d+)?)['′]\s*)?(?:(\d+(?:\.\d+)?)["″]\s*)?"""
_WITH_HEMISPHERES = re.compile(rf"{_ANGLE}([NS])[,; ]*{_ANGLE}([EW])")
_CELLS_SAMPLED = 50


def _is_blank(cell: Any) -> bool:
    return cell is None or (isinstance(cell, str) and cell_of(cell) is None)


def with_points(table: InputTable, roles: Collection[str], named: Collection[str], look_everywhere: bool) -> InputTable:
    """Add the columns of each point that could fill one of the open `roles`, or that the user has `named`."""
    asked = [at for at, name in enumerate(table.columns) if any(given.endswith(f" of {name}") for given in named)]
    useful = [at for at, name in enumerate(table.columns) if ranks(f"lat of {name}").keys() & roles]
    declared = [at for at in useful if table.columns[at] in table.geometries]
    likely = [*asked, *(declared or [at for at in useful if _may_hold_points(table.columns[at])])]
    found = _points_among(table, sorted(set(likely)))
    if not found and look_everywhere and "lat" in roles:
        found = _points_among(table, [at for at in useful if at not in likely], pairs=False)
    for at, (first, second) in found.items():
        name = table.columns[at]
        sources = [at, *_type_column(table, at)]
        decode = partial(_coordinates, table.geometries.get(name))
        table = with_columns(table, [f"{first} of {name}", f"{second} of {name}"], sources, decode)
    return table


def _may_hold_points(column: str) -> bool:
    name, is_half = fold(column), ranks(column).keys() & {"lat", "lon", "user_lat", "user_lon"}
    return bool(_LIKELY_NAME.fullmatch(name)) and not is_half and not re.search("(?<!centro)id$|name$", name)


def _type_column(table: InputTable, at: int) -> list[int]:
    """GeoJSON that was flattened has its type beside its coordinates."""
    stem, _, field = table.columns[at].rpartition(".")
    return [table.columns.index(f"{stem}.type")] if field == "coordinates" and f"{stem}.type" in table.columns else []


def _points_among(table: InputTable, positions: list[int], pairs: bool = True) -> dict[int, tuple[str, str]]:
    """The columns that mostly hold points, each with what its two numbers are."""
    found = {at: ("lon", "lat") for at in positions if table.columns[at] in table.geometries or _type_column(table, at)}
    unknown = [at for at in positions if at not in found and table.columns.count(table.columns[at]) == 1]
    if not unknown:
        return found
    with closing(table.batches(unknown)) as batches:
        batch = next(batches, None)
    for at, values in zip(unknown, batch.columns if batch else (), strict=False):
        if pa.types.is_primitive(values.type):  # numbers, times and truth values
            continue
        cells = [cell for cell in values.drop_null()[: 20 * _CELLS_SAMPLED].to_pylist() if not _is_blank(cell)]
        cells, name = cells[:_CELLS_SAMPLED], fold(table.columns[at])
        if 2 * sum(_shape(cell)[0] is not None for cell in cells) > len(cells):
            found[at] = ("lon", "lat")
        elif pairs and 2 * sum(_PAIR.fullmatch(str(cell).strip()) is not None for cell in cells) > len(cells):
            # Two bare numbers come in either order, and only the column's name can tell.
            lat_first, lon_first = re.search("lat.*lo?n", name), re.search("lo?n.*lat", name)
            found[at] = ("lat", "lon") if lat_first else ("lon", "lat") if lon_first else ("first", "second")
    return found


def _degrees(whole: str, minutes: str, seconds: str, hemisphere: str) -> float:
    return (float(whole) + float(minutes) / 60 + float(seconds) / 3600) * (-1 if hemisphere in "SW" else 1)


def _as_wkt(text: str) -> str:
    """Rewrite a point whose text says which number is the latitude. Any other text stays."""
    if found := _LAT_FIRST.fullmatch(text):
        return f"POINT ({found[2]} {found[1]})"
    if found := _WITH_HEMISPHERES.fullmatch(text):
        parts = found.groups(default="0")
        return f"POINT ({_degrees(*parts[4:])} {_degrees(*parts[:4])})"
    return text


def _shape(cell: Any) -> tuple[Any, str | None]:
    """The geometry or None, and the reference system that the cell itself states."""
    text = _as_wkt(cell.strip()) if isinstance(cell, str) else ""
    wkt, hexed = _WKT.fullmatch(text), _HEX_WKB.fullmatch(text)
    is_json = text.startswith("{") and "coordinates" in text
    if not (wkt or hexed or is_json or isinstance(cell, bytes)):
        return None, None
    import shapely  # most files do without

    if is_json:
        return shapely.from_geojson(text.replace("'", '"'), on_invalid="ignore"), None
    if wkt:
        return shapely.from_wkt(wkt[2], on_invalid="ignore"), wkt[1] and f"EPSG:{wkt[1]}"
    shape = shapely.from_wkb(hexed[1] if hexed else cell, on_invalid="ignore")
    return shape, f"EPSG:{srid}" if shape is not None and (srid := shapely.get_srid(shape)) > 0 else None


@lru_cache(maxsize=16)
def _to_degrees(crs: str) -> Any:
    import pyproj

    try:
        return pyproj.Transformer.from_crs(crs, "OGC:CRS84", always_xy=True)
    except pyproj.exceptions.ProjError:
        raise ChamlError(f"The reference system {crs[:80]!r} is unknown. Save the points in WGS 84.") from None


@lru_cache(maxsize=2**17)  # a log names the same places over and over
def _numbers(cell: str | bytes | None, crs: str | None) -> tuple[str | None, str | None]:
    """In the cell's own order, which for a geometry is longitude first. A cell that is no point comes back as text."""
    if _is_blank(cell):
        return None, None
    shape, stated = _shape(cell)
    if shape is not None:
        centre = shape if shape.geom_type == "Point" else shape.centroid
        if centre.is_empty:
            return None, None
        x, y = centre.coords[0][:2]
    elif pair := _PAIR.fullmatch(str(cell).strip()):
        x, y = float(pair[1]), float(pair[2])
    else:
        return "not a point:", str(cell)[:60]
    if system := stated or crs:
        x, y = _to_degrees(system).transform(x, y)
    return repr(x), repr(y)


def _geojson(kind: Any, coordinates: Any) -> str | None:
    numbers = re.sub("[\"']", "", str(coordinates))  # JSON's numbers are read as text
    return None if _is_blank(coordinates) else f'{{"type": {json.dumps(str(kind))}, "coordinates": {numbers}}}'


def _coordinates(crs: str | None, values: pa.Array, kinds: pa.Array | None = None) -> list[pa.Array]:
    """Two columns of text, so that a cell that is no point is rejected like any unreadable coordinate."""
    cells = values.to_pylist()
    if pa.types.is_struct(values.type):  # GeoArrow's own points
        cells = [cell and f"{cell['x']} {cell['y']}" for cell in cells]
    if kinds is not None:
        cells = list(map(_geojson, kinds.to_pylist(), cells))
    pairs = [_numbers(cell if cell is None or isinstance(cell, bytes) else str(cell), crs) for cell in cells]
    return [pa.array([pair[side] for pair in pairs], pa.string()) for side in (0, 1)]
