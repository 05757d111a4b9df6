"""Decides which column fills which role."""

import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from chaml_core.ingest.column_names import ROLES, is_likely, ranks
from chaml_core.ingest.problems import Problem
from chaml_core.runtime.errors import ChamlError
from chaml_core.runtime.settings import suggestion
from chaml_core.runtime.text import fold


@dataclass(frozen=True)
class Kind:
    """A kind of file, and the roles that it must and may fill."""

    name: str
    required: tuple[str, ...]
    optional: tuple[str, ...]

    @property
    def roles(self) -> tuple[str, ...]:
        return self.required + self.optional

    def key(self, role: str) -> str:
        return role if self.name == "events" else f"{self.name}.{role}"

    def option(self, role: str, column: str = "NAME") -> str:
        return "--column " + shlex.quote(f"{self.key(role)}={column}")

    @property
    def options(self) -> dict[str, str]:
        return {role: self.option(role) for role in self.roles}


_MOMENT_AND_POSITION = ("date", "timezone", "user_lat", "user_lon")
EVENTS = Kind("events", ("user_id", "poi_id", "timestamp"), ("lat", "lon", "city", "category", *_MOMENT_AND_POSITION))
PLACE_DETAILS = ("name", "closed", "open", "status", "merged_into")
PLACES = Kind("places", ("poi_id",), ("lat", "lon", "city", "category", *PLACE_DETAILS))
# A request's plain lat and lon are never read: in a row copied from the events they give the answer away.
REQUESTS = Kind("requests", ("request_id", "user_id", "timestamp"), ("city", *_MOMENT_AND_POSITION))

_KEYS = {*ROLES, *(kind.key(role) for kind in (PLACES, REQUESTS) for role in kind.roles)}


def _listed(columns: Sequence[str]) -> str:
    return ", ".join(repr(column[:60]) for column in columns[:20]) + (", ..." if len(columns) > 20 else "")


def _positions_of(columns: Sequence[str], name: str) -> list[int]:
    """The columns of exactly this name, or else those that differ only in letter case and spacing."""
    exact = [position for position, column in enumerate(columns) if column == name.strip()]
    return exact or [position for position, column in enumerate(columns) if fold(column) == fold(name) != ""]


def unordered_pair(file: str, column: str, kind: Kind) -> str:
    lat, lon = kind.option("lat", f"first of {column}"), kind.option("lon", f"second of {column}")
    return (
        f"{file}: {column!r} holds two numbers, and nothing says which is the latitude. "
        f"If it is the first, give {lat} {lon} and otherwise swap the two."
    )


def find_column(file: str, columns: Sequence[str], name: str) -> int | None:
    found = _positions_of(columns, name)
    if len(found) > 1:
        raise ChamlError(f"{file} has both {columns[found[0]]!r} and {columns[found[1]]!r} for {name}; keep one.")
    return found[0] if found else None


class RoleFinder:
    """Matches one kind of file's columns to roles, by the user's column map first and then by name."""

    def __init__(self, kind: Kind, column_map: Mapping[str, str]) -> None:
        for key in column_map:
            if key not in _KEYS:
                raise ChamlError(f"--column: {key!r} is not a role. {suggestion(key, _KEYS)}")
        self.kind = kind
        self.given = {role: column_map[kind.key(role)] for role in kind.roles if kind.key(role) in column_map}
        if "request_id" in column_map and kind is REQUESTS:
            self.given.setdefault("request_id", column_map["request_id"])
        for lat, lon in (("lat", "lon"), ("user_lat", "user_lon")):
            if (point := self.given.get(lat)) and point == self.given.get(lon):  # both in one column
                self.given |= {lat: f"lat of {point}", lon: f"lon of {point}"}
        # The events' names also serve in the other files that have them. Positions and swaps do not carry over.
        self._shared = {
            role: name
            for role, name in column_map.items()
            if role in kind.roles and name and not name.isdecimal() and not {"lat", "lon"} & ranks(name).keys()
        }
        self._mapped_roles = {fold(name): role for role, name in (self._shared | self.given).items() if fold(name)}

    def has_positions(self) -> bool:
        return any(name.isdecimal() for name in self.given.values())

    def _ranks(self, column: str) -> dict[str, int]:
        if self.kind is PLACES and fold(column) == "id":
            return {"poi_id": 2}
        return ranks(column)

    def named_roles(self, columns: Sequence[str]) -> set[str]:
        """Return every role, of any kind of file, that these columns could fill."""
        mapped = {self._mapped_roles[fold(column)] for column in columns if fold(column) in self._mapped_roles}
        telling_nothing = {"date"} if self.kind is PLACES else {"date", *PLACE_DETAILS}
        return mapped | ({role for column in columns for role in self._ranks(column)} - telling_nothing)

    def fits(self, columns: Sequence[str]) -> bool:
        named = self.named_roles(columns)
        return named.issuperset(self.kind.required) and not (self.kind is PLACES and "user_id" in named)

    def _position(self, file: str, columns: Sequence[str], role: str, name: str) -> int:
        if found := _positions_of(columns, name):
            if len(found) > 1:
                raise self._tie(file, columns, role, found)
            return found[0]
        if name.isdecimal() and len(name) < 6 and 1 <= int(name) <= len(columns):
            return int(name) - 1
        if point := re.fullmatch("l(?:at|on) of (.+)", name):
            column = columns[self._position(file, columns, role, point[1])]
            if f"first of {column}" in columns:
                raise ChamlError(unordered_pair(file, column, self.kind))
            raise ChamlError(
                f"{file}: the values of {column!r} are not points. Write them as geo:48.21,16.37 or "
                "POINT (16.37 48.21), or in two columns."
            )
        if (outer := name.partition(".")[0]) != name and outer in columns:
            raise ChamlError(
                f"{file} has no column {name!r} for {role}. If {outer!r} is a list of keys and values, as Google "
                "Analytics writes, export it as JSON Lines, or flatten it. In BigQuery: SELECT *, "
                f"(SELECT value.string_value FROM UNNEST({outer}) WHERE key = {name.partition('.')[2]!r}) AS {role}"
            )
        elsewhere = f" For the place table, write {PLACES.option(role, name)}."
        raise ChamlError(
            f"{file} has no column {name!r} for {role}. It has {_listed(columns)}."
            + (elsewhere if self.kind is EVENTS and role in PLACES.roles else "")
        )

    def _tie(self, file: str, columns: Sequence[str], role: str, positions: list[int]) -> ChamlError:
        names = [columns[position] for position in positions]
        choice = names[0] if names.count(names[0]) == 1 else str(positions[0] + 1)
        return ChamlError(
            f"{file}: the columns {_listed(names)} could each be {role}. Choose one: {self.kind.option(role, choice)}"
        )

    def assign(self, file: str, columns: Sequence[str]) -> tuple[dict[str, int], list[Problem]]:
        """Return each role's column position, and a note wherever a second column would also have done."""
        folded = {fold(column) for column in columns}
        mapped = {role: name for role, name in self._shared.items() if fold(name) in folded} | self.given
        found = {role: self._position(file, columns, role, name) for role, name in mapped.items() if name}
        notes = []
        for role in self.kind.roles:
            if role in mapped or (role == "date" and not self._may_lack_date(columns, found)):
                continue
            free = [position for position in range(len(columns)) if position not in found.values()]
            ranked = sorted((self._ranks(columns[p])[role], p) for p in free if role in self._ranks(columns[p]))
            if not ranked:
                continue
            best = [position for rank, position in ranked if rank == ranked[0][0]]
            best = [position for position in best if "." not in columns[position]] or best  # before a struct's field
            if len(best) > 1 and role not in PLACE_DETAILS:
                raise self._tie(file, columns, role, best)
            found[role] = best[0]
            if len(ranked) > 1 and is_likely(role, ranked[1][0]):
                rival = next(columns[position] for _, position in ranked if position != best[0])
                facts = {"role": role, "column": columns[best[0]], "option": self.kind.option(role, rival)}
                notes.append(Problem(code="rival_column", where=file, example=rival, facts=facts))
        self._require(file, columns, found)
        return found, notes

    @staticmethod
    def _may_lack_date(columns: Sequence[str], found: dict[str, int]) -> bool:
        return "timestamp" in found and fold(columns[found["timestamp"]]) != "timestamp"

    def _require(self, file: str, columns: Sequence[str], found: dict[str, int]) -> None:
        missing = [role for role in self.kind.required if role not in found]
        for pair in (("lat", "lon"), ("user_lat", "user_lon")):
            if any(role in found for role in pair):
                missing += [role for role in pair if role not in found]
        if missing:
            raise ChamlError(
                f"{file} has no column for {', '.join(missing)}. It has {_listed(columns)}. "
                f"Give the column's name, or its position from 1: {' '.join(map(self.kind.option, missing))}"
            )
