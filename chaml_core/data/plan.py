"""The cut in time, and the role of each city."""

from duckdb import DuckDBPyConnection
from pydantic import BaseModel

from chaml_core.data.clock import END_OF_TIME_US, to_iso, to_microseconds
from chaml_core.data.config import Role, RolesConfig, SampleConfig
from chaml_core.runtime.errors import ChamlError
from chaml_core.runtime.settings import suggestion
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


class Plan(BaseModel):
    """`cities` run from the largest to the smallest. `cut_us` is None under the paper's split."""

    cut_us: int | None
    cities: list[CityPlan]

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
            f"Add a city, or train each on its own events with --transfer none.{detail}"
        )

    def notes(self) -> list[str]:
        lines = [f"Testing on events from {to_iso(self.cut_us)}"] if self.cut_us is not None else []
        for role in ("base", "valid", "target"):
            cities = [city for city in self.cities if city.role == role]
            if cities:
                lines.append(f"{role}: " + ", ".join(c.name + ("" if c.named else " (by size)") for c in cities))
        unused = [f"{city.name} ({city.reason})" for city in self.cities if city.role == "unused"]
        if unused:
            lines.append("unused: " + "; ".join(unused[:5]) + (f"; and {len(unused) - 5} more" if unused[5:] else ""))
        used = [city for city in self.cities if city.role != "unused"]
        if short := sum(city.users - city.training_users for city in used):
            lines.append(
                f"{short:,} of {sum(city.users for city in used):,} users give no training sample: "
                f"their history{'' if self.cut_us is None else ' before the cut'} is too short."
            )
        return lines


def plan_cities(connection: DuckDBPyConnection, roles: RolesConfig, samples: SampleConfig) -> Plan:
    """Measure the cities in the connection's `events`, and give each a role."""
    cut_us = _cut(connection, samples)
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
    _give_roles_by_size([city for city in cities if not city.reason])
    return Plan(cut_us=cut_us, cities=cities)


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


def _cut(connection: DuckDBPyConnection, samples: SampleConfig) -> int | None:
    if samples.split == "user":
        return None
    if samples.cut:
        return to_microseconds(samples.cut)
    return connection.execute(statement("samples/time_cut"), {"training_share": 1 - samples.test_share}).fetchall()[0][
        0
    ]


def _give_roles_by_size(usable: list[CityPlan]) -> None:
    """The smallest third are targets, the next sixth validate, and the rest are base cities."""
    targets, validating = max(len(usable) // 3, 1), (len(usable) + 1) // 6
    for from_smallest, city in enumerate(reversed(usable)):
        if not city.named:
            is_valid = from_smallest < targets + validating
            city.role = "target" if from_smallest < targets else "valid" if is_valid else "base"
    free = [city for city in usable if not city.named]
    if free and all(city.role != "target" for city in usable):
        free[-1].role = "target"
    if free and all(city.role != "base" for city in usable) and any(c.role == "target" for c in usable if c != free[0]):
        free[0].role = "base"
