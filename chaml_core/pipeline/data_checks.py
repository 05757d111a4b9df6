"""Checks a log of events, by itself and against the champion's. docs/champion.md lists the findings.

A finding is serious when the log has a fault that the champion's data had not, or had in too small a degree. So a
fault that builds up slowly becomes serious once, and stays so until it is mended or a version is promoted with it.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pyarrow as pa
from pydantic import BaseModel

from chaml_core.data.clock import DAY_US, HOUR_US, to_iso
from chaml_core.data.profile import MIN_CITY_USERS, MOVED_KM, STRAGGLER_GAP_DAYS, CityEvents, DataProfile
from chaml_core.ingest.report import HeavyUser, ReadReport
from chaml_core.runtime.text import counted
from chaml_core.storage.database import connect, statement

if TYPE_CHECKING:  # it imports PyTorch, which `chaml inspect` does without when there is no champion
    from chaml_core.serving.saved_model import SavedModel

Cities = dict[str, CityEvents]

QUIET_DAYS, QUIET_EVENTS = 7, 40  # a city has been quiet for long when both are reached
_MIN_LOST = 20  # events; a city that loses fewer is not worth a word
_NO_PERSON = "If it is no person, `chaml inspect` shows the id to give to `chaml forget`."


class Finding(BaseModel):
    kind: str
    city: str | None
    serious: bool
    message: str
    remedy: str

    @property
    def text(self) -> str:
        line = f"{self.city}: {self.message}" if self.city else self.message
        return " ".join(f"{line} {self.remedy}".splitlines())

    @property
    def labelled(self) -> str:
        return f"{'Serious' if self.serious else 'Warning'}: {self.text}"


def check_data(
    report: ReadReport,
    profile: DataProfile,
    places: pa.Table,
    champion: "SavedModel | None",
    may_drop_cities: bool = False,
    forgotten_users: int = 0,
) -> list[Finding]:
    """Return the findings, serious ones first. With no champion none is serious.

    `places` are the log's `place_points`, and `forgotten_users` is how many users the home has forgotten in all.
    """
    now = profile.cities
    served = set(champion.manifest.cities) if champion else set()
    before = champion.manifest.data.cities if champion and served else {}
    findings = [*_files(report), *_late_rows(report, now)]
    if served and not served & {*now, *places["city"].unique().to_pylist()}:
        message = f"The log has none of the champion's cities, such as {min(served)!r}."
        remedy = "Check the files and --city. Another data set needs its own --home or gate.model_name."
        findings.append(_finding("other_data_set", None, True, message, remedy))
        before = {}
    findings += [*_heavy_users(report, now, before), *_quiet_cities(now, before), *_dates_only(now, before)]
    findings += _drifted_places(now, before)
    if champion and before:
        newly_forgotten = max(forgotten_users - champion.manifest.forgotten_users, 0)
        findings += _early_end(now, before)
        findings += _lost_events(report, now, before, set() if may_drop_cities else served, newly_forgotten)
        findings += _moved_places(champion.known_places, places)
    return sorted(findings, key=lambda finding: not finding.serious)


def check_cities(report: ReadReport, profile: DataProfile, places: pa.Table, model: "SavedModel") -> list[Finding]:
    """As `check_data`, for a log that is meant to hold only some of the model's cities, or new ones."""
    now, before = profile.cities, model.manifest.data.cities
    findings = [*_files(report), *_late_rows(report, now), *_heavy_users(report, now, before)]
    findings += [*_dates_only(now, before), *_drifted_places(now, before), *_moved_places(model.known_places, places)]
    for name in sorted(now.keys() & before.keys()):
        city, old = {name: now[name]}, {name: before[name]}
        findings += [*_early_end(city, old), *_lost_events(report, city, old, set(), 0)]
    return sorted(findings, key=lambda finding: not finding.serious)


def slow_changes(report: ReadReport, profile: DataProfile, earlier: DataProfile, newly_forgotten: int) -> list[Finding]:
    """Return the serious losses and moves since an `earlier` log, which no single night's change may show."""
    now, before = profile.cities, earlier.cities
    findings = [*_lost_events(report, now, before, set(), newly_forgotten), *_drifted_places(now, before)]
    return [finding for finding in findings if finding.serious]


def end_of(cities: Cities) -> int:
    """Return the time of the last event that is no straggler, or 0."""
    return max((city.last_us or 0 for city in cities.values()), default=0)


def _finding(kind: str, city: str | None, serious: bool, message: str, remedy: str) -> Finding:
    return Finding(kind=kind, city=city, serious=serious, message=message, remedy=remedy)


def _files(report: ReadReport) -> Iterator[Finding]:
    remedy = "Export it again, and let the export finish before chaml reads it."
    for file in report.files:
        if not file.rows:
            yield _finding("empty_file", None, False, f"{file.name} has no rows.", remedy)
    for name in report.cut_off_files:
        yield _finding("cut_off_file", None, False, f"{name} looks cut off: its last row is incomplete.", remedy)


def _late_rows(report: ReadReport, now: Cities) -> Iterator[Finding]:
    for name, rows in report.future_rows.items():
        message = f"Dropped {counted(rows, 'row')} dated in the future."
        yield _finding("future_time", name, False, message, "Correct the times; --rejects FILE lists the rows.")
    for name, city in now.items():
        if city.stragglers:
            message = (
                f"Kept {counted(city.stragglers, 'event')} dated over {STRAGGLER_GAP_DAYS} days after the rest of "
                f"the log, which ends at {to_iso(end_of(now))}."
            )
            yield _finding("stragglers", name, False, message, "If the times are wrong, correct or remove the rows.")


def _heavy_users(report: ReadReport, now: Cities, before: Cities) -> Iterator[Finding]:
    dropped: dict[str, list[HeavyUser]] = {}
    for user in report.heavy_users:
        if user.dropped:
            dropped.setdefault(user.first_row, []).append(user)
        elif now[user.city].users > MIN_CITY_USERS:  # among so few, somebody always has a large share
            yield _large_share(user, now[user.city], before.get(user.city))
    for main, *others in dropped.values():
        # A model names no user, so a bot counts as known where the champion's data had as many.
        cities = [user.city for user in (main, *others) if user.city in before]
        is_known = any(before[name].dominant_users >= now[name].dominant_users for name in cities)
        more = sum(user.events for user in others)
        elsewhere = f", and {more:,} in {len(others):,} other {'cities' if others[1:] else 'city'}" if others else ""
        message = (
            f"One user has {main.events / (main.events + now[main.city].events):.0%} of the city: "
            f"{counted(main.events, 'event')}{elsewhere}. That looks like a bot, and they were all dropped."
        )
        yield _finding("dominant_user", main.city, bool(before) and not is_known, message, _NO_PERSON)


def _large_share(user: HeavyUser, city: CityEvents, before: CityEvents | None) -> Finding:
    share = user.events / city.events
    message = f"One user has {share:.0%} of the city: {counted(user.events, 'event')}, which are kept."
    is_sudden = False
    if before and before.heaviest_user_events:
        gained = user.events - before.heaviest_user_events
        is_sudden = gained >= max(250, 2 * before.heaviest_user_events, (city.events - before.events) / 2)
    return _finding("large_share", user.city, is_sudden, message, _NO_PERSON)


def _is_long_quiet(city: CityEvents) -> bool:
    return city.quiet_days >= QUIET_DAYS and city.missed_events >= QUIET_EVENTS


def _quiet_cities(now: Cities, before: Cities) -> Iterator[Finding]:
    for name, city in now.items():
        if city.users > MIN_CITY_USERS and city.quiet_days >= 2 and city.missed_events >= QUIET_EVENTS / 4:
            message = (
                f"Next to no events on the log's last {city.quiet_days:,} days, while the other cities went on. "
                f"About {city.missed_events:,} are missing."
            )
            serious = name in before and _is_long_quiet(city) and not _is_long_quiet(before[name])
            yield _finding("quiet_city", name, serious, message, "Check that the city's events still arrive.")


def _dates_only(now: Cities, before: Cities) -> Iterator[Finding]:
    for name, city in now.items():
        if city.dates_only:
            which = "" if city.dates_only >= 0.9 * city.events else "latest "
            message = f"The {which}{city.dates_only:,} events have a date but no time of day, and so no order."
            serious = name in before and before[name].events > 0 and not before[name].dates_only
            yield _finding("dates_only", name, serious, message, "Export the times too, or check --column timestamp.")


def _are_many(moved: int, places: int) -> bool:
    return moved >= max(10, places / 20) or moved >= max(3, places / 2)


def _drifted_places(now: Cities, before: Cities) -> Iterator[Finding]:
    for name, city in now.items():
        known = before[name].drifted_places if name in before and before[name].tenths else None
        if city.drifted_places > (known or 0):
            message = (
                f"The latest events of {counted(city.drifted_places, 'place')}, such as {city.drifted_example!r}, "
                f"lie over {MOVED_KM:g} km from the first, whose point the model keeps."
            )
            serious = known is not None and _are_many(city.drifted_places - known, city.places)
            remedy = "Check that no id was reused. A place table (--places FILE) sets where a place lies."
            yield _finding("moved_places", name, serious, message, remedy)


def _moved_places(old: pa.Table, new: pa.Table) -> Iterator[Finding]:
    with connect() as connection:
        connection.execute(statement("ingest/macros"))
        connection.register("old_places", old).register("new_places", new)
        cities = connection.execute(statement("checks/moved_places"), {"km": MOVED_KM}).fetchall()
    for name, shared, moved, farthest, km in cities:
        message = (
            f"{moved:,} of {counted(shared, 'place')} moved over {MOVED_KM:g} km from where the model has them: "
            f"{farthest!r} by {km:,.1f} km."
        )
        remedy = "Check the coordinates, and that no id was reused."
        yield _finding("moved_places", name, _are_many(moved, shared), message, remedy)


def _early_end(now: Cities, before: Cities) -> Iterator[Finding]:
    end, old_end = end_of(now), end_of({name: city for name, city in before.items() if name in now})
    if old_end - end > HOUR_US:
        message = f"The log ends at {to_iso(end)}, before the model's data, which ends at {to_iso(old_end)}."
        remedy = "Give the whole log, with its latest files."
        yield _finding("log_ends_early", None, old_end - end > DAY_US, message, remedy)


def _window_start(now: Cities, before: Cities) -> int:
    """The day before which events may have left the log: a rolling window's start moves about as far as its end."""
    first, old_first = (min((c.tenths[0] for c in cities.values() if c.tenths), default=0) for cities in (now, before))
    last, old_last = end_of(now) // DAY_US, end_of(before) // DAY_US
    shared = now.keys() & before.keys()
    if 2 * sum(now[name].events for name in shared) < sum(before[name].events for name in shared):
        return old_first  # a window keeps about its size, so this is a sliver of the log
    return min(first, old_first + max(last - old_last, 0) + max((old_last - old_first) // 10, 1))


def _lost_events(
    report: ReadReport, now: Cities, before: Cities, served: set[str], newly_forgotten: int
) -> Iterator[Finding]:
    """Compares the days that both logs cover. Only the `served` cities are a serious loss when they vanish."""
    start = _window_start(now, before)
    left_out = report.dropped.get("forgotten_user", 0) + report.dropped.get("dominant_user", 0)
    remedy = "Give the whole log, and check that the export is complete."
    for name, old in before.items():
        city = now.get(name, CityEvents(events=0))
        is_explained = old.users < MIN_CITY_USERS or old.users - city.users <= newly_forgotten
        if old.users and city.users < MIN_CITY_USERS and is_explained:
            continue  # too few users are left to learn from, and that is no fault of the log
        if name not in now:
            if old.events >= _MIN_LOST or (name in served and old.events):
                message = f"The log has no events of this city, and the champion's had {old.events:,}."
                serious = name in served and (not old.tenths or old.tenths[-1] >= start)
                drop = "`chaml refresh --drop-city NAME` drops a city for good."
                yield _finding("vanished_city", name, serious, message, f"{remedy} {drop}")
            continue
        # Both counts are known to a tenth, and are rounded in the log's favour.
        expected = old.events * sum(day >= start for day in old.tenths[:-1]) // 10 if old.tenths else old.events
        found = city.events
        if old.tenths and city.tenths:
            found = city.events * sum(day <= old.tenths[-1] for day in city.tenths[:-1]) // 10
        # The earlier log may hold users who have since been forgotten, or a heavy one who is now dropped as a bot.
        heaviest = old.heaviest_user_events or old.events
        users_gone = max(newly_forgotten, heaviest > (city.heaviest_user_events or 0))
        lost = expected - found - min(left_out, users_gone * heaviest)
        if lost >= max(_MIN_LOST, expected / 10):
            message = (
                f"The city shrank: about {found:,} events, where the log that ended at {to_iso(end_of(before))} "
                f"had {expected:,}."
            )
            yield _finding("shrunk_city", name, lost >= max(50, expected / 3), message, remedy)
