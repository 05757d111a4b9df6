"""Requests to a release's real server, and its answers."""

import base64

import pandas as pd
from released.observing import http_server

CITY, OTHER_CITY, LATER = "Simulated 5", "Simulated 1", "2024-05-02T09:00:00-09:00"


def records(*rows, **more):
    return {"json": {"dataframe_records": list(rows), **more}}


def without(row, key):
    return {name: value for name, value in row.items() if name != key}


def cases(events):
    """The requests by name. One with a `cause` must be refused for ever, by a message that holds that word."""

    def request_in(city, request_id):
        visits = events[events["city"] == city].drop(columns=["user_id", "city"]).head(3)
        position = {"user_lat": visits["user_lat"].iloc[-1], "user_lon": visits["user_lon"].iloc[-1]}
        history = visits.to_dict("records")
        return {"request_id": request_id, "city": city, "timestamp": LATER, "history": history} | position

    full, other = request_in(CITY, "007"), request_in(OTHER_CITY, "7")
    visit, cold = full["history"][0], full | {"request_id": "cold", "history": []}
    bare = without(without(cold, "user_lat"), "user_lon")
    ids = [{key: one[key] for key in ("poi_id", "timestamp")} for one in full["history"]]
    ids_only = bare | {"request_id": "ids", "history": ids}
    unknown = {"poi_id": "unknown-place", "timestamp": "2024-05-01T09:00:00Z"}
    rows, k = [full, other], {"params": {"k": 3}}
    split = {"columns": list(full), "data": [list(row.values()) for row in rows]}
    columns = {key: [row[key] for row in rows] for key in full}
    parquet = base64.b64encode(pd.DataFrame(rows).to_parquet()).decode()
    return {
        "ping": {"get": "/ping"},
        "health": {"get": "/health"},
        "version": {"get": "/version"},
        "records": records(full, **k),
        "records, no params": records(full),
        "records, empty params": records(full, params={}),
        "records, null params": records(full, params=None),
        "records, whole catalogue": records(full, params={"k": 1000}),
        "records, two cities and a fallback": records(full, bare, other, **k),
        "records, with a charset": records(full, **k) | {"content_type": "application/json; charset=UTF-8"},
        "split": {"json": {"dataframe_split": split, **k}},
        "split, no params": {"json": {"dataframe_split": split}},
        "split, with an index": {"json": {"dataframe_split": split | {"index": [5, 6]}, **k}},
        "inputs, rows": {"json": {"inputs": rows, **k}},
        "inputs, one row in a list": {"json": {"inputs": [full], **k}},
        "inputs, one bare row": {"json": {"inputs": full, **k}},
        "inputs, columns": {"json": {"inputs": columns, **k}},
        "inputs, a fallback": {"json": {"inputs": [bare], **k}},
        "instances, rows": {"json": {"instances": rows, **k}},
        "instances, one row in a list": {"json": {"instances": [full], **k}},
        "instances, columns": {"json": {"instances": columns, **k}},
        "instances, one bare row": {"json": {"instances": full, **k}},
        "instances, a fallback": {"json": {"instances": [bare], **k}},
        "instances, two fallbacks": {"json": {"instances": [bare, bare | {"request_id": "2"}], **k}},
        "inputs, rows with different keys": {"json": {"inputs": [full, bare], **k}},
        "inputs, a bare fallback": {"json": {"inputs": bare, **k}},
        "parquet": {"base64": parquet, "content_type": "application/vnd.apache.parquet"},
        "csv": {"text": pd.DataFrame([bare]).to_csv(index=False), "content_type": "text/csv"},
        "fallback": records(bare, **k),
        "fallback, with a position": records(cold, **k),
        "fallback, every visit is later": records(full | {"timestamp": "2023-12-01T09:00:00Z"}, **k),
        "ids-only visits": records(ids_only, **k),
        "unknown place, with coordinates": records(full | {"history": [visit | unknown]}, params={"k": 1000}),
        "unknown place, no coordinates": records(ids_only | {"history": [*ids, *ids[:1], unknown]}, **k),
        "only an unknown place, no coordinates": records(ids_only | {"history": [unknown]}, **k),
        "a repeated visit": records(full | {"history": [visit, visit]}, **k),
        "time with no zone": records(full | {"timestamp": "2024-05-02 18:00:00"}, **k),
        "time to the minute": records(full | {"timestamp": "2024-05-02T18:00Z"}, **k),
        "null position": records(full | {"user_lat": None, "user_lon": None}, **k),
        "null category": records(full | {"history": [visit | {"category": None}]}, **k),
        "whole-number position": records(full | {"user_lat": -30, "user_lon": -132}, **k),
        "no city, with a position": records(without(full, "city"), **k),
        "a number as request_id": records(full | {"request_id": 7}, **k),
        "a number as timestamp": records(full | {"timestamp": 1714672800}, **k),
        "a position as text": records(full | {"user_lat": "-30.02", "user_lon": "-132.19"}, **k),
        "a number as poi_id": records(full | {"history": [visit | {"poi_id": 7}]}, **k),
        "an extra key in the body": records(full, trace="abc", **k),
        "an extra key in a request": records(full | {"user_id": "somebody", "note": "abc"}, **k),
        "an extra key in a visit": records(full | {"history": [visit | {"note": "abc"}]}, **k),
        "an extra param": records(full, params={"k": 3, "note": "abc"}),
        "k as text": records(full, params={"k": "3"}),
        "k as a float": records(full, params={"k": 3.0}),
        "no rows": records(),
        "null history": records(bare | {"history": None}),
        "a repeated request_id": records(full, full),
        "no city": records(without(bare, "city")) | {"cause": "city"},
        "unknown city": records(bare | {"city": "Atlantis"}) | {"cause": "Atlantis"},
        "unreadable time": records(bare | {"timestamp": "yesterday"}) | {"cause": "yesterday"},
        "no timestamp": records(without(bare, "timestamp")) | {"cause": "timestamp"},
        "no request_id": records(without(bare, "request_id")) | {"cause": "request_id"},
        "no history": records(without(bare, "history")),
        "a visit with no poi_id": records(bare | {"history": [without(visit, "poi_id")]}) | {"cause": "poi_id"},
        "k of 0": records(full, params={"k": 0}) | {"cause": "k"},
        "not JSON": {"text": "{", "cause": "JSON"},
        "no known form": {"json": {"rows": rows}, "cause": "dataframe_records"},
        "two forms": records(full, inputs=rows),
        "a bare list": {"json": rows},
        "another content type": {"text": "abc", "content_type": "text/plain"},
    }


def exchanges(folder):
    with http_server(folder / "home") as send:
        requests = cases(pd.read_csv(folder / "events.csv"))
        return {name: {"request": request, "answer": describe(send(request))} for name, request in requests.items()}


def describe(response):
    answer = {"status": response.status_code, "content_type": response.headers["content-type"]}
    try:
        body = response.json()
    except ValueError:
        return answer | {"text": response.text}
    if "stack_trace" in body:
        body["stack_trace"] = "..."  # it holds the recording machine's paths
    return answer | {"json": body}
