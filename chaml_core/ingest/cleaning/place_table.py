"""Stages the place table, which supplies the coordinates, city and category that an event lacks."""

import pyarrow as pa

from chaml_core.data.labels import NONE_WORDS
from chaml_core.ingest.roles import EVENTS, PLACES, RoleFinder, unordered_pair
from chaml_core.ingest.staging import Staging
from chaml_core.runtime.errors import ChamlError

_LONGEST_CHAIN = 100
_MERGES = pa.schema(
    {"scope": pa.string(), "poi_id": pa.string(), "successor": pa.string(), "file": pa.int32(), "line": pa.int64()}
)


def stage(staging: Staging) -> None:
    config = staging.config
    if not config.place_tables:
        return
    none_words = sorted(NONE_WORDS.difference(config.keep_words))
    for file, _ in staging.load(config.place_tables, RoleFinder(PLACES, config.columns)):
        has_closed = "closed" in staging.files[file].report.columns
        staging.run(
            "place_table.stage_details", file=file, city=config.city, has_closed=has_closed, none_words=none_words
        )
    if not any(file.kind is PLACES and file.report.rows for file in staging.files):
        raise ChamlError(f"The place table {config.places or 'DataFrame'} has no rows.")
    for file, count, line, text in staging.run("place_table.unread_closures"):
        staging.note("unread_closure", staging.at(file, line), count, text[:60])


def settle_merges(staging: Staging) -> bool:
    """Follow each `merged_into` to the last successor. Return whether there is any."""
    has_column = any("merged_into" in file.report.columns for file in staging.files)
    merges = staging.run("place_table.merges") if has_column else []
    successor_of = {(scope, place): successor for scope, place, successor, _, _ in merges}
    rows = []
    for scope, place, successor, file, line in merges:
        last, passed = successor, {place}
        while last not in passed and (scope, last) in successor_of:
            passed.add(last)
            last = successor_of[scope, last]
        if last in passed or successor != successor_of[scope, place]:
            raise staging.refusal("endless_merge", staging.at(file, line), example=place)
        rows.append({"scope": scope, "poi_id": place, "successor": last, "file": file, "line": line})
    if rows:
        staging.connection.register("merges", pa.Table.from_pylist(rows, _MERGES))
        staging.run("place_table.locate_merged")
    return bool(rows)


def lend_to_events(staging: Staging) -> None:
    if not staging.config.place_tables:
        return
    has_merges = settle_merges(staging)
    # An event with no point, at an id that only another city lists, has the label of where the user was.
    if staging.config.group_cities != "never":
        for events, place, label, city in staging.run("place_table.relabel"):
            staging.note("relabelled", count=events, example=place, label=label, city=city)
    # A table with no coordinates only lends its categories and cities.
    located = [number for number, file in enumerate(staging.files) if "lat" in file.report.columns]
    staging.run("place_table.lend", located_files=located)
    if has_merges and (carried := staging.run("place_table.carry_visits")[0][0]):
        staging.note("visits_carried", count=carried)


def carry_known_merges(staging: Staging) -> None:
    for _ in range(_LONGEST_CHAIN):
        if staging.run("place_table.carry_known_merges") == [(0,)]:
            return


def require_coordinates(staging: Staging) -> None:
    """Refuse events that have no columns for their points, unless the place table has."""
    tables = [file for file in staging.files if file.kind is PLACES]
    if any("lat" in file.report.columns for file in tables):
        return
    unlocated = [file for file in staging.files if file.kind is EVENTS and "lat" not in file.report.columns]
    for file in [*tables, *unlocated]:
        for pair in (name.removeprefix("first of ") for name in file.report.ignored if name.startswith("first of ")):
            raise ChamlError(unordered_pair(file.report.name, pair, file.kind))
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
