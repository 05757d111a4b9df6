"""The JSON bodies of MLflow's scoring protocol."""

import json
from typing import Any

from pydantic_core import from_json

from chaml.flows.server.limits import Limits, require_at_most
from chaml.flows.server.params import Params, controls_among, read_params
from chaml.flows.server.refusals import invalid, malformed, too_large

FORMS = ("dataframe_records", "dataframe_split", "inputs", "instances")
_CONTAINERS_PER_ITEM = 5  # a visit or a request is one object, and may hold a few of the client's own


def read_json(body: bytes, limits: Limits) -> tuple[list[Any], Params]:
    # Parsed, a body of nothing but `{},` takes 25 times its size.
    most = _CONTAINERS_PER_ITEM * (limits.max_visits + limits.max_requests)
    if len(body) > 2 * most and body.count(b"{") + body.count(b"[") > most:
        raise too_large(f"The body has more than {most:,} objects and lists.")
    content = _parsed(body)
    forms = [form for form in FORMS if form in content] if isinstance(content, dict) else []
    if len(forms) != 1:
        raise malformed(f"The body must be an object with exactly one of {', '.join(FORMS[:-1])} and {FORMS[-1]}.")
    records, params = _records(forms[0], content.pop(forms[0]), limits), read_params(content.pop("params", None))
    if content and (misplaced := controls_among(list(content), "The body")):
        raise invalid(f"The body has {min(misplaced)} at its top level; put it in params or in a request.")
    return records, params


def _parsed(body: bytes) -> Any:
    try:
        return from_json(body, allow_inf_nan=False)
    except ValueError:
        pass  # the slower parser also takes a byte order mark, and the NaN that pandas has for an empty cell
    try:
        return json.loads(body, parse_constant=lambda word: None if word == "NaN" else float(word))
    except json.JSONDecodeError as error:
        raise malformed(f"The body is not valid JSON at line {error.lineno}, column {error.colno}.") from None
    except UnicodeDecodeError:
        raise malformed("The body is not JSON in UTF-8.") from None
    except RecursionError:
        raise malformed("The body's JSON is nested too deeply.") from None
    except ValueError:
        raise malformed("The body's JSON has a number with too many digits.") from None


def _records(form: str, value: Any, limits: Limits) -> list[Any]:
    if form == "dataframe_split":
        return _split_records(value, limits)
    if isinstance(value, dict):
        return [value]
    if not isinstance(value, list):
        raise malformed(f"{form} must be a list of requests.")
    return value


def _split_records(table: Any, limits: Limits) -> list[Any]:
    columns, rows = (table.get("columns"), table.get("data")) if isinstance(table, dict) else (None, None)
    if not (isinstance(columns, list) and all(isinstance(name, str) for name in columns) and isinstance(rows, list)):
        raise malformed("dataframe_split must have columns, a list of names, and data, a list of rows.")
    if len(set(columns)) < len(columns):
        raise malformed("dataframe_split has a name twice in its columns.")
    require_at_most(limits.max_requests, len(rows), "requests")
    for number, row in enumerate(rows, 1):
        if not isinstance(row, list) or len(row) != len(columns):
            raise malformed(f"Request number {number} of dataframe_split must be a list with a value for each column.")
    return [dict(zip(columns, row, strict=True)) for row in rows]
