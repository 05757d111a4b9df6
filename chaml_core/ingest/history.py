"""Gives the decoded rows of a history their meaning for a saved model, whatever medium they came in."""

from collections import Counter
from dataclasses import dataclass
from itertools import compress, groupby
from operator import itemgetter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from chaml_core.data.labels import Labels, where
from chaml_core.data.signal_config import EVENT_SIGNALS
from chaml_core.data.zones import SECOND_US
from chaml_core.ingest.columns import Reason, Rows
from chaml_core.ingest.findings import DoubtfulIds, Findings, Totals, add_notes
from chaml_core.ingest.known_places import KnownPlaces, km_between, match_places
from chaml_core.ingest.local_times import apply_zones, offsets_at, opposed_offsets
from chaml_core.ingest.rejects import Loss, check_share, write_rejects
from chaml_core.ingest.staging import Staging

_DAY_US = 86_400 * SECOND_US


@dataclass(frozen=True)
class History:
    """`visits` and `listed` number the usable `rows`, in the order of city, user, time and place."""

    rows: Rows
    known: KnownPlaces
    place: np.ndarray  # each row's place in `known`, or -1
    city: np.ndarray  # each row's position in `city_names`
    city_names: list[str]
    visits: np.ndarray
    utc_offset: np.ndarray  # of each of `visits`, in seconds
    listed: np.ndarray
    losses: list[Loss]

    def totals(self) -> Totals:
        rows, visits, time_us = self.rows, self.visits, self.rows.time.clock_us[self.visits]
        users = np.count_nonzero(np.bincount(rows.user.codes[visits]))
        places = len(pc.unique(pa.array(self.city[visits] << 32 | rows.poi.codes[visits])))
        first, last = (int(time_us.min()), int(time_us.max())) if len(visits) else (None, None)
        categories = pc.count_distinct(self.categories(np.append(visits, self.listed))).as_py()
        return Totals(len(visits), int(users), places, first, last, len(self.listed), categories)

    def places_table(self) -> pa.Table:
        return pa.table(self._place_columns(self.listed))

    def events_table(self) -> pa.Table:
        rows, visits = self.rows, self.visits
        columns = self._place_columns(visits)
        columns["user_id"], columns["time_us"] = rows.user.to_arrow(visits), rows.time.clock_us[visits]
        columns["utc_offset"] = self.utc_offset.astype(np.int32)
        columns["user_lat"] = pa.array(rows.position.lat[visits], from_pandas=True)
        columns["user_lon"] = pa.array(rows.position.lon[visits], from_pandas=True)
        if rows.signals is not None:
            columns[EVENT_SIGNALS] = rows.signals.take(visits)
        first = ["city", "user_id", "poi_id", "time_us", "utc_offset"]
        return pa.table({name: columns[name] for name in first} | columns)

    def categories(self, at: np.ndarray) -> pa.Array:
        return _categories(self.rows, self.known, self.place, at)

    def _place_columns(self, at: np.ndarray) -> dict[str, pa.Array]:
        return {
            "city": Labels(self.city, self.city_names).to_arrow(at),
            "poi_id": self.rows.poi.to_arrow(at),
            "lat": self.rows.point.lat[at],
            "lon": self.rows.point.lon[at],
            "category": self.categories(at),
        }


def clean_history(staging: Staging, rows: Rows, known: KnownPlaces, latest_us: int | None = None) -> History:
    """Match the rows to the model, order them, and drop and count those unusable, repeated or after `latest_us`."""
    point, time = rows.point, rows.time
    place, city, city_names = match_places(rows, known, staging.config)

    def locate(at: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return point.lat[at], point.lon[at]

    for opposed in opposed_offsets(time.zone, time.clock_us, locate) if time.zone.names else ():
        staging.warnings.append(opposed.warning(staging.files[rows.file[opposed.row]].at(rows.line[opposed.row])))
    apply_zones(time, locate)
    problem = _first_problems(rows)
    if latest_us is not None:
        problem[(problem == 0) & ~rows.listed & (time.clock_us > latest_us)] = Reason.future_time.value
    kept = _ordered_without_repeats(rows, known, place, city, problem)
    losses = _account_for_losses(staging, rows, problem)

    is_listed = rows.listed[kept]
    visits = kept[~is_listed]
    utc_offset = offsets_at(point.lat[visits], point.lon[visits], time.clock_us[visits])
    add_notes(staging, losses, _findings(rows, visits, utc_offset))
    return History(rows, known, place, city, city_names, visits, utc_offset, kept[is_listed], losses)


def _first_problems(rows: Rows) -> np.ndarray:
    """The first reason why each row cannot be used. Each assignment overrules those before it."""
    time, point = rows.time.problem, rows.point.problem
    problem = point.copy()
    if np.count_nonzero(time):
        # A local time has no zone without a place, and then the place is at fault.
        at_fault = (time > 0) & ~rows.listed & ((time != Reason.unreadable_zone) | (point == 0))
        problem[at_fault] = time[at_fault]
    problem[rows.poi.codes < 0] = Reason.no_poi_id.value
    problem[(rows.user.codes < 0) & ~rows.listed] = Reason.no_user_id.value
    return problem


def _categories(rows: Rows, known: KnownPlaces, place: np.ndarray, at: np.ndarray) -> pa.Array:
    """The rows' own categories, or else the model's."""
    borrowed = known.category.to_arrow(place[at]) if len(known.table) else pa.nulls(len(at), pa.string())
    return pc.coalesce(rows.category.to_arrow(at), pc.if_else(place[at] >= 0, borrowed, None))


def _ordered_without_repeats(
    rows: Rows, known: KnownPlaces, place: np.ndarray, city: np.ndarray, problem: np.ndarray
) -> np.ndarray:
    """Return the usable rows in order, each city, user, time and place once. The repeats are marked in `problem`."""
    usable = where(problem == 0)
    keys = [column[usable] for column in (rows.poi.codes, rows.time.clock_us, (city << 32) + rows.user.codes)]
    order = np.lexsort(keys)
    ordered, (poi, time_us, user) = usable[order], (key[order] for key in keys)
    is_first = np.ones(len(ordered), bool)
    is_first[1:] = (time_us[1:] != time_us[:-1]) | (poi[1:] != poi[:-1]) | (user[1:] != user[:-1])
    repeats = where(~is_first)
    if not len(repeats):
        return ordered
    _put_least_first(rows, known, place, ordered, is_first, repeats)
    problem[ordered[repeats]] = Reason.duplicate.value
    if len(listed := repeats[rows.listed[ordered[repeats]]]):
        firsts = where(is_first)
        lost, kept = ordered[listed], ordered[firsts[firsts.searchsorted(listed) - 1]]
        km = km_between(rows.point.lat[lost], rows.point.lon[lost], rows.point.lat[kept], rows.point.lon[kept])
        problem[lost[km > 1]] = Reason.conflicting_place
    return ordered[is_first]


def _put_least_first(
    rows: Rows, known: KnownPlaces, place: np.ndarray, ordered: np.ndarray, is_first: np.ndarray, repeats: np.ndarray
) -> None:
    """Of the rows that share a key, the one with the least values stays, so the order of the rows does not matter."""
    is_tied = ~is_first
    is_tied[repeats - 1] = True
    tied = ordered[is_tied]
    category = rows.category.codes[tied]
    if rows.category.names and np.count_nonzero(category < 0):
        category = pc.rank(_categories(rows, known, place, tied), tiebreaker="dense").to_numpy()
    values = [column[tied] for column in (rows.line, rows.file, rows.position.lon, rows.position.lat)]
    values += [category, rows.point.lon[tied], rows.point.lat[tied], is_first[is_tied].cumsum()]
    ordered[is_tied] = tied[np.lexsort(values)]


def _value_at_fault(rows: Rows, row: int, reason: str) -> str | None:
    if reason.endswith("_place") or (reason == "duplicate" and rows.listed[row]):
        return rows.poi.names[rows.poi.codes[row]]
    if reason.endswith(("_time", "_zone")):
        return rows.time.texts.get(row)
    return None if reason in ("duplicate", "no_user_id", "no_poi_id") else rows.point.texts.get(row)


def _account_for_losses(staging: Staging, rows: Rows, problem: np.ndarray) -> list[Loss]:
    """Write the rejects file, if one was asked for, and only then stop for too many bad rows."""
    lost = where(problem)
    if staging.config.rejects:
        _write_rejects(staging, rows, lost, problem, staging.config.rejects)
    losses = []
    if len(lost):
        kinds = rows.file[lost] * 256 + problem[lost]
        order = np.lexsort((rows.line[lost], kinds))
        lost, start = lost[order], 0
        for kind, count in Counter(kinds[order].tolist()).items():
            row, reason = int(lost[start]), Reason(kind % 256).name
            losses.append(Loss(kind // 256, reason, count, int(rows.line[row]), _value_at_fault(rows, row, reason)))
            start += count
    for file, group in groupby(sorted(rows.ragged), key=itemgetter(0)):
        (_, line, text), *others = group
        losses.append(Loss(file, "ragged_row", 1 + len(others), line, text))
    losses.sort(key=itemgetter(0, 1))
    check_share(staging, losses)
    return losses


def _write_rejects(staging: Staging, rows: Rows, lost: np.ndarray, problem: np.ndarray, target: str) -> None:
    reasons = [Reason(code).name for code in problem[lost].tolist()]
    values = [_value_at_fault(rows, row, reason) for row, reason in zip(lost.tolist(), reasons, strict=True)]
    columns = {
        "file": rows.file[lost],
        "line": rows.line[lost],
        "reason": pa.array(reasons, pa.string()),
        "user_id": rows.user.to_arrow(lost),
        "poi_id": rows.poi.to_arrow(lost),
        "value": pa.array(values, pa.string()),
        "time_us": rows.time.clock_us[lost],
    }
    staging.connection.register("lost", pa.table(columns))
    staging.run("reject_history_rows")
    write_rejects(staging, target)


def _findings(rows: Rows, visits: np.ndarray, utc_offset: np.ndarray) -> Findings:
    def used(labels: Labels) -> list[str]:
        return list(compress(labels.names, np.bincount(labels.codes[visits]).tolist()))

    time_us = rows.time.clock_us[visits]
    at_midnight = (time_us % _DAY_US == 0) | ((time_us // SECOND_US + utc_offset) % 86_400 == 0)
    zoneless = rows.file[visits[rows.time.zone.codes[visits] >= 0]] if rows.time.zone.names else visits[:0]
    return Findings(
        events=len(visits),
        zoneless_files=where(np.bincount(zoneless)).tolist(),
        lost_positions=int(np.count_nonzero(rows.position.problem[visits])),
        dates_only=np.count_nonzero(at_midnight) == len(visits),
        doubtful_ids=[DoubtfulIds.among("poi_id", used(rows.poi)), DoubtfulIds.among("user_id", used(rows.user))],
    )
