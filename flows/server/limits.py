"""How much one call may ask of the server."""

from pydantic import BaseModel, Field

from chaml.flows.server.refusals import too_large


class Limits(BaseModel, frozen=True):
    """Each is also a flag of `chaml serve`."""

    max_body_mb: int = Field(default=16, description="Largest body, in MiB.")
    max_requests: int = Field(default=10_000, description="Most requests in a body.")
    max_visits: int = Field(default=200_000, description="Most visits in all of a body's histories.")
    max_rows: int = Field(default=200_000, description="Most rows in an answer: k times the requests.")
    max_listed: int = Field(default=2_000_000, description="Most items in the lists of params, times the requests.")

    @property
    def max_body_bytes(self) -> int:
        return self.max_body_mb << 20


def require_at_most(limit: int, count: int, what: str) -> None:
    if count > limit:
        raise too_large(f"The body has {count:,} {what}, and the limit is {limit:,}.")
