"""A worker's application: its routes, and their OpenAPI description."""

import gc
import multiprocessing
import signal
import sys
import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any

import pyarrow as pa
from fastapi import FastAPI, Request, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from pydantic import BaseModel, Field, create_model
from starlette.exceptions import HTTPException
from starlette.middleware.trustedhost import TrustedHostMiddleware

from chaml.flows.server.edge import OPEN_PATHS, Edge
from chaml.flows.server.following import CurrentModel
from chaml.flows.server.invocations import JSON, Invocations, error_response
from chaml.flows.server.metrics import Metrics
from chaml.flows.server.settings import Limits, api_key
from chaml_core.runtime.cores import one_thread
from chaml_core.serving.details import DETAILS
from chaml_core.serving.recommending import LISTS
from chaml_core.serving.schema import EXAMPLE, Body

REFRESH_SECONDS = 0.5
_TYPES: dict[pa.DataType, Any] = {pa.string(): str, pa.int64(): int, pa.float64(): float}
_COLUMNS: dict[str, Any] = {name: _TYPES[kind] for name, kind in LISTS.items()}
_COLUMNS |= {name: (_TYPES[kind] | None, None) for name, kind in DETAILS.items()}
Prediction = create_model("Prediction", __doc__="The optional fields come with `details`.", **_COLUMNS)


class Answer(BaseModel):
    predictions: list[Prediction]
    model_version: str = Field(description="The registry's version, or a digest of a folder's manifest.")
    warnings: list[str] = Field([], description="What was assumed or dropped. Absent if nothing was.")


class Error(BaseModel):
    error_code: str
    message: str
    model_version: str | None


def make_app(folder: Path, limits: Limits, hosts: list[str]) -> Edge:
    """`folder` holds the snapshots of the model, and `hosts` are the names that a Host header may give."""
    metrics = Metrics()
    current = CurrentModel(folder, metrics)
    invocations = Invocations(current, limits, metrics)
    app = FastAPI(
        title="chaml",
        summary="Recommends the next place.",
        version=version("chaml"),
        lifespan=lambda _: _lifespan(current),
        max_body_size=limits.max_body_bytes,
        redoc_url=None,
        swagger_ui_parameters={"validatorUrl": None},
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    app.add_middleware(TrustedHostMiddleware, allowed_hosts=hosts, www_redirect=False)
    edge = Edge(app, current, limits, metrics)

    @app.post("/invocations", responses={200: {"model": Answer}, "4XX": {"model": Error}})
    async def recommend(request: Request) -> Response:
        """The best places for each request, given its history."""
        return await invocations.respond(request)

    @app.get("/ping")
    @app.get("/health")
    async def health() -> Response:
        """A newline, once a model is loaded."""
        return Response("\n", media_type=JSON)

    @app.get("/version")
    async def chaml_version() -> Response:
        """chaml's version, as bare text."""
        return Response(app.version, media_type=JSON)

    @app.get("/metrics", response_class=Response)
    def prometheus_metrics() -> Response:
        """The metrics of all workers together."""
        return Response(metrics.text(), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    @app.exception_handler(HTTPException)
    async def refuse(_: Request, error: HTTPException) -> Response:
        message = edge.messages.get(error.status_code, error.detail)
        if error.status_code in (404, 405):
            message += "; POST to /invocations, or see /docs."
        response = error_response(error.status_code, message, current.served.version)
        response.headers.update(error.headers or {})
        return response

    _describe_body_and_key(app)
    return edge


def _describe_body_and_key(app: FastAPI) -> None:
    """FastAPI describes only what it checks itself, and it would validate a body on the event loop."""
    body, document = Body.model_json_schema(ref_template="#/components/schemas/{model}"), app.openapi()
    document["components"]["schemas"] |= body.pop("$defs") | {"Body": body}
    content = {JSON: {"schema": {"$ref": "#/components/schemas/Body"}, "example": EXAMPLE}}
    document["paths"]["/invocations"]["post"]["requestBody"] = {"required": True, "content": content}
    if api_key():
        document["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
        for path in document["paths"].keys() - OPEN_PATHS:
            for operation in document["paths"][path].values():
                operation["security"] = [{"key": []}]
    app.openapi = lambda: document  # type: ignore[method-assign]


@asynccontextmanager
async def _lifespan(current: CurrentModel) -> AsyncIterator[None]:
    """uvicorn takes connections once this has yielded, and stops the whole server if it fails."""
    sys.setswitchinterval(0.00002)  # the event loop waits so long for the interpreter's lock while a thread ranks
    gc.freeze()  # a full collection over the imported modules would stall a request by a tenth of a second
    with one_thread():  # for the worker's whole life, so that no call has to set it and set it back
        current.load()
        threading.Thread(target=_keep_current, args=(current, multiprocessing.parent_process()), daemon=True).start()
        yield


def _keep_current(current: CurrentModel, parent: BaseProcess) -> None:
    while parent.is_alive():
        current.refresh()
        parent.join(REFRESH_SECONDS)
    signal.raise_signal(signal.SIGTERM)  # the parent was killed, and nothing else would free the port
