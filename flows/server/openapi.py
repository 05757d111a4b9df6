"""The request and the answer as OpenAPI describes them. Nothing is validated by these classes: the reader does that."""

from typing import Any, Literal

from fastapi import FastAPI
from pydantic import BaseModel, Field

from chaml.flows.server.answering import JSON, PARQUET
from chaml.flows.server.limits import Limits
from chaml.flows.server.params import DEFAULT_K

_SCHEMAS = "#/components/schemas/{model}"
_TIME = "ISO 8601, or a number since 1970."
EXAMPLE = {
    "dataframe_records": [
        {
            "request_id": "r1",
            "city": "Lyon",
            "timestamp": "2026-05-01T12:00:00+02:00",
            "history": [{"poi_id": "007", "timestamp": "2026-05-01T09:10:00+02:00"}],
            "within_km": 2,
        }
    ],
    "params": {"k": 5, "details": True},
}


class Visit(BaseModel):
    poi_id: str | int
    timestamp: str | float = Field(description=_TIME)
    lat: float | None = Field(None, description="Needed, with lon, only for a place that the model does not know.")
    lon: float | None = None
    category: str | None = None
    user_lat: float | None = Field(None, description="Where the user was.")
    user_lon: float | None = None


class Controls(BaseModel):
    candidates: list[str | int] | None = Field(None, description="Rank only these places.")
    exclude: list[str | int] | None = Field(None, description="Never offer these places.")
    only_categories: list[str] | None = Field(None, description="Offer only these categories.")
    within_km: float | None = Field(None, gt=0, description="Of the user's position, or else of the last place.")
    new_only: bool | None = Field(None, description="Offer no place that is in the history.")


class Request(Controls):
    request_id: str | int
    timestamp: str | float = Field(description=f"{_TIME} Only earlier visits are used.")
    history: list[Visit] = Field(description="Empty for a new user.")
    city: str | None = Field(None, description="Needed if the model has several.")
    user_lat: float | None = Field(None, description="Where the user is.")
    user_lon: float | None = None


class Params(Controls):
    """Its controls hold for every request, together with the request's own."""

    k: int = Field(DEFAULT_K, ge=1, description="Places for each request.")
    details: bool = Field(False, description="Add name, category, lat, lon, distance_km and reason.")


class Body(BaseModel):
    """MLflow's `dataframe_split`, `inputs` or `instances` may stand in place of `dataframe_records`."""

    dataframe_records: list[Request]
    params: Params | None = None


class Prediction(BaseModel):
    """The fields from `name` on come with `details`."""

    request_id: str
    rank: int
    poi_id: str
    score: float = Field(description="Higher is better. Comparable within one request only.")
    source: Literal["model", "fallback"]
    name: str | None = None
    category: str | None = None
    lat: float | None = None
    lon: float | None = None
    distance_km: float | None = None
    reason: str | None = None


class Answer(BaseModel):
    predictions: list[Prediction]
    model_version: str = Field(description="The registry's version, or a digest of a folder's manifest.")
    warnings: list[str] = Field([], description="What was assumed or dropped. Absent if nothing was.")


class Error(BaseModel):
    error_code: str
    message: str
    model_version: str


RESPONSES: dict[int | str, dict[str, Any]] = {
    200: {"model": Answer, "description": "The lists, in the order of the requests."},
    400: {"model": Error, "description": "A mistake in the body."},
    408: {"model": Error, "description": "A large body that arrives too slowly."},
    413: {"model": Error, "description": "A body that is over a limit."},
    415: {"model": Error, "description": "Another content type."},
}


def request_body(limits: Limits) -> dict[str, Any]:
    content = {
        JSON: {"schema": {"$ref": _SCHEMAS.format(model="Body")}, "example": EXAMPLE},
        PARQUET: {"schema": {"type": "string", "format": "binary"}},
    }
    sizes = f"{limits.max_body_mb} MiB, {limits.max_requests:,} requests and {limits.max_visits:,} visits"
    return {"requestBody": {"required": True, "description": f"At most {sizes}.", "content": content}}


def add_request_schemas(app: FastAPI) -> None:
    """FastAPI lists only the schemas that it validates."""
    body, document = Body.model_json_schema(ref_template=_SCHEMAS), app.openapi()
    document["components"]["schemas"] |= body.pop("$defs") | {"Body": body}
    app.openapi = lambda: document  # type: ignore[method-assign]
