"""Closes a connection on which no call begins.

uvicorn's own timer starts only after an answer, and any byte stops it.
"""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

FIRST_CALL_SECONDS = 10
KEEP_ALIVE_SECONDS = 75  # longer than a load balancer's usual 60, so that it never sends on a closing connection

_connections: dict[tuple[str, int], "ClosingProtocol"] = {}  # by the client's address


class ClosingProtocol(HttpToolsProtocol):
    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._peer: tuple[str, int] = (transport.get_extra_info("peername") or ("", 0))[:2]
        self._abort = transport.abort
        _connections[self._peer] = self
        self.close_after(FIRST_CALL_SECONDS)

    def connection_lost(self, exc: Exception | None) -> None:
        self.closing_timer.cancel()
        _connections.pop(self._peer, None)
        super().connection_lost(exc)

    def close_after(self, seconds: float) -> None:
        self.closing_timer = asyncio.get_running_loop().call_later(seconds, self._abort)


@contextmanager
def call_under_way(client: tuple[str, int]) -> Iterator[None]:
    """Keep the client's connection open during the block, and for as long as uvicorn keeps it alive afterwards."""
    if connection := _connections.get(client):
        connection.closing_timer.cancel()
    try:
        yield
    finally:
        if connection := _connections.get(client):
            connection.closing_timer.cancel()
            connection.close_after(KEEP_ALIVE_SECONDS + 1)
