"""Stages the place table, which supplies the coordinates, city and category that an event lacks."""

from chaml_core.ingest.roles import EVENTS, PLACES, RoleFinder
from chaml_core.ingest.staging import Staging
from chaml_core.runtime.errors import ChamlError


def stage(staging: Staging) -> None:
    config = staging.config
    if not config.place_tables:
        return
    for file, _ in staging.load(config.place_tables, RoleFinder(PLACES, config.columns)):
        has_closed = "closed" in staging.files[file].report.columns
        staging.run("place_table.stage_details", file=file, city=config.city, has_closed=has_closed)
    if not any(file.kind is PLACES and file.report.rows for file in staging.files):
        raise ChamlError(f"The place table {config.places or 'DataFrame'} has no rows.")
    for file, count, line, text in staging.run("place_table.unread_closures"):
        staging.note("unread_closure", staging.at(file, line), count, text[:60])


def lend_to_events(staging: Staging) -> None:
    if not staging.config.place_tables:
        return
    # An event with no point, at an id that only another city lists, has the label of where the user was.
    if staging.config.group_cities != "never":
        for events, place, label, city in staging.run("place_table.relabel"):
            staging.note("relabelled", count=events, example=place, label=label, city=city)
    # A table with no coordinates only lends its categories and cities.
    located = [number for number, file in enumerate(staging.files) if "lat" in file.report.columns]
    staging.run("place_table.lend", located_files=located)


def require_coordinates(staging: Staging) -> None:
    """Refuse events that have no columns for their points, unless the place table has."""
    tables = [file for file in staging.files if file.kind is PLACES]
    if any("lat" in file.report.columns for file in tables):
        return
    unlocated = [file for file in staging.files if file.kind is EVENTS and "lat" not in file.report.columns]
    for file in [*tables, *unlocated]:
        for pair in (name.removeprefix("first of ") for name in file.report.ignored if name.startswith("first of ")):
            lat, lon = file.kind.option("lat", f"first of {pair}"), file.kind.option("lon", f"second of {pair}")
            raise ChamlError(
                f"{file.report.name}: {pair!r} holds two numbers, and nothing says which is the latitude. "
                f"If it is the first, give {lat} {lon} and otherwise swap the two."
            )
    for name in (file.report.name for file in unlocated if file.report.rows):
        if tables:
            raise ChamlError(
                f"The place table {tables[0].report.name} has no columns for lat and lon, and nor has {name}. "
                f"Name them: {PLACES.option('lat')} {PLACES.option('lon')}"
            )
        raise ChamlError(
            f"{name} has no columns for lat and lon. Give a place table that has them (--places FILE), "
            "or name them (--column lat=NAME --column lon=NAME)."
        )
