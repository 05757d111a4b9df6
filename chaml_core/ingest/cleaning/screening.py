"""Drops rows that were read correctly but must not be learnt from."""

from chaml_core.data.clock import REPEAT_SECONDS
from chaml_core.data.forgotten import ForgottenUsers
from chaml_core.ingest.limits import latest_time_us
from chaml_core.ingest.report import HeavyUser
from chaml_core.ingest.staging import Staging
from chaml_core.runtime.errors import ChamlError

# The bounds of the statement `dominant_users`. docs/input.md words them.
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
_PAUSE_DAYS, _OTHER_EPOCH_DAYS = 365, 8 * 365  # GPS, the nearest other epoch, starts ten years after Unix
_STRAY_SHARE = 0.05
COPIES = ("duplicate", "conflicting_place")


def drop_forgotten(staging: Staging, forgotten: ForgottenUsers) -> None:
    """Comes first, so that no later step sees their rows."""
    if forgotten.digests:
        staging.run("screening.find_forgotten", salt=forgotten.salt, digests=list(forgotten.digests))
        staging.run("screening.drop_forgotten")


def drop_weightless(staging: Staging) -> None:
    if staging.signals.weight:
        staging.run("screening.drop_weightless")


def refuse_negative_weights(staging: Staging) -> None:
    weight = staging.signals.weight
    for file, line in staging.run("screening.first_negative_weight") if weight else ():
        raise ChamlError(f"{staging.at(file, line)}: {weight!r} has negative values, and a weight is 0 or more.")


def drop_future_rows(staging: Staging) -> dict[str, int]:
    """Returns how many each city had."""
    if staging.run("screening.mark_future", latest_us=latest_time_us()) == [(0,)]:
        return {}
    by_city = dict(staging.run("screening.future_rows"))
    staging.run("events.drop_unusable")
    return by_city


def drop_stray_times(staging: Staging) -> None:
    """Drop a few rows that lie far from the rest in time. Many are another stretch of the log, or another epoch."""
    if "times" in staging.config.trust or staging.run("screening.periods", pause_days=_PAUSE_DAYS)[0][0] < 2:
        return
    if staging.run("screening.mark_strays", own_rows=20) == [(0,)]:
        return
    ((strays, rows, days, (file, line, time)),) = staging.run("screening.strays")
    if strays <= _STRAY_SHARE * rows or (strays == 1 and days > _OTHER_EPOCH_DAYS):
        staging.note("stray_times", staging.at(file, line), strays, time)
        staging.run("events.drop_unusable")
    elif days > _OTHER_EPOCH_DAYS:
        raise staging.refusal("other_epoch", staging.at(file, line), strays, time, years=days // 365)
    else:
        staging.run("screening.keep_strays")


def find_repeats(staging: Staging) -> bool:
    """Return whether any row repeats another, at once or moments later. `drop_repeats` then drops them."""
    return staging.run("events.find_repeats", window_us=REPEAT_SECONDS * 10**6) != [(0,)]


def drop_repeats(staging: Staging, reasons: tuple[str, ...] = (*COPIES, "repeated_visit")) -> None:
    staging.run("events.reject_repeats", reasons=list(reasons))
    staging.run("events.delete_rejected")


def drop_dominant_users(staging: Staging) -> tuple[list[HeavyUser], dict[str, str]]:
    """Drop all their rows, since even a sample of a bot's would top a small city's list. Leaves `dominant_users`.

    Returns the heavy users, dropped or not, and apart from them their ids by `first_row`.
    """
    staging.run("screening.user_sizes", min_events=_DOMINANCE["min_events"])
    if staging.run("screening.dominant_users", **_DOMINANCE) != [(0,)]:
        staging.run("screening.drop_dominant")
    users, ids = [], {}
    for user_id, city, events, dropped, file, line in staging.run("screening.heavy_users", **_LARGE_SHARE):
        users.append(HeavyUser(first_row=staging.at(file, line), city=city, events=events, dropped=dropped))
        ids[users[-1].first_row] = user_id
    staging.connection.execute("DROP TABLE user_sizes")
    return users, ids
