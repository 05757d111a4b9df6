"""Warns where the input contradicts itself: in where a place lies, or in how an id is written."""

from chaml_core.ingest.roles import EVENTS
from chaml_core.ingest.staging import StagedFile, Staging
from chaml_core.runtime.text import counted

APART_KM = 1  # more than a phone's error, or the size of a venue
_EXPORT_AGAIN = "If a spreadsheet dropped a zero, export the ids again as text."


def _as_users_position(file: StagedFile) -> str:
    columns, option = file.report.columns, file.kind.option
    options = [option("user_lat", columns["lat"]), option("user_lon", columns["lon"])]
    return " ".join([*options, *([option("city", "")] if "city" in columns else [])])


def check_places(staging: Staging) -> None:
    """Of the staged rows, before the place table lends them anything."""
    warn = staging.warnings.append
    staging.run("place_spreads")
    for events, file, line, place, km in staging.run("far_from_listed", km=APART_KM):
        warn(
            f"The place table puts the place of {counted(events, 'event')} over {APART_KM} km from the event's own "
            f"point: {staging.files[file].at(line)} has {place!r} {km:,.0f} km away. If the events hold where the user "
            f"or the device was, give {_as_users_position(staging.files[file])}"
        )
    for places, file, place, km in staging.run("scattered_ids", km=APART_KM):
        warn(
            f"Place ids at points over {APART_KM} km apart: {places:,}, such as {place!r}, whose events span "
            f"{km:,.0f} km. If ids are numbered by city, add a city column. If the events hold where the user or the "
            f"device was, give --places FILE {_as_users_position(staging.files[file])}"
        )
    for count, longer, shorter in staging.run("lost_zeros", km=APART_KM / 10):
        warn(
            f"Place ids that are one number at one point: {counted(count, 'pair')}, such as {longer!r} and "
            f"{shorter!r}. Ids are text, so each pair is two places. {_EXPORT_AGAIN}"
        )
    has_several_files = sum(file.kind is EVENTS for file in staging.files) > 1
    for count, longer, shorter in staging.run("users_lost_zeros") if has_several_files else ():
        warn(
            f"User ids that are one number, written one way in each file: {counted(count, 'pair')}, such as "
            f"{longer!r} and {shorter!r}. Ids are text, so each pair is two users. {_EXPORT_AGAIN}"
        )
    staging.connection.execute("DROP TABLE spreads")


def borrow_from_places(staging: Staging) -> None:
    """An event with no point, at an id that only another city lists, has the label of where the user was."""
    config = staging.config
    for events, place, label, city in staging.run("relabel") if config.group_cities != "never" else ():
        staging.warnings.append(
            f"Events that name another city than the place table does: {events:,}, such as {place!r} in {label!r} and "
            f"not {city!r}. The table is believed. If ids are numbered by city, give --group-cities never."
        )
    # A table with no coordinates only lends its categories and cities.
    located = [number for number, file in enumerate(staging.files) if "lat" in file.report.columns]
    staging.run("borrow_from_places", located_files=located)
