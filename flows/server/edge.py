"""What every call passes through: the check of the key, one form for all errors, and the count of calls."""

import hmac
import logging
import time
from traceback import format_tb

from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from chaml.flows.server.connections import call_under_way
from chaml.flows.server.following import CurrentModel
from chaml.flows.server.invocations import error_response
from chaml.flows.server.metrics import Metrics
from chaml.flows.server.settings import Limits, api_key

# Any other path needs the key, so a new route is closed until it is listed here.
OPEN_PATHS = ("/ping", "/health", "/version", "/docs", "/openapi.json")
CLIENT_LEFT = 499  # nginx's status for it, which only the metrics see

_log = logging.getLogger("chaml.server")


class Edge:
    def __init__(self, app: ASGIApp, current: CurrentModel, limits: Limits, metrics: Metrics) -> None:
        self._app, self._current, self._metrics, self._key = app, current, metrics, api_key().encode()
        # Starlette answers these in plain text.
        self.messages = {
            400: "The Host header does not name this server. To admit a proxy's, start it with --allowed-host NAME.",
            413: f"The body is larger than the limit of {limits.max_body_mb} MiB.",
            500: "The server failed, and its log says where.",
        }

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        start, status, is_reworded = time.perf_counter(), CLIENT_LEFT, False

        async def send_as_json(message: Message) -> None:
            nonlocal status, is_reworded
            if message["type"] == "http.response.start":
                status = message["status"]
                is_reworded = status in self.messages and "json" not in Headers(raw=message["headers"])["content-type"]
                if is_reworded:
                    version = None if status == 400 else self._current.served.version
                    await error_response(status, self.messages[status], version)(scope, receive, send)
            if not is_reworded:
                await send(message)

        try:
            with call_under_way(scope["client"]):
                await (self._app if self._may_enter(scope) else _ask_for_key)(scope, receive, send_as_json)
        except ClientDisconnect:
            status = CLIENT_LEFT
        except Exception as error:  # whose own text could quote a history
            _log.error("%s in a call:\n%s", type(error), "".join(format_tb(error.__traceback__)))
        if scope["path"] == "/invocations":
            self._metrics.count_call(status, time.perf_counter() - start)

    def _may_enter(self, scope: Scope) -> bool:
        if not self._key or scope["path"] in OPEN_PATHS:
            return True
        scheme, _, token = Headers(scope=scope).get("authorization", "").partition(" ")
        return scheme.lower() == "bearer" and hmac.compare_digest(token.strip().encode("latin-1"), self._key)


async def _ask_for_key(scope: Scope, receive: Receive, send: Send) -> None:
    response = error_response(401, "Send the server's key in the header 'Authorization: Bearer KEY'.", None)
    response.headers["WWW-Authenticate"] = "Bearer"
    await response(scope, receive, send)
