"""What a log of events was like, city by city. A model keeps it, so that later data can be checked against it."""

from collections.abc import Iterator
from statistics import median_low
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from duckdb import DuckDBPyConnection
from pydantic import BaseModel

from chaml_core.storage.database import statement

MIN_CITY_USERS = 5  # with fewer, and no place table, a city's lists would be somebody's trip
MOVED_KM = 1.0
STRAGGLER_GAP_DAYS = 30
_USUAL_DAYS = 56  # a city's usual pace is that of so many days before it went quiet
_MIN_USUAL_DAYS = 14  # a traveller's stay sets no pace
_QUIET_SHARE = 0.1  # of the city's median day
_MIN_DATES = 10


class CityEvents(BaseModel):
    """It names no user. Days count from 1970 in UTC. Only `events` and the users and places include stragglers."""

    events: int
    users: int = 0
    places: int = 0
    heaviest_user_events: int | None = None
    dominant_users: int = 0  # dropped in reading; a city that had no others has no events
    last_us: int | None = None
    tenths: list[int] = []  # the days of the first event, of the end of each tenth of the events, and so of the last
    stragglers: int = 0  # events dated far after the rest of the log
    quiet_days: int = 0  # the log's last days, on which the city had next to no events
    missed_events: int = 0  # what it would have had on those days, had it kept pace with the other cities
    dates_only: int = 0  # events with no time of day, if they are nearly all the events or the latest ones
    drifted_places: int = 0  # their latest event lies far from their first
    drifted_example: str | None = None


class DataProfile(BaseModel):
    cities: dict[str, CityEvents]


class _Days(NamedTuple):
    """The rows of `sql/checks/city_days.sql`."""

    day: np.ndarray
    events: np.ndarray
    midnights: np.ndarray
    last_us: np.ndarray

    def take(self, rows: slice | np.ndarray) -> "_Days":
        return _Days(*(column[rows] for column in self))


def profile_events(connection: DuckDBPyConnection) -> DataProfile:
    """Of the tables that `read_events` leaves on `connection`."""
    table = connection.sql(statement("checks/city_days")).to_arrow_table()
    days = _Days(*(table[name].to_numpy() for name in _Days._fields))
    log_days, position = np.unique(days.day, return_inverse=True)
    log_events = np.bincount(position, days.events)
    usual = _days_before_stragglers(log_days, log_events)
    cities = {
        name: _over_time(days.take(rows), log_days[:usual], log_events[:usual]) for name, rows in _runs(table["city"])
    }
    for name, users, heaviest in connection.execute(statement("checks/city_users")).fetchall():
        cities[name].users, cities[name].heaviest_user_events = users, heaviest
    for name, *places in connection.execute(statement("checks/drifted_places"), {"km": MOVED_KM}).fetchall():
        cities[name].places, cities[name].drifted_places, cities[name].drifted_example = places
    for name, users in connection.execute("SELECT city, count(*) FROM dominant_users GROUP BY city").fetchall():
        cities.setdefault(name, CityEvents(events=0)).dominant_users = users
    return DataProfile(cities=dict(sorted(cities.items())))


def place_points(connection: DuckDBPyConnection) -> pa.Table:
    """Each place's city, poi_id, lat and lon, as a catalogue would take them, ordered by city and id."""
    return connection.sql(statement("checks/place_points")).to_arrow_table()


def _runs(cities: pa.ChunkedArray) -> Iterator[tuple[str, slice]]:
    coded = cities.combine_chunks().dictionary_encode()
    starts = coded.indices.to_numpy().searchsorted(np.arange(len(coded.dictionary) + 1))
    return zip(coded.dictionary.to_pylist(), map(slice, starts[:-1], starts[1:]), strict=True)


def _days_before_stragglers(days: np.ndarray, events: np.ndarray) -> int:
    """Stragglers follow a long gap, and are a thousandth of the log, or in a short log five events at most."""
    later = events.sum() - events.cumsum()[:-1]
    few = max(events.sum() / 1000, min(5, events.sum() / 50))
    gaps = np.flatnonzero((np.diff(days) > STRAGGLER_GAP_DAYS) & (later <= few))
    return int(gaps[0]) + 1 if len(gaps) else len(days)


def _over_time(all_days: _Days, log_days: np.ndarray, log_events: np.ndarray) -> CityEvents:
    days, events = all_days.take(all_days.day <= log_days[-1]), int(all_days.events.sum())
    if not len(days.day):
        return CityEvents(events=events, stragglers=events)
    so_far = days.events.cumsum()
    own = np.zeros(len(log_days))
    own[log_days.searchsorted(days.day)] = days.events
    quiet_days, missed_events = _quiet_spell(own, log_events - own)
    return CityEvents(
        events=events,
        last_us=int(days.last_us[-1]),
        tenths=days.day[(10 * so_far).searchsorted(np.arange(11) * so_far[-1])].tolist(),
        stragglers=events - int(so_far[-1]),
        quiet_days=quiet_days,
        missed_events=missed_events,
        dates_only=_dates_only(days),
    )


def _quiet_spell(own: np.ndarray, others: np.ndarray) -> tuple[int, int]:
    """The days and the missed events of the spell that ends the log. A trickle of events does not end a spell.

    The other cities are the clock, so a pause or a decline of the whole log makes no city quiet.
    """
    most_from, first = np.maximum.accumulate(own[::-1])[::-1], int(own.nonzero()[0][0])
    for start in (np.flatnonzero(np.diff(most_from)) + 1).tolist():
        usual = slice(max(start - _USUAL_DAYS, first), start)
        if start - first >= _MIN_USUAL_DAYS and most_from[start] <= _QUIET_SHARE * np.median(own[usual]):
            days = min(len(own) - start, others[start:].sum() / max(others[usual].mean(), 1e-9))
            return len(own) - start, max(round(days * _usual_day(own[usual]) - own[start:].sum()), 0)
    return 0, 0


def _usual_day(events: np.ndarray) -> float:
    """The mean day of the median week, so that the calm after a festival is no quiet spell."""
    weeks = np.array_split(events, max(len(events) // 7, 1))
    return median_low(float(week.mean()) for week in weeks)


def _dates_only(days: _Days) -> int:
    midnights = int(days.midnights.sum())
    if midnights >= 0.9 * days.events.sum():
        return midnights if midnights >= _MIN_DATES else 0
    # A time cut to its date falls before the last whole times, by up to a day.
    latest = days.day >= days.day[days.midnights < days.events][-1] - 1
    recent = int(days.midnights[latest].sum())
    # Times that are rounded to the hour give some midnights every day.
    usual = max(3 * days.midnights[~latest].max(initial=0), 0.15 * days.events[latest].sum())
    return recent if recent >= _MIN_DATES and recent > usual else 0
