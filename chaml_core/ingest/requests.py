"""Reads requests. Each one expects an answer, so a bad one is an error and is never dropped."""

import pyarrow as pa

from chaml_core.ingest.config import ReadConfig
from chaml_core.ingest.rejects import describe
from chaml_core.ingest.roles import REQUESTS
from chaml_core.ingest.sources import Source
from chaml_core.ingest.staging import Staging
from chaml_core.ingest.swaps import check_for_swaps
from chaml_core.ingest.times import check_timezone, settle_times
from chaml_core.runtime.errors import ChamlError
from chaml_core.storage.database import connect

_POSITION_PROBLEMS = {
    "no_coordinates": "only one of user_lat and user_lon",
    "unreadable_coordinates": "a user_lat or user_lon that is not a number",
    "impossible_coordinates": "an impossible user_lat or user_lon",
    "zero_coordinates": "the position (0, 0)",
}


def _refuse_first_fault(staging: Staging) -> None:
    for file, line, request_id, reason, value in staging.run("first_bad_request"):
        subject = f"{staging.files[file].at(line)}: " + (f"request {request_id!r}" if request_id else "the request")
        if reason == "duplicate":
            raise ChamlError(f"{subject} appears twice. Each request needs an id of its own.")
        if reason in _POSITION_PROBLEMS:
            raise ChamlError(f"{subject} has {_POSITION_PROBLEMS[reason]}. Give both in degrees, or leave both empty.")
        raise ChamlError(f"{subject} has {describe(reason, value)}".replace("--column ", "--column requests."))


def read_requests(source: Source, config: ReadConfig, known_places: pa.Table | None = None) -> pa.Table:
    """Return (request_id, city, user_id, time_us, utc_offset, user_lat, user_lon), in the file's order.

    `city` is null where none is given. `utc_offset` is null unless a zone column gives one other than UTC.
    `known_places`, the model's catalogue, is needed only to find the zone of times that are local to their city.
    """
    check_timezone(config.timezone)
    with connect() as connection:
        staging = Staging(connection, config)
        staging.add([source], REQUESTS)
        if not any(file.report.columns for file in staging.files):
            raise ChamlError(f"{staging.files[0].report.name} is empty. It needs request_id, user_id and timestamp.")
        check_for_swaps(staging)
        if known_places is not None and any(file.clock == "local" for file in staging.files):
            connection.register("known_places", known_places)
            staging.run("locate_requests")
        settle_times(staging)
        staging.run("judge_requests")
        _refuse_first_fault(staging)
        return staging.select("requests").to_arrow_table()
