"""What was understood of the input."""

from datetime import datetime

from pydantic import BaseModel


def dropped_note(what: str, counts: dict[str, int]) -> list[str]:
    reasons = ", ".join(f"{count:,} {reason.replace('_', ' ')}" for reason, count in counts.items())
    return [f"{what} dropped: {reasons}. --rejects FILE lists them."] if counts else []


def list_notes(
    assumptions: list[str], dropped: dict[str, int], dropped_places: dict[str, int], warnings: list[str]
) -> list[str]:
    losses = dropped_note("Rows", dropped) + dropped_note("Rows of the place table", dropped_places)
    return [*assumptions, *losses, *warnings]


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

    @property
    def user_id(self) -> str:
        return self.first_row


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
    assumptions: list[str] = []
    warnings: list[str] = []
    future_rows: dict[str, int] = {}  # by city
    heavy_users: list[HeavyUser] = []  # most events first
    cut_off_files: list[str] = []

    def notes(self) -> list[str]:
        """Return the few lines that a user should see whenever this input is read."""
        return list_notes(self.assumptions, self.dropped, self.dropped_places, self.warnings)
