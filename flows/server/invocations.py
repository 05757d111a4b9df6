"""Answers a call of /invocations.

The event loop only receives. One thread ranks single short requests, a second the other small bodies, and a third the
large ones, so that no kind waits for a slower kind, and only one large body is in memory at a time.
"""

import asyncio
import sys
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from tempfile import SpooledTemporaryFile
from typing import IO, Any

from fastapi import HTTPException, Request, Response
from pydantic_core import to_json

from chaml.flows.server.following import CurrentModel, ServedModel
from chaml.flows.server.metrics import Metrics
from chaml.flows.server.settings import Limits
from chaml_core.runtime.errors import ChamlError
from chaml_core.serving.reading import batch_of
from chaml_core.serving.recommending import rank_batch
from chaml_core.serving.schema import Body, MalformedError, read_body

# A phone's clock may run ahead. Only a live request is forgiven it: any other's history may hold the answer.
_CLOCK_GRACE_US = 5 * 60 * 10**6
JSON = "application/json"
SMALL_BODY_BYTES = 128 << 10
SHORT_LIST = 100
UPLOAD_SECONDS = 60
# How long a thread waits for the interpreter's lock. Taking turns very often costs CPU, so only slow calls bring it on.
USUAL_SWITCH_SECONDS, FAST_SWITCH_SECONDS = 0.0005, 0.00002
_CONTAINERS_PER_ITEM = 5  # a visit or a request is one object, and may hold a few of the client's own
# The codes of MLflow's scoring server, which clients already know.
ERROR_CODES = {401: "UNAUTHENTICATED", 404: "ENDPOINT_NOT_FOUND", 413: "RESOURCE_EXHAUSTED", 500: "INTERNAL_ERROR"}


def error_response(status: int, message: str, version: str | None, code: str = "BAD_REQUEST") -> Response:
    content = {"error_code": ERROR_CODES.get(status, code), "message": message, "model_version": version}
    return Response(to_json(content), status, media_type=JSON)


class Invocations:
    def __init__(self, current: CurrentModel, limits: Limits, metrics: Metrics) -> None:
        self._current, self._limits, self._metrics = current, limits, metrics
        self._short_thread, self._small_thread, self._large_thread = (ThreadPoolExecutor(1) for _ in range(3))
        self._slow_calls = 0
        sys.setswitchinterval(USUAL_SWITCH_SECONDS)

    async def respond(self, request: Request) -> Response:
        _check_content_type(request.headers.get("content-type", ""), request.headers.get("content-encoding", ""))
        # A large body waits on disk, so an upload that stalls costs no memory and holds up nobody.
        with SpooledTemporaryFile(SMALL_BODY_BYTES) as upload:
            try:
                async with asyncio.timeout(UPLOAD_SECONDS):
                    async for chunk in request.stream():
                        upload.write(chunk)
            except TimeoutError:
                message = f"The body took over {UPLOAD_SECONDS} seconds to arrive."
                raise HTTPException(408, message, {"Connection": "close"}) from None
            if upload.tell() > SMALL_BODY_BYTES:
                return await self._answer_slow(self._large_thread, upload)
            short = await _run_on(self._short_thread, self._answer, upload, True)
            return short or await self._answer_slow(self._small_thread, upload)

    async def _answer_slow(self, thread: ThreadPoolExecutor, upload: IO[bytes]) -> Response:
        self._slow_calls += 1
        sys.setswitchinterval(FAST_SWITCH_SECONDS)
        try:
            return await _run_on(thread, self._answer, upload)
        finally:
            self._slow_calls -= 1
            if not self._slow_calls:
                sys.setswitchinterval(USUAL_SWITCH_SECONDS)

    def _answer(self, upload: IO[bytes], only_if_short: bool = False) -> Response | None:
        """Errors become responses here, since an error that left the thread would keep the parsed body alive."""
        served = self._current.served
        upload.seek(0)
        try:
            body = self._read(served, upload.read())
            if only_if_short and (len(body.requests) > 1 or body.params.k > SHORT_LIST):
                return None
            return Response(self._lists(served, body), media_type=JSON)
        except HTTPException as error:
            return error_response(error.status_code, error.detail, served.version)
        except MalformedError as error:
            return error_response(400, str(error), served.version)
        except ChamlError as error:
            return error_response(400, str(error), served.version, "INVALID_PARAMETER_VALUE")

    def _read(self, served: ServedModel, content: bytes) -> Body:
        # Parsed, a body of nothing but `{},` takes 25 times its size.
        most = _CONTAINERS_PER_ITEM * (self._limits.max_visits + self._limits.max_requests)
        _require_at_most(most, content.count(b"{") + content.count(b"["), "objects and lists")
        return read_body(content, served.model.signals)

    def _lists(self, served: ServedModel, body: Body) -> bytes:
        requests, controls, limits = body.requests, body.params.controls, self._limits
        visits = [len(request.history or ()) for request in requests]
        listed = len(controls.candidates or ()) + len(controls.exclude) + len(controls.only_categories or ())
        # A client that wants every place gives some large k, which should count as no more than there are.
        k = min(body.params.k, served.most_places + max(visits, default=0))
        id_length = k * sum(len(request.request_id) for request in requests)
        _require_at_most(limits.max_requests, len(requests), "requests")
        _require_at_most(limits.max_visits, sum(visits), "visits")
        _require_at_most(limits.max_listed, listed * len(requests), "items in the lists of params, over all requests")
        _require_at_most(limits.max_rows, k * len(requests), "rows to answer (k times the requests)")
        _require_at_most(limits.max_body_bytes, id_length, "characters of request_id, once for each row to answer")

        lists = rank_batch(batch_of(served.model, requests, controls, _CLOCK_GRACE_US), k, body.params.details)
        rows = zip(lists.columns["rank"], lists.columns["source"], strict=True)
        sources = Counter(source for rank, source in rows if rank == 1)
        self._metrics.count_lists(sources + Counter(empty=len(requests) - sources.total()))
        content = {"predictions": lists.records(), "model_version": served.version}
        return to_json(content | ({"warnings": lists.notes} if lists.notes else {}), inf_nan_mode="null")


def _run_on(thread: ThreadPoolExecutor, work: Callable[..., Any], *arguments: Any) -> asyncio.Future[Any]:
    return asyncio.get_running_loop().run_in_executor(thread, work, *arguments)


def _check_content_type(content_type: str, content_encoding: str) -> None:
    media_type, *options = content_type.lower().replace(" ", "").replace('"', "").split(";")
    if media_type != JSON:
        raise HTTPException(415, f"The Content-Type must be {JSON}.")
    if any(option.startswith("charset=") and option not in ("charset=utf-8", "charset=utf8") for option in options):
        raise HTTPException(415, "The charset must be UTF-8.")
    if content_encoding.lower() in ("gzip", "deflate", "br", "zstd", "compress"):
        raise HTTPException(415, "The body must not be compressed.")


def _require_at_most(limit: int, count: int, what: str) -> None:
    if count > limit:
        raise HTTPException(413, f"The body has {count:,} {what}, and the limit is {limit:,}.")
