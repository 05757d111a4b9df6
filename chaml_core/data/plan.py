"""The cut in time, and the role of each city."""

from collections.abc import Sequence

from duckdb import DuckDBPyConnection
from pydantic import BaseModel

from chaml_core.data.clock import END_OF_TIME_US, to_iso, to_microseconds
from chaml_core.data.config import Role, RolesConfig, SampleConfig
from chaml_core.runtime.errors import ChamlError
from chaml_core.runtime.settings import suggestion
from chaml_core.runtime.text import counted
from chaml_core.storage.database import statement

MIN_PLACES = 3


class CityPlan(BaseModel):
    name: str
    events: int
    users: int
    places: int
    samples: int
    training_users: int
    training_places: int
    role: Role = "unused"
    named: bool = False
    reason: str | None = None


class LearningPeriod(BaseModel):
    """The events from which starting weights are learnt and chosen: all that there were when the cut was set."""

    end_us: int
    events: int


class Plan(BaseModel):
    """`cities` run from the largest to the smallest. `cut_us` is None under the paper's split."""

    cut_us: int | None
    cities: list[CityPlan]
    learning: LearningPeriod
    later_events: int  # after the learning period
    roles: RolesConfig  # the settings that it was made under
    samples: SampleConfig

    def named(self, *roles: Role) -> list[str]:
        return [city.name for city in self.cities if city.role in roles]

    @property
    def problem(self) -> str | None:
        """Why no method that learns from base cities could run."""
        if self.named("base") and self.named("target"):
            return None
        usable = self.named("base", "valid", "target")
        too_small = [f"{city.name} has {city.reason}" for city in self.cities if city.reason]
        detail = "".join(f" {line}." for line in too_small[:3])
        if len(too_small) > 3:
            detail += f" {len(too_small) - 3} more cities are too small."
        if not usable:
            return f"No city is large enough to train on.{detail}"
        if not self.named("target"):
            return f"There is no target city: every usable city has another role. Name one with --target.{detail}"
        return (
            f"There is no base city to learn from: only {', '.join(usable)} can be used. "
            f"Each city is adapted to its own events.{detail}"
        )

    def notes(self, small_cities: Sequence[str] = ()) -> list[str]:
        """`small_cities` have no role, and are served all the same."""
        lines = [f"Testing on events from {to_iso(self.cut_us)}"] if self.cut_us and self.named("target") else []
        if self.problem and self.named("target"):
            lines.append(self.problem)
        if self.later_events:
            lines.append(
                f"Only {counted(self.later_events, 'event')} came since the cut was set, so it stays, and the starting "
                "weights are learnt as before. See samples.steady_share."
            )
        for role in ("base", "valid", "target"):
            cities = [city for city in self.cities if city.role == role]
            if cities:
                lines.append(f"{role}: " + ", ".join(c.name + ("" if c.named else " (by size)") for c in cities))
        reasons = {city.name: city.reason for city in self.cities if city.role == "unused"}
        small = {name: reasons.pop(name, "no events") for name in small_cities}
        for title, left in (("served, but too small to train or test on", small), ("unused", reasons)):
            if named := [f"{name} ({reason})" for name, reason in left.items()]:
                lines.append(
                    f"{title}: " + "; ".join(named[:5]) + (f"; and {len(named) - 5} more" if named[5:] else "")
                )
        used = [city for city in self.cities if city.role != "unused"]
        if short := sum(city.users - city.training_users for city in used):
            lines.append(
                f"{short:,} of {sum(city.users for city in used):,} users give no training sample: "
                f"their history{'' if self.cut_us is None else ' before the cut'} is too short."
            )
        return lines


def plan_cities(
    connection: DuckDBPyConnection, roles: RolesConfig, samples: SampleConfig, earlier: Plan | None = None
) -> Plan:
    """Measure the cities in the connection's `events`, and give each a role.

    Under the same settings, they keep the roles of an `earlier` plan, and its cut stays while few events are new.
    """
    if earlier and earlier.samples == samples and _is_steady(connection, earlier):
        cut_us, learning = earlier.cut_us, earlier.learning
    else:
        ((end_us, events),) = connection.sql("SELECT coalesce(max(time_us) + 1, 0), count(*) FROM events").fetchall()
        cut_us, learning = time_cut(connection, samples), LearningPeriod(end_us=end_us, events=events)
    cities = measure_cities(connection, roles, samples, cut_us)
    by_name = {city.name: city for city in cities}
    given: list[tuple[Role, list[str]]] = [("base", roles.base), ("valid", roles.valid), ("target", roles.target)]
    for role, names in given:
        for name in names:
            if name not in by_name:
                raise ChamlError(f"The events have no city {name!r}. {suggestion(name, by_name)}")
            if by_name[name].reason:
                raise ChamlError(f"The {role} city {name!r} is too small: it has {by_name[name].reason}.")
            by_name[name].role, by_name[name].named = role, True
    kept = {city.name: city.role for city in earlier.cities} if earlier and earlier.roles == roles else {}
    _give_roles([city for city in cities if not city.reason], kept)
    later = _count_around(connection, learning.end_us)[1]
    return Plan(cut_us=cut_us, cities=cities, learning=learning, later_events=later, roles=roles, samples=samples)


def _count_around(connection: DuckDBPyConnection, time_us: int) -> tuple[int, int]:
    """The events before `time_us`, and the rest."""
    query = "SELECT count(*) FILTER (time_us < $time_us), count(*) FILTER (time_us >= $time_us) FROM events"
    return connection.execute(query, {"time_us": time_us}).fetchall()[0]


def _is_steady(connection: DuckDBPyConnection, earlier: Plan) -> bool:
    before, after = _count_around(connection, earlier.learning.end_us)
    changed = abs(before - earlier.learning.events) + after
    return earlier.cut_us is not None and changed < earlier.samples.steady_share * earlier.learning.events


def measure_cities(
    connection: DuckDBPyConnection, roles: RolesConfig, samples: SampleConfig, cut_us: int | None
) -> list[CityPlan]:
    """Return the cities without roles; one that is too small has the `reason`."""
    by_user = samples.split == "user"
    bounds = {
        "cut_us": END_OF_TIME_US if cut_us is None else cut_us,
        "min_history": samples.user_split.min_history if by_user else samples.min_history,
        "min_samples": samples.user_split.support + 1 if by_user else 1,
    }
    sizes = connection.sql(statement("samples/city_sizes"), params=bounds).to_arrow_table()
    cities = [CityPlan(**row) for row in sizes.to_pylist()]
    when = "" if cut_us is None else f" before the cut at {to_iso(cut_us)}"
    for city in cities:
        if city.training_users < roles.min_users:
            city.reason = (
                f"{city.training_users} of {city.users} users with a long enough history{when}, "
                f"where {roles.min_users} are needed"
            )
        elif city.samples < roles.min_samples:
            city.reason = f"{city.samples} events with a history{when}, where {roles.min_samples} are needed"
        elif city.training_places < MIN_PLACES:
            city.reason = f"{city.training_places} visited places{when}, where {MIN_PLACES} are needed"
    return cities


def time_cut(connection: DuckDBPyConnection, samples: SampleConfig) -> int | None:
    if samples.split == "user":
        return None
    if samples.cut:
        return to_microseconds(samples.cut)
    ((cut_us,),) = connection.execute(statement("samples/time_cut"), [1 - samples.test_share]).fetchall()
    return cut_us or 0  # a place table may come with no events


def _give_roles(usable: list[CityPlan], kept: dict[str, Role]) -> None:
    """Unless a role is `kept`, the smallest third are targets, the next sixth validate, and the rest are base."""
    targets, validating = max(len(usable) // 3, 1), (len(usable) + 1) // 6
    for from_smallest, city in enumerate(reversed(usable)):
        if not city.named and kept.get(city.name, "unused") != "unused":
            city.role = kept[city.name]
        elif not city.named:
            is_valid = from_smallest < targets + validating
            city.role = "target" if from_smallest < targets else "valid" if is_valid else "base"
    free = [city for city in usable if not city.named]
    if free and all(city.role != "target" for city in usable):
        free[-1].role = "target"
    if free and all(city.role != "base" for city in usable) and any(c.role == "target" for c in usable if c != free[0]):
        free[0].role = "base"
