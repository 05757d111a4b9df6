"""What was understood of the input."""

from datetime import datetime

from pydantic import BaseModel

from chaml_core.ingest.problems import ASSUMPTIONS, WARNINGS, Problem, describe_dropped


class FileReport(BaseModel):
    """One input. `columns` maps each role to its column, and `rows` leaves out titles, the header and empty rows."""

    name: str
    kind: str
    format: str
    encoding: str | None
    layout: str | None
    columns: dict[str, str]
    rows: int
    signals: list[str] = []  # those that it has
    ignored: list[str] = []  # the columns that nothing reads


class HeavyUser(BaseModel):
    """A user's events in one city: they were all `dropped`, or else they are a large share of the city."""

    first_row: str  # such as "events.csv, line 12". It stands for the user, whose id is never recorded
    city: str
    events: int
    dropped: bool


class ReadReport(BaseModel):
    """The rows of the event files number `events` plus the sum of `dropped`."""

    events: int
    users: int
    places: int
    categories: int = 0  # of the events and the listed places
    first: datetime | None
    last: datetime | None
    dropped: dict[str, int]
    listed_places: int = 0
    dropped_places: dict[str, int] = {}
    files: list[FileReport] = []
    left_out: list[str] = []  # files of a folder
    problems: list[Problem] = []
    future_rows: dict[str, int] = {}  # by city
    heavy_users: list[HeavyUser] = []  # most events first
    cut_off_files: list[str] = []

    @property
    def assumptions(self) -> list[str]:
        return list(dict.fromkeys(str(problem) for problem in self.problems if problem.code in ASSUMPTIONS))

    @property
    def warnings(self) -> list[str]:
        return list(dict.fromkeys(str(problem) for problem in self.problems if problem.code in WARNINGS))

    @property
    def losses(self) -> list[str]:
        of_places = describe_dropped("Rows of the place table", self.dropped_places)
        return describe_dropped("Rows", self.dropped) + of_places

    def notes(self) -> list[str]:
        """Return the few lines that a user should see whenever this input is read."""
        return [*self.assumptions, *self.losses, *self.warnings]
