"""Checks the zone that times were read in: against the place's own, and against the hours at which people sleep."""

import numpy as np

from chaml_core.data.clock import DAY_US
from chaml_core.ingest.staging import Staging

_CLOCK_CODES = {None: "clock_column", "local": "clock_local", "UTC": "clock_utc"}
_NIGHT = [2, 3, 4, 5]  # real cities have 1 to 5% of their visits in these local hours
_TRAVELLERS = 0.05  # so many rows may have the opposite offset by right, from a phone that is set to its home's zone


def check_offsets(staging: Staging) -> None:
    for file, zoneless, rows, (line, stated, zone), at_night, at_local_night in staging.run(
        "times.opposed_offsets", night=_NIGHT
    ):
        code = "opposed_zone_column" if zoneless else "opposed_offset"
        # A warehouse in California rightly gives Singapore's times at -08:00.
        is_doubted = rows > _TRAVELLERS * staging.files[file].report.rows and (zoneless or at_night >= at_local_night)
        if is_doubted and not staging.config.timezone and "times" not in staging.config.trust:
            raise staging.refusal(code, staging.at(file, line), rows, stated, zone=zone)
        staging.note(code, staging.at(file, line), rows, stated, zone=zone)


def _contradicts(hours: np.ndarray, other_hours: np.ndarray, states_zone: bool) -> bool:
    """Whether the events [24] by hour fill the night as they are read, and plainly less so on the other clock."""
    night, other_night, events = hours[_NIGHT].sum(), other_hours[_NIGHT].sum(), hours.sum()
    is_no_chance = night - other_night >= 3.5 * np.sqrt(night + other_night)
    # Night life moved by some hours looks like a short day, so only a whole day overrules a zone that a file states.
    busy_hours = (other_hours >= 0.02 * events).sum()
    is_awake = night >= max(0.1 * events, 2 * other_night)
    is_awake |= not states_zone and night >= max(0.04 * events, 4 * other_night)  # a shift of a few hours
    return is_awake and is_no_chance and busy_hours >= (13 if states_zone else 6)


def _check_rhythm(staging: Staging, files: list[int]) -> None:
    """Each file is judged alone, and together with those on the same clock, since it may be too short to tell."""
    by_clock: dict[tuple[bool, bool], list[int]] = {}
    for file in files:
        by_clock.setdefault((staging.files[file].clock == "UTC", staging.files[file].states_zone), []).append(file)
    read_as_utc = [file for file in files if staging.files[file].clock == "UTC"]
    counts = staging.relation("times.rhythm", read_as_utc=read_as_utc).fetchnumpy()
    for group in [*by_clock.values(), *([file] for file in files)]:
        rows, first = np.isin(counts["file"], group), staging.files[group[0]]
        hours, other = (np.bincount(counts[name][rows], counts["events"][rows], 24) for name in ("hour", "other_hour"))
        days = (counts["last_us"][rows].max() - counts["first_us"][rows].min()) / DAY_US
        if days >= 2 and _contradicts(hours, other, first.states_zone):  # one night may be a festival
            night, other_night = (one[_NIGHT].sum() / one.sum() for one in (hours, other))
            code = "awake_as_utc" if first.clock == "UTC" else "awake_as_local"
            raise staging.refusal(code, first.report.name, night=night, other_night=other_night)


def settle_clocks(staging: Staging, zoneless_files: list[int]) -> None:
    """Say in which zone the times that state none were read, or stop if it was assumed and is wrong."""
    if zoneless_files and not staging.config.timezone:
        _check_rhythm(staging, sorted(zoneless_files))
    for file in sorted(zoneless_files):
        clock = staging.files[file].clock
        staging.note(_CLOCK_CODES.get(clock, "clock_given"), example=clock)
    if staging.config.timezone and not zoneless_files:
        staging.note("timezone_unused")
