"""Settings for reading users' files."""

from typing import Any, Literal

from pydantic import Field, field_validator

from chaml_core.ingest.sources import Source
from chaml_core.runtime.settings import Settings
from chaml_core.storage.urls import refuse_credentials


class ReadConfig(Settings):
    """What a file cannot say about itself. Most files need none of it."""

    places: str | None = Field(
        default=None, description="Place table: coordinates, category, city, name and closure by place id."
    )
    city: str | None = Field(default=None, description="The file is one city, of this name.")
    columns: dict[str, str] = Field(
        default_factory=dict,
        description="Role to column name or position from 1, such as user_id: Member. "
        "A role that starts with 'places.' or 'requests.' applies to that file alone.",
    )
    time_format: str | None = Field(default=None, description="strptime format of the times, such as %d/%m/%Y %H:%M.")
    date_order: Literal["day", "month"] | None = Field(
        default=None, description="What comes first in 03/04/2012, in files whose own dates do not show it."
    )
    timezone: str | None = Field(
        default=None,
        description="Zone of times that state none: a name such as Asia/Tokyo, or 'local' for each place's own. "
        "UTC by default.",
    )
    encoding: str | None = Field(
        default=None, description="Encoding of text files that are not UTF-8, UTF-16 or Windows-1252."
    )
    table: str | None = Field(default=None, description="The table or sheet of events, in a DuckDB file or a workbook.")
    group_cities: Literal["auto", "always", "never"] = Field(
        default="auto",
        description="Group places into metropolitan areas by their coordinates. "
        "'auto' does so when there is no city column, or it holds districts.",
    )
    radius_km: float = Field(default=50, ge=1, le=1000, description="Radius of a metropolitan area, in kilometres.")
    max_bad_share: float = Field(
        default=0.05, ge=0, le=1, description="Stop when more than this share of a file's rows cannot be used."
    )
    keep_words: list[str] = Field(
        default=[], description="Real ids or names that look like a word for no value, such as the town None."
    )
    trust: list[Literal["ids", "points", "times"]] = Field(
        default=[], description="Take the ids, the points or the far-off times as written, though they look wrong."
    )
    rejects: str | None = Field(default=None, description="CSV file to write dropped rows to, with line and reason.")

    @field_validator("places", "rejects")
    @classmethod
    def _holds_no_secret(cls, given: str | None) -> str | None:
        refuse_credentials(given or "")
        return given

    @property
    def place_tables(self) -> list[Source]:
        return [self.places] if self.places else []


class FrameReadConfig(ReadConfig):
    """For Python callers whose place table is a DataFrame, which no YAML file or flow parameter can hold."""

    frame: Any = Field(exclude=True, repr=False)

    @property
    def place_tables(self) -> list[Source]:
        return [self.frame]
