"""The other names that a field of a JSON request may have."""

import re
from collections.abc import Collection, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from chaml_core.runtime.text import fold

# Of several names in one object the earliest counts. Those that share a string are equally good.
ALIASES = {
    "request_id": ["query_id search_id", "id"],
    "user_id": ["uid", "member_id", "customer_id", "user"],
    "poi_id": ["venue_id place_id location_id business_id", "item_id"],
    "timestamp": ["utc_time utc_timestamp", "datetime checkin_time", "time created_at", "local_time", "date", "day"],
    "timezone": ["tz", "utc_offset timezone_offset"],
    "lat": ["latitude venue_lat venue_latitude"],
    "lon": ["longitude lng long venue_lon venue_longitude venue_lng venue_long"],
    "city": ["city_name venue_city", "town metro"],
    "category": ["category_name", "venue_category", "theme", "category_id venue_category_id"],
    "user_lat": ["user_latitude device_lat device_latitude"],
    "user_lon": ["user_longitude user_lng user_long device_lon device_longitude device_lng device_long"],
}
EVENT_FIELDS = frozenset(ALIASES.keys() - {"request_id", "user_id"} | {"context"})
_FIELD_AND_RANK = {
    fold(alias): (field, rank)
    for field, ranks in ALIASES.items()
    for rank, aliases in enumerate(ranks, 1)
    for alias in aliases.split()
}


class _Layout(NamedTuple):
    """What the keys of an object mean."""

    fields: dict[str, Any]  # field -> key
    signals: dict[str, Any]  # signal -> key
    unknown: list[str]
    time_name: str

    @property
    def is_plain(self) -> bool:
        """Whether the object can be validated as it is."""
        has_own_names = all(field == key for field, key in self.fields.items())
        return has_own_names and not self.signals and "context" not in self.fields and "is_utc" not in self.unknown


class FieldReader:
    """Gives objects' values the names `fields`. Make one for each body, as it remembers the sets of keys it has met.

    The values of `signals`, given by themselves or under `context`, go under `context`.
    """

    def __init__(self, fields: Collection[str], signals: Sequence[str] = ()) -> None:
        self._fields, self._signals = fields, signals
        self._layouts: dict[tuple[Any, ...], _Layout] = {}

    def read_all(self, given: Any) -> Any:
        """Return a list of objects with their values by field. Most lists need no change."""
        if not isinstance(given, list) or not all(issubclass(kind, dict) for kind in set(map(type, given))):
            return given  # for the schema to refuse
        if all(self._layout(keys).is_plain for keys in set(map(tuple, given))):
            return given
        return [self.read(one)[0] for one in given]

    def read(self, given: Any) -> tuple[dict[str, Any], list[str]]:
        """Return the object's values by field, with None for NaN, and its keys that mean nothing."""
        if not isinstance(given, dict):
            raise ValueError("must be an object")
        layout = self._layout(tuple(given))
        found: dict[str, Any] = {
            field: given[key] if given[key] == given[key] else None for field, key in layout.fields.items()
        }
        if layout.time_name.startswith("utc"):
            found["is_utc"] = True
        elif layout.time_name == "localtime" and found.get("timezone") is None:
            found["timezone"] = "local"
        if layout.signals or "context" in found:
            nested, context = found.get("context"), {name: given[key] for name, key in layout.signals.items()}
            found["context"] = context
            if isinstance(nested, dict):
                context |= {name: nested[key] for name, key in _signal_keys(nested, self._signals).items()}
            elif nested is not None and layout.fields["context"] not in layout.signals.values():
                return found, [*layout.unknown, "context"]
        return found, layout.unknown

    def _layout(self, keys: tuple[Any, ...]) -> _Layout:
        if keys in self._layouts:
            return self._layouts[keys]
        signals, unknown = _signal_keys(keys, self._signals), []
        best: dict[str, tuple[int, Any]] = {}
        for key in keys:
            field, rank = (key, -1) if key in self._fields else self._field_of(str(key)[:81])
            if field not in self._fields:
                unknown += [] if key in signals.values() else [str(key)]
            elif field in best and best[field][0] == rank:
                raise ValueError(f"has both {best[field][1][:80]!r} and {key[:80]!r} for {field}; keep one")
            elif field not in best or rank < best[field][0]:
                best[field] = rank, key
        fields = {field: key for field, (_, key) in best.items()}
        self._layouts[keys] = _Layout(fields, signals, unknown, fold(fields.get("timestamp", "")))
        return self._layouts[keys]

    def _field_of(self, key: str) -> tuple[str, int]:
        """Return the field that a key names, with or without a unit in brackets, and its rank. Lower is better."""
        return self._ranks.get(fold(key)) or self._ranks.get(fold(re.split(r"[(\[]", key)[0]), ("", 0))

    @cached_property
    def _ranks(self) -> dict[str, tuple[str, int]]:
        return _FIELD_AND_RANK | {fold(field): (field, 0) for field in self._fields}


def _signal_keys(keys: Collection[Any], signals: Sequence[str]) -> dict[str, Any]:
    """Return the key of each signal that is there. Its own spelling wins over another letter case."""
    folded = {fold(str(key)): key for key in keys} if signals else {}
    return {name: name if name in keys else folded[fold(name)] for name in signals if fold(name) in folded}
