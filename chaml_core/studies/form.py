"""A study of curricula that is typed into the Prefect form."""

from collections.abc import Sequence
from typing import Annotated

from pydantic import ConfigDict, Field

from chaml_core.runtime.errors import ChamlError
from chaml_core.runtime.registry import NameIn
from chaml_core.runtime.settings import Settings, form_layout
from chaml_core.studies.spec import Study
from chaml_core.transfer.curriculum import ORDERS, PACINGS, CurriculumConfig


class CurriculumGrid(Settings):
    """Every combination of the values that you list is a row. An empty list leaves that setting as it is."""

    model_config = ConfigDict(title="Grid")

    pacing: list[Annotated[str, NameIn(PACINGS)]] = Field(default=[], description="How the other cities join.")
    order: list[Annotated[str, NameIn(ORDERS)]] = Field(default=[], description="Which cities come first.")
    start_share: list[float] = Field(default=[], description="Shares of the cities to start with, such as 0.25.")
    switch_at: list[float] = Field(default=[], description="Shares of the steps by which all have joined.")


class CurriculumRow(CurriculumConfig):
    """One curriculum to compare."""

    model_config = ConfigDict(title="Row", json_schema_extra=form_layout(first=["name"]))

    name: str = Field(default="", description="Empty: it is named by its settings.")


def typed_study(rows: Sequence[CurriculumRow], grid: CurriculumGrid) -> Study | None:
    """Return the study that was typed, whose first row is the reference, or None if nothing was."""
    points = {f"curriculum.{key}": values for key, values in grid if values}
    named = {}
    for row in rows:
        changes = row.model_dump(exclude={"name"}, exclude_defaults=True)
        name = row.name.strip() or ", ".join(f"{key}={value}" for key, value in changes.items()) or "default"
        if name in named:
            raise ChamlError(f"The study has the row {name!r} twice.")
        named[name] = {"curriculum": row.model_dump(exclude={"name"}, exclude_unset=True)}
    return Study(rows=named, grid=points) if named or points else None
