"""Receives a call of /invocations, and decides where it is worked on.

A single small request is answered on the event loop, which is quickest. Other calls go to a thread, so that health
checks and small requests go on. Large bodies have a thread of their own and are parsed one at a time, which bounds the
memory.
"""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from traceback import format_tb

from fastapi import Request, Response
from pydantic_core import to_json
from starlette.requests import ClientDisconnect

from chaml.flows.server.answering import JSON, Answer, Reader, answer, reader_for
from chaml.flows.server.current_model import CurrentModel
from chaml.flows.server.json_body import read_json
from chaml.flows.server.limits import Limits
from chaml.flows.server.metrics import Metrics
from chaml.flows.server.refusals import BAD_REQUEST, Refusal, too_large

SMALL_BODY_BYTES = 128 << 10
SHORT_LIST = 100
LARGE_BODIES_AT_ONCE = 4  # the others wait in their senders' buffers
UPLOAD_SECONDS = 60

_log = logging.getLogger("chaml.server")


class Invocations:
    def __init__(self, current: CurrentModel, limits: Limits, metrics: Metrics) -> None:
        self._current, self._limits, self._metrics = current, limits, metrics
        self._room_for_large_bodies = asyncio.Semaphore(LARGE_BODIES_AT_ONCE)
        self._small_body_thread, self._large_body_thread = ThreadPoolExecutor(1), ThreadPoolExecutor(1)

    async def respond(self, request: Request) -> Response:
        start = time.perf_counter()
        try:
            found = await self._answer(request)
            self._metrics.count_lists(found.lists_by_source)
            response = Response(found.content, media_type=JSON)
        except Refusal as refusal:
            response = self.error(refusal.status, refusal.error_code, str(refusal))
        except ClientDisconnect:
            response = Response(status_code=499)  # nginx's code for it, which only the metrics will see
        except Exception as error:
            # The error's own text could quote a history.
            _log.error("%s in a call of /invocations:\n%s", type(error), "".join(format_tb(error.__traceback__)))
            response = self.error(500, "INTERNAL_ERROR", "The server failed, and its log says where.")
        self._metrics.count_call(response.status_code, time.perf_counter() - start)
        return response

    def error(self, status: int, error_code: str, message: str) -> Response:
        content = {"error_code": error_code, "message": message, "model_version": self._current.served.version}
        return Response(to_json(content), status, media_type=JSON)

    async def _answer(self, request: Request) -> Answer:
        headers, limits = request.headers, self._limits
        self._check_size(int(headers.get("content-length", 0)))
        read = reader_for(headers.get("content-type", ""), headers.get("content-encoding", ""))
        chunks = request.stream()
        body = await _receive(chunks, b"", SMALL_BODY_BYTES)
        if len(body) > SMALL_BODY_BYTES or read is not read_json:
            return await self._answer_large(read, body, chunks)
        records, params = read_json(body, limits)
        if len(records) == 1 and params.k <= SHORT_LIST:
            return answer(self._current.served, records, params, limits)
        return await _on(self._small_body_thread, lambda: answer(self._current.served, records, params, limits))

    async def _answer_large(self, read: Reader, beginning: bytes, chunks: AsyncIterator[bytes]) -> Answer:
        limits = self._limits
        async with self._room_for_large_bodies:
            try:
                async with asyncio.timeout(UPLOAD_SECONDS):
                    body = await _receive(chunks, beginning, limits.max_body_bytes)
            except TimeoutError:
                raise Refusal(408, BAD_REQUEST, f"The body took over {UPLOAD_SECONDS} seconds to arrive.") from None
            self._check_size(len(body))
            return await _on(self._large_body_thread, lambda: answer(self._current.served, *read(body, limits), limits))

    def _check_size(self, size: int) -> None:
        if size > self._limits.max_body_bytes:
            raise too_large(f"The body is larger than the limit of {self._limits.max_body_mb} MiB.")


async def _receive(chunks: AsyncIterator[bytes], beginning: bytes, enough: int) -> bytes:
    """Until the body ends, or has more than `enough` bytes."""
    body = bytearray(beginning)
    async for chunk in chunks:
        body += chunk
        if len(body) > enough:
            break
    return bytes(body)


async def _on(thread: ThreadPoolExecutor, work: Callable[[], Answer]) -> Answer:
    return await asyncio.wrap_future(thread.submit(_without_traceback, work))


def _without_traceback(work: Callable[[], Answer]) -> Answer:
    """A future keeps its error in a cycle, and a traceback would keep the parsed body there until a collection."""
    try:
        return work()
    except Refusal as refusal:
        bare = Refusal(refusal.status, refusal.error_code, str(refusal))
    raise bare
