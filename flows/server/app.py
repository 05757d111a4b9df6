"""A worker's application: its routes, and their OpenAPI description."""

import gc
import multiprocessing
import signal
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
from pydantic.json_schema import models_json_schema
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
_REFERENCE = "#/components/schemas/{model}"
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

    # A plain route, since FastAPI's own would validate the body on the event loop, and costs each call 0.2 ms more.
    app.add_route("/invocations", invocations.respond, methods=["POST"], include_in_schema=False)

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

    _describe_invocations_and_key(app)
    return edge


def _describe_invocations_and_key(app: FastAPI) -> None:
    def json_of(model: type[BaseModel], **more: Any) -> dict[str, Any]:
        return {"content": {JSON: {"schema": {"$ref": _REFERENCE.format(model=model.__name__)}, **more}}}

    _, schemas = models_json_schema([(one, "validation") for one in (Body, Answer, Error)], ref_template=_REFERENCE)
    operation = {
        "summary": "The best places for each request, given its history",
        "requestBody": json_of(Body, example=EXAMPLE) | {"required": True},
        "responses": {
            "200": json_of(Answer) | {"description": "The lists, in the order of the requests."},
            "4XX": json_of(Error) | {"description": "Why the call was refused."},
        },
    }
    document = app.openapi()
    document["paths"] = {"/invocations": {"post": operation}} | document["paths"]
    document["components"] = {"schemas": schemas["$defs"]}
    if api_key():
        document["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
        for path in document["paths"].keys() - OPEN_PATHS:
            for operation in document["paths"][path].values():
                operation["security"] = [{"key": []}]
    app.openapi = lambda: document  # type: ignore[method-assign]


@asynccontextmanager
async def _lifespan(current: CurrentModel) -> AsyncIterator[None]:
    """uvicorn takes connections once this has yielded, and stops the whole server if it fails."""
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
