"""What was understood of the input."""

from datetime import datetime

from pydantic import BaseModel


class ReadReport(BaseModel):
    events: int
    users: int
    places: int
    first: datetime | None
    last: datetime | None
    dropped: dict[str, int]

    def notes(self) -> list[str]:
        return [f"Dropped {count:,} rows: {reason}." for reason, count in self.dropped.items()]
