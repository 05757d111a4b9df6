"""From a body's bytes to those of its answer."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from pydantic_core import to_json

from chaml.flows.server.json_body import read_json
from chaml.flows.server.limits import Limits, require_at_most
from chaml.flows.server.loading import ServedModel
from chaml.flows.server.params import Params
from chaml.flows.server.parquet_body import read_parquet
from chaml.flows.server.refusals import invalid, malformed, unsupported
from chaml_core.runtime.errors import ChamlError
from chaml_core.runtime.text import fold
from chaml_core.serving.recommending import recommend_records

JSON, PARQUET = "application/json", "application/vnd.apache.parquet"
Reader = Callable[[bytes, Limits], tuple[list[Any], Params]]
_READERS: dict[str, Reader] = {JSON: read_json, PARQUET: read_parquet}
_INCOMPLETE_VISIT = re.compile(r": history\[\d+\] has no ")  # MLflow's code for this is that of a malformed body


@dataclass(frozen=True)
class Answer:
    content: bytes
    lists_by_source: Counter[str]


def reader_for(content_type: str, content_encoding: str) -> Reader:
    media_type, *options = content_type.lower().replace(" ", "").replace('"', "").split(";")
    if media_type == "text/csv":
        raise malformed(f"CSV cannot hold a history; send {JSON} or {PARQUET}.")
    if media_type not in _READERS:
        raise unsupported(f"The Content-Type must be {JSON} or {PARQUET}.")
    if any(option.startswith("charset=") and option not in ("charset=utf-8", "charset=utf8") for option in options):
        raise unsupported("The charset must be UTF-8.")
    if content_encoding.lower() in ("gzip", "deflate", "br", "zstd", "compress"):
        raise unsupported("The body must not be compressed.")
    return _READERS[media_type]


def answer(served: ServedModel, records: list[Any], params: Params, limits: Limits) -> Answer:
    params = _within_limits(served, records, params, limits)
    try:
        lists = recommend_records(served.model, records, params.k, params.controls, params.details)
    except ChamlError as error:
        raise (malformed if _INCOMPLETE_VISIT.search(str(error)) else invalid)(str(error)) from None
    id_length = sum(map(len, lists.columns["request_id"]))
    require_at_most(limits.max_body_bytes, id_length, "characters of request_id, counted once for each row to answer")
    content = {"predictions": lists.records(), "model_version": served.version}
    if lists.notes:
        content["warnings"] = lists.notes
    rows = zip(lists.columns["rank"], lists.columns["source"], strict=True)
    sources = Counter(source for rank, source in rows if rank == 1)
    if empty := len(records) - sources.total():
        sources["empty"] = empty
    return Answer(to_json(content, inf_nan_mode="null"), sources)


def _within_limits(served: ServedModel, records: list[Any], params: Params, limits: Limits) -> Params:
    require_at_most(limits.max_requests, len(records), "requests")
    visits = list(map(_visits_of, records))
    require_at_most(limits.max_visits, sum(visits), "visits")
    controls = params.controls
    listed = len(controls.candidates or ()) + len(controls.exclude) + len(controls.only_categories or ())
    require_at_most(limits.max_listed, listed * len(records), "items in the lists of params, over all its requests")
    # A client that wants every place gives some large k, which should count as no more than there are.
    k = min(params.k, served.most_places + max(visits, default=0))
    require_at_most(limits.max_rows, k * len(records), "rows to answer (k times the requests)")
    return params if k == params.k else replace(params, k=k)


def _visits_of(record: Any) -> int:
    if not isinstance(record, dict):
        return 0
    lists = [(key, value) for key, value in record.items() if isinstance(value, list)]
    return sum(len(value) for key, value in lists if key == "history" or fold(key[:81]) == "history")
