"""What `chaml serve` was asked to do."""

import os
from dataclasses import dataclass

from pydantic import BaseModel, Field

KEY_VARIABLE = "CHAML_API_KEY"


class Limits(BaseModel, frozen=True):
    """How much one call may ask of the server. Each is also a flag of `chaml serve`."""

    max_body_mb: int = Field(default=16, description="Largest body, in MiB.")
    max_requests: int = Field(default=10_000, description="Most requests in a body.")
    max_visits: int = Field(default=200_000, description="Most visits in all of a body's histories.")
    max_rows: int = Field(default=200_000, description="Most rows in an answer: k times the requests.")
    max_listed: int = Field(default=2_000_000, description="Most items in the lists of params, times the requests.")

    @property
    def max_body_bytes(self) -> int:
        return self.max_body_mb << 20


@dataclass(frozen=True)
class ServerSettings:
    model: str
    home: str | None
    host: str
    port: int
    workers: int
    allowed_hosts: tuple[str, ...]
    proxy_authenticates: bool
    limits: Limits


def api_key() -> str:
    """Return the key, or an empty string. A secret that was read from a file often ends in a line break."""
    return os.environ.get(KEY_VARIABLE, "").strip()
