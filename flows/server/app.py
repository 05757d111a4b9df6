"""The routes."""

from importlib.metadata import version

from fastapi import FastAPI, Request, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from starlette.exceptions import HTTPException

from chaml.flows.server import openapi
from chaml.flows.server.answering import JSON
from chaml.flows.server.current_model import CurrentModel
from chaml.flows.server.invocations import Invocations
from chaml.flows.server.limits import Limits
from chaml.flows.server.metrics import Metrics
from chaml.flows.server.refusals import BAD_REQUEST


def make_app(current: CurrentModel, limits: Limits, metrics: Metrics) -> FastAPI:
    app = FastAPI(
        title="chaml",
        summary="Recommends the next place.",
        version=version("chaml"),
        redoc_url=None,
        swagger_ui_parameters={"validatorUrl": None},
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    invocations = Invocations(current, limits, metrics)

    @app.post("/invocations", responses=openapi.RESPONSES, openapi_extra=openapi.request_body(limits))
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
    async def no_such_route(_: Request, error: HTTPException) -> Response:
        code = "ENDPOINT_NOT_FOUND" if error.status_code == 404 else BAD_REQUEST
        response = invocations.error(error.status_code, code, f"{error.detail}; POST to /invocations, or see /docs.")
        response.headers.update(error.headers or {})
        return response

    openapi.add_request_schemas(app)
    return app
