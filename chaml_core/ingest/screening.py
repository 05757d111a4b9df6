"""Drops rows that were read correctly but must not be learnt from: forgotten users', future ones and bots'."""

import time

from chaml_core.data.forgotten import ForgottenUsers
from chaml_core.ingest.report import HeavyUser
from chaml_core.ingest.staging import Staging

_GRACE_SECONDS = 86_400  # a local time that was read as UTC is up to 14 hours ahead

# The bounds of sql/ingest/dominant_users.sql. docs/input.md words them.
_DOMINANCE = {
    "min_events": 500,
    "outsized": 5,
    "visits_a_place": 5,
    "flood": 10_000,
    "tireless_a_day": 100,
    "burst_a_day": 500,
    "min_rest": 500,
}
_LARGE_SHARE = {"min_events": 100, "min_share": 0.25}


def latest_time_us() -> int:
    """Any later time is in the future."""
    return int(time.time() + _GRACE_SECONDS) * 1_000_000


def mark_forgotten(staging: Staging, forgotten: ForgottenUsers) -> None:
    if forgotten.digests:
        staging.run("mark_forgotten", salt=forgotten.salt, digests=list(forgotten.digests))
        # There is no telling whose a ragged row is, so none is quoted.
        staging.connection.execute("UPDATE rejected SET value = NULL WHERE reason = 'ragged_row'")


def drop_future_rows(staging: Staging) -> dict[str, int]:
    """Returns how many each city had."""
    ((marked,),) = staging.run("mark_future", latest_us=latest_time_us())
    if not marked:
        return {}
    by_city = dict(staging.run("future_rows"))
    staging.run("drop_unusable")
    return by_city


def drop_dominant_users(staging: Staging) -> list[HeavyUser]:
    """Drop all their rows, since even a sample of a bot's would top a small city's list. Leaves `dominant_users`."""
    staging.run("user_sizes", min_events=_DOMINANCE["min_events"])
    if staging.run("dominant_users", **_DOMINANCE) != [(0,)]:
        staging.run("drop_dominant")
    heavy = staging.select("heavy_users", **_LARGE_SHARE).to_arrow_table().to_pylist()
    staging.connection.execute("DROP TABLE user_sizes")
    return [HeavyUser(first_row=staging.files[user["file"]].at(user["line"]), **user) for user in heavy]
