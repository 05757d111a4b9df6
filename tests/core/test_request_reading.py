"""Files, DataFrames and parsed JSON are read into the same requests."""

import random
import re
from dataclasses import fields
from datetime import UTC, datetime, timedelta, timezone

import numpy as np
import pandas as pd
import pytest
import torch

from chaml_core.data.spare_rows import SpareRows
from chaml_core.ingest.config import ReadConfig
from chaml_core.pipeline.recommending import read_tables, recommend
from chaml_core.runtime.errors import ChamlError
from chaml_core.serving.reading import read_records
from chaml_core.serving.recommending import rank_batch
from chaml_core.serving.saved_model import SavedModel
from helpers import BASE, TARGET, last_requests

START = datetime(2024, 3, 1, tzinfo=UTC)
SPELLINGS = [
    datetime.isoformat,
    lambda time: time.astimezone(timezone(timedelta(hours=-5, minutes=-30))).isoformat(),
    lambda time: time.strftime("%Y-%m-%d %H:%M:%S"),
    lambda time: time.strftime("%Y-%m-%dT%H:%MZ"),
    lambda time: int(time.timestamp()),
    lambda time: int(time.timestamp()) * 1000,
    lambda time: time.timestamp() + 0.25,
]


@pytest.fixture(scope="module")
def saved(trained):
    return SavedModel(trained.saved_model.folder)


@pytest.fixture(scope="module")
def clean(events):
    requests = last_requests(events, 3).reset_index(drop=True)
    return events[events["user_id"].isin(requests["user_id"])].reset_index(drop=True), requests


def awkward_visit(rng, places, elsewhere):
    place, time = rng.choice(places), START + timedelta(hours=rng.randrange(900))
    visit = {"poi_id": place["poi_id"], "timestamp": rng.choice(SPELLINGS)(time)}
    point = {"lat": place["lat"], "lon": place["lon"]}
    usable = [
        {},
        point,
        point | {"user_lat": place["lat"], "user_lon": place["lon"]},
        {"user_lat": place["lat"] + 0.01, "user_lon": place["lon"]},
        {"user_lat": place["lat"]},
        {"lat": 0, "lon": 0, "category": None},
        {"lat": str(place["lat"]).replace(".", ","), "lon": str(place["lon"])},
        {"poi_id": f"\xa0{place['poi_id']} "},
        {"poi_id": rng.choice(["東京", 7, "007", 9007199254740993, "NULL"]), "category": place["category"]} | point,
        {"poi_id": "unheard of"},
        {"poi_id": "next door", "city": "A district"} | point,
        {"city": place["city"].upper()},
        {key: elsewhere[key] for key in ("poi_id", "lat", "lon")},
    ]
    rare = [{"poi_id": None}, {"timestamp": None}, {"timestamp": "soon"}, {"timestamp": "1950-01-01T00:00:00Z"}]
    rare += [{"poi_id": "far", "lat": 200, "lon": 1}, {"timestamp": time.strftime("%B %d, %Y %H:%M")}]
    return visit | rng.choice(rare if rng.random() < 0.05 else usable)


def awkward_records(seed, known_places):
    rng, records = random.Random(seed), []
    for number in range(3):
        city = rng.choice([TARGET, BASE[0]])
        places = [place for place in known_places if place["city"] == city]
        visits = [awkward_visit(rng, places, rng.choice(known_places)) for _ in range(rng.choice([0, 30, 40]))]
        repeats = [visit | {"user_lat": places[0]["lat"], "user_lon": places[0]["lon"]} for visit in visits[:3]]
        time = rng.choice(SPELLINGS)(START + timedelta(hours=rng.randrange(500, 1000)))
        position = rng.choice([{}, {"user_lat": places[1]["lat"], "user_lon": places[1]["lon"]}])
        request = {"request_id": rng.choice([number, f"é{number}"]), "city": city, "timestamp": time}
        records.append(request | position | {"history": repeats + visits + visits[-1:]})
    return records


def as_tables(records):
    visits = [
        {"user_id": user, "city": row["city"]} | visit for user, row in enumerate(records) for visit in row["history"]
    ]
    requests = [{"user_id": user} | row for user, row in enumerate(records)]
    columns = ["user_id", "city", "poi_id", "timestamp", "lat", "lon", "category", "user_lat", "user_lon"]
    return pd.DataFrame(visits, dtype=object, columns=columns), pd.DataFrame(requests, dtype=object).drop(
        columns="history"
    )


def contents(batch):
    """Everything that ranking reads, as plain values."""
    found = [batch.request_ids]
    for group in batch.cities:
        visits = group.encoded.visits
        tensors = [visits.user, visits.place, visits.places.xy, visits.places.category]
        tensors += [getattr(rows, field.name) for rows in (visits.requests, group.requests) for field in fields(rows)]
        found += [group.city.name, group.positions, list(group.encoded.extra.ids)]
        found += [tensor.nan_to_num(-1).tolist() for tensor in tensors]
    return found


@pytest.mark.parametrize("seed", range(8))
def test_files_frames_and_json_are_read_alike(saved, seed, tmp_path):
    records = awkward_records(seed, saved.known_places.to_pylist())
    history, requests = as_tables(records)
    history.to_csv(tmp_path / "history.csv", index=False)
    requests.to_csv(tmp_path / "requests.csv", index=False)
    files = read_tables(saved, [tmp_path / "history.csv"], tmp_path / "requests.csv", ReadConfig())
    frames, parsed = read_tables(saved, [history], requests, ReadConfig()), read_records(saved, records)
    assert contents(files) == contents(frames) == contents(parsed)
    assert files.notes == frames.notes
    assert any("duplicate" in note for note in files.notes)
    assert [note[:30] for note in parsed.notes] == [note[:30] for note in files.notes]
    assert "--" not in "".join(parsed.notes)


def in_text(rows):
    return rows.assign(timestamp=[time.tz_convert("Asia/Kolkata").isoformat() for time in rows["timestamp"]])


def zoneless(rows):
    return rows.assign(timestamp=rows["timestamp"].dt.tz_localize(None))


FRAMES = {
    "as they are": (lambda rows: rows, {}),
    "times as text with an offset": (in_text, {}),
    "times with no zone": (zoneless, {}),
    "local times": (zoneless, {"timezone": "local"}),
    "a zone column": (lambda rows: zoneless(rows).assign(tz="asia/tokyo"), {}),
    "dates alone": (lambda rows: rows.assign(timestamp=rows["timestamp"].dt.date), {}),
    "a format": (
        lambda rows: rows.assign(timestamp=rows["timestamp"].dt.strftime("%y%j%H")),
        {"time_format": "%y%j%H"},
    ),
    "shuffled, with ties": (lambda rows: rows.assign(timestamp=rows["timestamp"].dt.floor("50h"))[::-1], {}),
    "no coordinates or city": (lambda rows: rows[["user_id", "poi_id", "timestamp"]], {}),
    "categorical ids": (lambda rows: rows.astype({"poi_id": "category"}), {"city": TARGET}),
    "no history": (lambda rows: rows.head(0), {}),
}


@pytest.mark.parametrize("case", FRAMES)
def test_a_small_frame_gives_what_a_large_one_does(saved, clean, case, monkeypatch):
    edit, settings = FRAMES[case]
    history, requests = edit(clean[0]), in_text(clean[1])
    small = recommend(saved, [history], requests, 100, ReadConfig(**settings))
    monkeypatch.setattr("chaml_core.ingest.history_rows.MAX_ROWS_IN_MEMORY", -1)
    assert small == recommend(saved, [history], requests, 100, ReadConfig(**settings))


@pytest.fixture
def record(saved):
    places = saved.city(TARGET).catalogue.table.to_pylist()[:3]
    history = [place | {"timestamp": f"2024-03-0{day}T10:00:00Z"} for day, place in enumerate(places, 1)]
    return {"request_id": "r1", "city": TARGET, "timestamp": "2024-03-03T10:00:00Z", "history": history}


def test_awkward_input_in_memory_does_not_start_duckdb(saved, record, monkeypatch):
    monkeypatch.setattr("duckdb.connect", None)
    first = record["history"][0]
    record["history"] += [first, first | {"poi_id": "東京"}, {"poi_id": 7, "timestamp": 1709290000}]
    history, requests = as_tables([record])
    for batch in read_records(saved, [record]), read_tables(saved, [history.assign(extra=1)], requests, ReadConfig()):
        assert batch.cities[0].requests.length.tolist() == [3]
        assert "Rows dropped: 1 duplicate, 1 unknown place." in batch.notes[0]


def test_a_request_sees_only_its_own_earlier_visits(saved, record):
    others = [record | {"request_id": 2, "history": None}, record | {"request_id": 3, "timestamp": "2025-01-01"}]
    batch = read_records(saved, [row | {"user_id": "same"} for row in [record, *others]])
    assert batch.cities[0].requests.length.tolist() == [2, 0, 3]
    assert rank_batch(batch, 1).table["source"].to_pylist() == ["model", "fallback", "model"]
    assert len(read_records(saved, [])) == 0


def test_json_may_use_the_column_names_of_files(saved, record):
    names = {"poi_id": "Venue ID", "timestamp": "checkin_time", "lat": "Latitude", "lon": "lng"}
    visits = [{names.get(key, key): value for key, value in visit.items()} for visit in record["history"]]
    visits = [visits[0] | {"rating": {"stars": [5]}}, record["history"][1], visits[2]]
    other = {"query_id": "r1", "City Name": TARGET, "time": record["timestamp"], "History": visits, "poi_id": {}}
    assert contents(read_records(saved, [other])) == contents(read_records(saved, [record]))


def refusal(saved, records):
    with pytest.raises(ChamlError) as caught:
        read_records(saved, records)
    message = str(caught.value)
    assert "--" not in message and "secret" not in message and not re.search(r"[.?] ", message)
    assert message.isprintable()
    return message


WRONG_VALUES = [{"secret": 1}, [["secret"]], True, float("nan"), float("inf"), 10**400, "secret\ud800"]


@pytest.mark.parametrize("field", ["request_id", "city", "timestamp", "user_lat", "timezone", "history", "within_km"])
def test_a_wrong_type_in_a_request_is_named(saved, record, field):
    for value in WRONG_VALUES:
        message = refusal(saved, [record | {"request_id": "r0"}, record | {field: value}])
        assert field in message and message.startswith("Request number 2" if field == "request_id" else "Request 'r1'")


@pytest.mark.parametrize("field", ["poi_id", "timestamp", "lat", "category", "user_lon", "city"])
def test_a_wrong_type_in_a_visit_is_named(saved, record, field):
    for value in WRONG_VALUES:
        wrong = record | {"request_id": "r2", "history": [record["history"][0], record["history"][1] | {field: value}]}
        assert refusal(saved, [record, wrong]).startswith(f"Request 'r2': history[1] has a {field} that is")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"request_id": " "}, "Request number 2 has no request_id."),
        ({"request_id": "r0"}, "Request 'r0' has the request_id of an earlier request."),
        ({"timestamp": None}, "Request 'r1' has no timestamp."),
        ({"timestamp": "03/04/2024 10:00"}, "Request 'r1' has a timestamp whose day and month could change places"),
        ({"timestamp": "2024-02-30T10:00:00Z"}, "Request 'r1' has an unreadable timestamp"),
        (
            {"timestamp": "2024-02-03 10:00", "tz": "Mars"},
            "has a timestamp whose timezone is not known ('Mars').",
        ),
        ({"user_lat": 46}, "Request 'r1' has only one of user_lat and user_lon."),
        ({"user_lat": 139.7, "user_lon": 35.6}, "Request 'r1' has an impossible user_lat or user_lon."),
        ({"user_lat": -73.98, "user_lon": 40.75}, "Request 'r1' has a user_lat and user_lon that look swapped."),
        ({"city": None}, "Request 'r1' has no city, and the model has several."),
        ({"city": "Simulated 55"}, "Request 'r1': the model has no city 'Simulated 55'; did you mean 'Simulated 5'?"),
        (
            {"history": [{"poi_id": "secret", "timestamp": "secret"}] * 9},
            "'r1': history[0] has an unreadable timestamp",
        ),
        ({"history": [{}] * 9}, "Request 'r1': history[0] has no poi_id."),
        ({"history": [{"venue_id": 1, "place_id": 2}]}, "history[0] has both 'venue_id' and 'place_id' for poi_id"),
        ({"radius_km": 3}, "Request 'r1' has 'radius_km', which is not a control; did you mean 'within_km'?"),
    ],
)
def test_a_mistake_in_json_is_one_sentence(saved, record, change, message):
    assert message in refusal(saved, [record | {"request_id": "r0"}, record | change])


def test_json_of_another_shape_is_refused(saved, record):
    assert refusal(saved, record) == "The requests must be a list of objects."
    assert refusal(saved, [record, None]) == "Request number 2 must be an object."
    del record["history"]
    assert refusal(saved, [record]).startswith("Request 'r1' has no history")


def test_spare_rows_are_lent_again_only_when_no_tensor_uses_them():
    spare = SpareRows(np.arange(100_000))
    first = torch.from_numpy(spare.followed_by(np.array([-1])))[-2:]
    second = torch.from_numpy(spare.followed_by(np.array([-2])))[-2:]
    assert (first.tolist(), second.tolist()) == ([99_999, -1], [99_999, -2])
    address = first.data_ptr()
    del first
    assert torch.from_numpy(spare.followed_by(np.array([-3])))[-2:].data_ptr() == address
