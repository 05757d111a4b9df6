"""From decoded times to UTC, and from UTC to local time at a place."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from chaml_core.data.labels import Labels, where
from chaml_core.data.zones import find_zone, offset_seconds, to_utc, zone_offsets, zones_by_square
from chaml_core.ingest.columns import Reason, Times

Locate = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]  # the latitude and longitude of rows, or NaN


class OpposedOffsets(NamedTuple):
    """Times whose stated offset is the opposite of their place's, and the first of them."""

    times: int
    row: int
    stated: str
    zone: str
    is_in_the_time: bool = False

    def warning(self, where: str) -> str:
        remedy = f"write {self.stated} itself in --time-format, and give" if self.is_in_the_time else "give"
        return (
            f"Offsets that are the opposite of the place's zone, as JavaScript's are: {self.times:,}. {where} has "
            f"{self.stated} in {self.zone}. If the times are local time at the place, {remedy} --timezone local."
        )


def opposed_offsets(stated: Labels, time_us: np.ndarray, locate: Locate) -> list[OpposedOffsets]:
    """One entry, or none."""
    found = []
    for text, rows in stated.groups():
        if seconds := offset_seconds(text):
            lat, lon = locate(rows)
            located = where(np.isfinite(lat + lon))
            for zone, members in zones_by_square(lat[located], lon[located]).groups():
                there = rows[located[members]]
                if len(opposed := there[zone_offsets(zone, time_us[there]) == -seconds]):
                    found.append(OpposedOffsets(len(opposed), int(opposed[0]), text, zone))
    return [min(found, key=lambda one: one.row)._replace(times=sum(one.times for one in found))] if found else []


def apply_zones(times: Times, locate: Locate) -> None:
    """Turn `times.clock_us` into UTC in place. A row whose zone cannot be found gets that as its problem."""
    for text, rows in times.zone.groups() if times.zone.names else ():
        if text == "local":
            lat, lon = locate(rows)
            located = where(np.isfinite(lat + lon))
            for name, members in zones_by_square(lat[located], lon[located]).groups():
                times.clock_us[rows[located[members]]] = to_utc(name, times.clock_us[rows[located[members]]])
            rows = np.delete(rows, located)
        elif (zone := find_zone(text)) is not None:
            if zone:
                times.clock_us[rows] = to_utc(zone, times.clock_us[rows])
            continue
        times.problem[rows] = Reason.unreadable_zone
        times.texts.update(dict.fromkeys(rows.tolist(), text))


def offsets_at(lat: np.ndarray, lon: np.ndarray, time_us: np.ndarray) -> np.ndarray:
    """Return the seconds to add to each UTC time for local time at its point."""
    zones = zones_by_square(lat, lon)
    if len(zones.names) == 1:
        return zone_offsets(zones.names[0], time_us)
    offsets = np.zeros(len(time_us), np.int64)
    for name, rows in zones.groups():
        offsets[rows] = zone_offsets(name, time_us[rows])
    return offsets
