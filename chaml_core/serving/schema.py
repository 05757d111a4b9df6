"""The one schema of JSON requests. It validates them, and gives the server its OpenAPI description."""

import difflib
import re
from collections.abc import Callable, Iterable
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any, NotRequired, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    FailFast,
    Field,
    PlainValidator,
    StrictBool,
    StrictInt,
    TypeAdapter,
    ValidationError,
    ValidationInfo,
    WrapValidator,
    model_validator,
    with_config,
)
from pydantic.json_schema import SkipJsonSchema
from pydantic_core import from_json
from typing_extensions import TypedDict

from chaml_core.data.categories import CATEGORY_SEPARATOR
from chaml_core.data.labels import clean_name, clean_text
from chaml_core.data.signal_config import SignalConfig
from chaml_core.data.zones import looks_swapped
from chaml_core.ranking.controls import CONTROLS, Controls
from chaml_core.runtime.errors import ChamlError
from chaml_core.runtime.settings import suggestion
from chaml_core.serving.field_names import EVENT_FIELDS, FieldReader

FORMS = ("dataframe_records", "dataframe_split", "inputs", "instances")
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
_REQUIRED = [("request_id",), ("poi_id",), ("timestamp",)]  # null there counts as missing
_COMPACT_DATE = re.compile(r"(19|20)\d\d(0[1-9]|1[0-2])\d{6}")  # as an epoch number, 202605011200 would be in 1976
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


class MalformedError(ChamlError):
    """The JSON lacks the shape of a request, as against holding a wrong value."""


def _time(value: Any) -> datetime:
    """The result has no zone if the time states none."""
    try:
        is_iso = type(value) is str and not (value[:9].isdigit() and len(value) > 8)
        time = datetime.fromisoformat(value.strip()) if is_iso else _from_epoch(value)
    except (ValueError, OverflowError):
        raise ValueError("must be ISO 8601, such as 2026-05-01T12:00:00+02:00, or an epoch number") from None
    if not 1971 <= time.year <= 2099:
        raise ValueError("must lie in the years 1971 to 2099")
    return time


def _from_epoch(value: Any) -> datetime:
    """Seconds, milliseconds, microseconds or nanoseconds: only one of them gives a date in our age."""
    if isinstance(value, datetime):
        return value
    if type(value) not in (int, float, str) or _COMPACT_DATE.fullmatch(str(value)):
        raise ValueError
    ticks = float(value)
    finer = ticks * 1e3 if ticks < 1e14 else ticks if ticks < 1e17 else ticks / 1e3
    return _EPOCH + timedelta(microseconds=round(ticks * 1e6 if ticks < 1e11 else finer))


def _text(value: Any) -> str:
    """The number 7.0 is the id 7. A float of 2^53 or more has lost digits."""
    if type(value) is int or (type(value) is float and abs(value) < 2**53):
        return str(int(value) if value % 1 == 0 else value)
    if not isinstance(value, str) or (not value.isascii() and re.search("[\ud800-\udfff]", value)):
        raise ValueError("must be text or an integer")
    return value


def _id(value: Any) -> str:
    if (text := clean_text(_text(value))) is None:
        raise ValueError("must not be empty")
    return text


def _name(value: Any) -> str | None:
    return None if value is None or value != value else clean_name(_text(value))


def _category(value: Any) -> str | None:
    if isinstance(value, list):
        return CATEGORY_SEPARATOR.join(sorted(set(filter(None, map(_name, value))))) or None
    return _name(value)


def _cell(value: Any) -> str | None:
    """A signal's value is read from text, by the rule for files."""
    if value is not None and not isinstance(value, str | int | float):
        raise ValueError("must be text, a number or a boolean")
    return None if value is None else _text(str(value))


def _number(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("must be a number")
    return None if value == "" else value


def _list_of(clean: Callable[[str], str | None]) -> PlainValidator:
    def items(value: Any) -> tuple[str, ...] | None:
        if value is None:
            return None
        if isinstance(value, str) and re.search(r"[,;|\n\[{]|^\s*$", value):
            raise ValueError("must be a list")
        values = value if isinstance(value, list | tuple) else [value]
        return tuple(dict.fromkeys(filter(None, (clean(_text(item)) for item in values if item is not None))))

    return PlainValidator(items, json_schema_input_type=list[str | int] | None)


def _length(value: Any) -> int:
    if type(value) not in (int, float) or not value >= 1 or value % 1 != 0:
        raise ValueError("must be a whole number, at least 1")
    return int(value)


Id = Annotated[str, PlainValidator(_id, json_schema_input_type=str | int)]
Name = Annotated[str | None, PlainValidator(_name, json_schema_input_type=str | None)]
Time = Annotated[datetime, PlainValidator(_time, json_schema_input_type=datetime | float)]
Number = Annotated[Annotated[float, Field(allow_inf_nan=False)] | None, BeforeValidator(_number)]
Ids = Annotated[tuple[str, ...] | None, _list_of(clean_text)]
Zone = Annotated[
    str | None,
    PlainValidator(_name, json_schema_input_type=str | float | None),
    Field(description="A name or an offset, for a timestamp that states none."),
]
Context = Annotated[
    dict[str, Annotated[Any, PlainValidator(_cell, json_schema_input_type=str | float | bool | None)]] | None,
    Field(description="Your own columns, by name. Those that the model does not read are ignored."),
]


def _text_or(convert: Callable[[Any], str | None], others: Any) -> Any:
    """A visit's text passes in pydantic's compiled code, and is cleaned later, once for each distinct value."""
    text = Annotated[str, Field(strict=True, pattern=r"\S")]
    other = Annotated[Any, PlainValidator(convert, json_schema_input_type=others)]
    return Annotated[text | Annotated[StrictInt, AfterValidator(str)] | other, Field(union_mode="left_to_right")]


VisitId: Any = _text_or(_id, float)
VisitName: Any = _text_or(_name, float | None)
Category: Any = _text_or(_category, list[str] | None)


@with_config(extra="ignore")
class Visit(TypedDict):
    """An earlier visit. Other keys are ignored."""

    poi_id: VisitId
    timestamp: Time
    lat: NotRequired[Annotated[float | None, Field(description="Needed, with lon, if the model lacks the place.")]]
    lon: NotRequired[float | None]
    category: NotRequired[Category]
    city: NotRequired[Annotated[VisitName, Field(description="Needed if it is not the request's.")]]
    user_lat: NotRequired[Annotated[float | None, Field(description="Where the user was.")]]
    user_lon: NotRequired[float | None]
    timezone: NotRequired[Zone]
    context: NotRequired[Context]
    is_utc: NotRequired[SkipJsonSchema[bool]]  # the time came as `utc_time`


def _visit_fields(given: Any, info: ValidationInfo[dict[str, FieldReader]]) -> Any:
    return info.context["visit"].read_all(given)


class ControlFields(BaseModel, extra="forbid"):
    candidates: Ids = Field(None, description="Rank only these places.")
    exclude: Ids = Field(None, description="Never offer these places.")
    only_categories: Annotated[tuple[str, ...] | None, _list_of(clean_name)] = Field(
        None, description="Offer only these categories."
    )
    within_km: Annotated[Annotated[float, Field(gt=0, allow_inf_nan=False)] | None, BeforeValidator(_number)] = Field(
        None, description="Offer only places this near to the user's position, or else to the last place."
    )
    new_only: bool | None = Field(None, description="Offer no place that is in the history.")

    @property
    def controls(self) -> Controls:
        return Controls(**{name: value for name in CONTROLS if (value := getattr(self, name)) is not None})


class Request(ControlFields):
    """One list to make. An event's own columns are accepted too, and ignored. Any other field is an error."""

    request_id: Id
    timestamp: Time = Field(description="ISO 8601 or an epoch number. Only earlier visits are used.")
    history: Annotated[list[Visit], Field(fail_fast=True), BeforeValidator(_visit_fields)] | None = Field(
        description="Empty for a new user."
    )
    city: Name = Field(None, description="Needed if the model has several.")
    user_lat: Number = Field(None, description="Where the user is.")
    user_lon: Number = None
    timezone: Zone = None
    context: Context = None
    is_utc: SkipJsonSchema[bool] = False

    @model_validator(mode="before")
    @classmethod
    def _fields(cls, given: Any, info: ValidationInfo[dict[str, FieldReader]]) -> Any:
        found, unknown = info.context["request"].read(given)
        if "context" in unknown:
            raise ValueError("has a context that is not an object")
        _refuse(unknown, _REQUEST_FIELDS)
        # A request may be a copy of an event. Its place is never read, since that would give the answer away.
        return {name: value for name, value in found.items() if name in cls.model_fields}

    @model_validator(mode="after")
    def _has_usable_position(self) -> Self:
        lat, lon = self.user_lat, self.user_lon
        if lat is None or lon is None:
            if lat != lon:
                raise ValueError("has only one of user_lat and user_lon")
        elif abs(lat) > 90 or abs(lon) > 180 or lat == lon == 0 or looks_swapped(lat, lon):
            raise ValueError("has a user_lat and user_lon that are impossible, both 0, or swapped")
        return self


_REQUEST_FIELDS = Request.model_fields.keys() - {"is_utc"}


def _field_readers(signals: SignalConfig) -> dict[str, FieldReader]:
    request = FieldReader(_REQUEST_FIELDS | EVENT_FIELDS | {"user_id"}, signals.columns)
    return {"request": request, "visit": FieldReader(EVENT_FIELDS, signals.of_events)}


class Params(ControlFields):
    """Its controls hold for every request, together with the request's own."""

    k: Annotated[int, PlainValidator(_length, json_schema_input_type=Annotated[int, Field(ge=1)])] = Field(
        10, description="Places for each request."
    )
    details: StrictBool = Field(False, description="Add name, category, lat, lon, distance_km, reason and probability.")

    @model_validator(mode="before")
    @classmethod
    def _fields(cls, given: Any) -> Any:
        found, unknown = FieldReader(cls.model_fields).read({} if given is None else given)
        _refuse(unknown, cls.model_fields)
        return {name: value for name, value in found.items() if value is not None}


def _refuse(unknown: list[str], fields: Iterable[str]) -> None:
    if unknown:
        name = unknown[0][:80]
        raise ValueError(f"has the unknown field {name!r}. {suggestion(name, fields)}")


def _worded(subject: str, error: ValidationError, skipped: int = 0) -> ChamlError:
    """Say where the first mistake is, below the `skipped` first steps of its path. No value of a visit is shown."""
    problems = error.errors(include_url=False)
    # Each kind of value that a field may have reports its own problem, and the last kind's is the one with our words.
    problem = next((one for one in problems if one["type"] == "value_error"), problems[0])
    steps = problem["loc"][skipped:][:3]  # as far as a visit's field
    path = [f"[{step}]" if isinstance(step, int) else f".{step}" for step in steps]
    is_missing = problem["type"] == "missing" or (problem["input"] is None and steps[-1:] in _REQUIRED)
    where = "".join(path[:-1] if is_missing else path).lstrip(".")
    subject = f"{subject}: {where}" if where else subject
    if is_missing:
        return (MalformedError if where else ChamlError)(f"{subject} has no {steps[-1]}.")
    if steps == ("timestamp",) and isinstance(problem["input"], str):
        subject += f" {problem['input'][:40]!r}"
    cause = problem["ctx"]["error"] if problem["type"] == "value_error" else f"is not valid: {problem['msg']}"
    message = f"{subject} {cause}"
    return ChamlError(message if message.endswith((".", "?")) else f"{message}.")


def _named_requests(records: Any, validate: Callable[[Any], list[Request]]) -> list[Request]:
    records = [records] if isinstance(records, dict) else records
    if not isinstance(records, list):
        raise MalformedError("The requests must be a list of objects.")
    try:
        return validate(records)
    except ValidationError as error:
        position = int(error.errors()[0]["loc"][0])
        try:
            found, _ = FieldReader(["request_id"]).read(records[position])
            subject = f"Request {_id(found['request_id'])[:80]!r}"
        except (ValueError, KeyError):
            subject = f"Request number {position + 1}"
        raise _worded(subject, error, skipped=1) from None


class Split(BaseModel):
    """Requests as a table."""

    columns: Annotated[list[str], FailFast()]
    data: Annotated[list[list[Any]], FailFast()]


def _split_records(given: Any) -> list[dict[str, Any]]:
    try:
        table = Split.model_validate(given)
        if len(set(table.columns)) == len(table.columns):
            return [dict(zip(table.columns, row, strict=True)) for row in table.data]
    except ValueError:
        pass
    raise MalformedError("dataframe_split needs columns of distinct names, and data: rows with a value for each.")


Requests = Annotated[
    list[Request], FailFast(), WrapValidator(_named_requests, json_schema_input_type=list[Request] | Request)
]
_REQUESTS: TypeAdapter[list[Request]] = TypeAdapter(Requests)


class Body(BaseModel):
    """Exactly one of MLflow's four forms holds the requests."""

    model_config = ConfigDict(json_schema_extra={"oneOf": [{"required": [form]} for form in FORMS]})

    dataframe_records: Requests = Field(default_factory=list)
    dataframe_split: Annotated[Requests, BeforeValidator(_split_records, json_schema_input_type=Split)] = Field(
        default_factory=list
    )
    inputs: Requests = Field(default_factory=list)
    instances: Requests = Field(default_factory=list)
    params: Params = Field(default_factory=Params)

    @property
    def requests(self) -> list[Request]:
        return self.dataframe_records or self.dataframe_split or self.inputs or self.instances

    @model_validator(mode="before")
    @classmethod
    def _has_one_form_and_no_stray_control(cls, given: Any) -> Any:
        if not isinstance(given, dict) or sum(form in given for form in FORMS) != 1:
            raise MalformedError(f"The body must be an object with exactly one of {', '.join(FORMS)}.")
        for name in [name for name in given if name not in cls.model_fields][:100]:
            if difflib.get_close_matches(name[:80].lower(), [*CONTROLS, "params", "radius_km"], cutoff=0.75):
                raise ChamlError(f"The body has {name[:80]!r} at its top level; controls go in params or a request.")
        return given


def read_body(content: bytes, signals: SignalConfig) -> Body:
    """Validate a body of the HTTP server. `signals` are the user's own columns that the model reads."""
    try:
        given = from_json(content.decode("utf-8-sig"))
    except ValueError as error:
        raise MalformedError(f"The body is not valid JSON in UTF-8: {error}.") from None
    try:
        return Body.model_validate(given, context=_field_readers(signals))
    except ValidationError as error:  # the requests' own mistakes are worded already
        raise _worded("params", error, skipped=1) from None


def read_requests(records: Any, signals: SignalConfig) -> list[Request]:
    return _REQUESTS.validate_python(records, context=_field_readers(signals))


def read_params(params: dict[str, Any]) -> Params:
    try:
        return Params.model_validate(params)
    except ValidationError as error:
        raise _worded("params", error) from None
