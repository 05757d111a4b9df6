"""Files, DataFrames and parsed JSON are read into the same requests."""

import random
import re
import subprocess
import sys
from dataclasses import fields, replace
from datetime import UTC, datetime, timedelta, timezone

import numpy as np
import pandas as pd
import pytest
import torch

from chaml_core.data.signal_config import SignalConfig
from chaml_core.data.spare_rows import SpareRows
from chaml_core.ingest.config import ReadConfig
from chaml_core.pipeline.recommending import read_tables
from chaml_core.runtime.errors import ChamlError
from chaml_core.serving.reading import read_records
from chaml_core.serving.recommending import rank_batch
from chaml_core.serving.saved_model import SavedModel
from chaml_core.serving.schema import read_body, read_requests
from helpers import BASE, ROOT, TARGET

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
        {"lat": str(place["lat"]), "lon": str(place["lon"])},
        {"poi_id": f"\xa0{place['poi_id']} "},
        {"poi_id": rng.choice(["東京", 7, "007", 9007199254740993, "NULL"]), "category": place["category"]} | point,
        {"poi_id": "unheard of"},
        {"poi_id": "next door", "city": "A district"} | point,
        {"city": place["city"].upper()},
        {key: elsewhere[key] for key in ("poi_id", "lat", "lon", "city")},
    ]
    return visit | ({"poi_id": "far", "lat": 200, "lon": 1} if rng.random() < 0.02 else rng.choice(usable))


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
        start = group.requests.start * (group.requests.length > 0)  # an empty history may lie anywhere
        asked = replace(group.requests, start=start, end=start + group.requests.length)
        tensors += [getattr(rows, field.name) for rows in (visits.requests, asked) for field in fields(rows)]
        found += [group.city.name, group.positions, list(group.encoded.extra.ids)]
        found += [tensor.nan_to_num(-1).tolist() for tensor in tensors]
    return found


@pytest.mark.parametrize("seed", range(3))
def test_files_frames_and_json_are_read_alike(saved, seed, tmp_path):
    records = awkward_records(seed, saved.known_places.to_pylist())
    history, requests = as_tables(records)
    history.to_csv(tmp_path / "history.csv", index=False)
    requests.to_csv(tmp_path / "requests.csv", index=False)
    files = read_tables(saved, [tmp_path / "history.csv"], tmp_path / "requests.csv", ReadConfig())
    frames, parsed = read_tables(saved, [history], requests, ReadConfig()), read_records(saved, records)
    assert contents(files) == contents(frames) == contents(parsed)
    assert [note.split(": ")[-1] for note in files.notes] == [note.split(": ")[-1] for note in frames.notes]
    assert all(any("duplicate" in note for note in batch.notes) for batch in (files, parsed))


@pytest.fixture
def record(saved):
    places = saved.city(TARGET).catalogue.table.to_pylist()[:3]
    history = [place | {"timestamp": f"2024-03-0{day}T10:00:00Z"} for day, place in enumerate(places, 1)]
    return {"request_id": "r1", "city": TARGET, "timestamp": "2024-03-03T10:00:00Z", "history": history}


def test_serving_and_the_server_import_nothing_of_the_reader():
    code = "import sys, chaml.flows.server.app; sys.exit(any('.ingest' in name for name in sys.modules))"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_what_json_drops_or_assumes_is_said(saved, record):
    first = record["history"][0]
    record["history"] += [first, first | {"poi_id": "東京"}, {"poi_id": 7, "timestamp": "2024-03-01 10:00", "lat": 0}]
    record["history"].append(first | {"timestamp": "2030-01-01T00:00Z", "timezone": "+09:00"})
    batch = read_records(saved, [record])
    assert batch.cities[0].requests.length.tolist() == [3]
    assert all(words in " ".join(batch.notes) for words in ("1 duplicate, 1 unknown place", "half", "UTC", "opposite"))


def test_a_visit_with_no_city_may_be_at_a_known_place_of_another(saved, record):
    abroad = saved.city(BASE[0]).catalogue.table.select(["poi_id", "lat", "lon"]).to_pylist()[0]
    visit = abroad | {"timestamp": "2024-03-01T10:00Z"}
    found = [read_records(saved, [record | {"history": [one]}]) for one in (visit, visit | {"city": BASE[0]})]
    assert contents(found[0]) == contents(found[1])
    assert found[0].cities[0].requests.length.tolist() == [0]


@pytest.mark.parametrize(
    "time",
    [
        *({"timestamp": text} for text in ("2024-03-03T19:00+09:00", "20240303T100000Z", "2024-03-03 10:00")),
        *({"timestamp": 1_709_460_000 * unit} for unit in (1, 1.0, 10**3, 10**6, 10**9, 1e9)),
        {"timestamp": "1709460000"},
        {"timestamp": "2024-03-03T10:00Z", "timezone": "CST"},
        {"time": "2024-03-03 19:00", "tz": "asia/tokyo"},
        {"utc_time": "2024-03-03 10:00", "timezone_offset": 540},
        {"local_time": "2024-03-03 01:00"},  # the city is nine hours behind UTC
        {"created_at": "2024-03-03T10:00Z", "date": "2024-03-03"},
    ],
    ids=str,
)
def test_each_legal_spelling_of_a_time_is_the_same_time(saved, record, time):
    visit = {"poi_id": record["history"][0]["poi_id"]} | time
    (group,) = read_records(saved, [{"request_id": 1, "city": TARGET, "history": [visit]} | time]).cities
    assert group.requests.time.tolist() == group.encoded.visits.time.tolist() == [1_709_460_000_000_000]


def test_context_goes_under_its_key_or_by_itself_if_the_model_reads_it(record):
    signals = SignalConfig(context_features=["Weather"], weight="action", place_features=["rating"])
    visit = record["history"][0] | {"action": 2, "mood": [1], "context": {"weather": True}}
    nested = record | {"context": {"weather": "rain", "unread": {"a": 1}}, "history": [visit]}
    first, second = read_requests([nested, record | {"WEATHER": "rain", "rating": None, "action": None}], signals)
    assert first.context["Weather"] == second.context["Weather"] == "rain"
    assert first.history[0]["context"] == {"Weather": "True", "action": "2"}
    assert read_requests([nested], SignalConfig())[0].context == {}
    with pytest.raises(ChamlError, match="'weather'"):
        read_requests([record | {"weather": "rain"}], SignalConfig())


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
    other |= {"member_id": 3, "Latitude": 1.5, "category": "bar"}  # as in a copy of an event
    assert contents(read_records(saved, [other])) == contents(read_records(saved, [record]))


def test_the_manuals_example_and_its_other_names_for_fields_are_accepted():
    page = (ROOT / "docs/http.md").read_text()
    body = read_body(re.search(r"-d '(.*?)'", page, re.DOTALL)[1].encode(), SignalConfig())
    assert (body.params.k, body.params.new_only, body.requests[0].within_km) == (5, True, 2)
    table = page.partition("| Field | Other names |")[2].partition("\n\n")[0]
    rows = {names[0]: names[1:] for line in table.splitlines() if (names := re.findall(r"`(\w+)`", line))}
    visit = {"poi_id": "p", "timestamp": "2024-03-01T10:00Z", "timezone": "UTC", "city": "Lyon", "category": "bar"}
    request = {"request_id": "r", "user_id": "u", "timestamp": visit["timestamp"]}
    for field in visit | request:
        for name in rows[field]:
            one, first = (
                {name if key == field else key: value for key, value in row.items()} for row in (request, visit)
            )
            (found,) = read_requests([one | {"history": [first]}], SignalConfig())
            assert found.request_id == "r" and visit.keys() <= found.history[0].keys(), name


def refusal(saved, records):
    with pytest.raises(ChamlError) as caught:
        read_records(saved, records)
    message = str(caught.value)
    assert "--" not in message and "secret" not in message
    assert message.isprintable()
    return message


WRONG_VALUES = [{"secret": 1}, [[["secret"]]], True, float("inf"), "\ud800"]


@pytest.mark.parametrize("field", ["request_id", "city", "timestamp", "user_lat", "timezone", "history", "within_km"])
def test_a_wrong_type_in_a_request_is_named(saved, record, field):
    for value in WRONG_VALUES:
        message = refusal(saved, [record | {"request_id": "r0"}, record | {field: value}])
        assert field in message and message.startswith("Request number 2" if field == "request_id" else "Request 'r1'")


@pytest.mark.parametrize("field", ["poi_id", "timestamp", "lat", "category", "user_lon", "city"])
def test_a_wrong_type_in_a_visit_is_named(saved, record, field):
    for value in [*WRONG_VALUES[:2], "secret"] if field in ("lat", "user_lon") else WRONG_VALUES:
        wrong = record | {"request_id": "r2", "history": [record["history"][0], record["history"][1] | {field: value}]}
        assert refusal(saved, [record, wrong]).startswith(f"Request 'r2': history[1].{field} ")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"request_id": " "}, "Request number 2: request_id must not be empty."),
        ({"request_id": "r0"}, "Request 'r0' has the request_id of an earlier request."),
        ({"timestamp": None}, "Request 'r1' has no timestamp."),
        *(
            ({"timestamp": text}, f"Request 'r1': timestamp {text!r} must be ISO 8601")
            for text in ("03/04/2024 10:00", "March 5, 2024", "2024-02-30T10:00:00Z", "202403011000", "41002.75")
        ),
        ({"timestamp": "1950-01-01T00:00:00Z"}, "1971 to 2099"),
        ({"timestamp": "2024-02-03 10:00", "tz": "Mars"}, "has a timestamp whose timezone is not known ('Mars')."),
        ({"user_lat": 46}, "Request 'r1' has only one of user_lat and user_lon."),
        ({"user_lat": 139.7, "user_lon": 35.6}, "Request 'r1' has a user_lat and user_lon that are impossible"),
        ({"user_lat": -73.98, "user_lon": 40.75}, "swapped"),
        ({"city": None}, "Request 'r1' has no city, and the model has several."),
        ({"city": "Simulated 55"}, "Request 'r1': the model has no city 'Simulated 55'. Did you mean 'Simulated 5'?"),
        ({"history": [{"poi_id": "secret", "timestamp": "secret"}]}, "'r1': history[0].timestamp must be ISO 8601"),
        ({"history": [{}]}, "Request 'r1': history[0] has no poi_id."),
        ({"history": [None]}, "Request 'r1': history[0] is not valid"),
        ({"history": [{"venue_id": 1, "place_id": 2}]}, "history has both 'venue_id' and 'place_id' for poi_id"),
        ({"new_onyl": True}, "Request 'r1' has the unknown field 'new_onyl'. Did you mean 'new_only'?"),
        *(({name: 3}, f"the unknown field {name!r}") for name in ("radius_km", "open", "is_utc", "k")),
        ({"New Only": True, "new-only": False}, "has both"),
        ({"exclude": "a,b"}, "Request 'r1': exclude must be a list."),
        ({"within_km": 0}, "Request 'r1': within_km"),
        ({"context": "rain"}, "context"),
    ],
)
def test_a_mistake_in_json_names_the_request_and_the_field(saved, record, change, message):
    assert message in refusal(saved, [record | {"request_id": "r0"}, record | change])


def test_json_of_another_shape_is_refused(saved, record):
    assert refusal(saved, "r1") == "The requests must be a list of objects."
    assert refusal(saved, [record, None]) == "Request number 2 must be an object."
    del record["history"]
    assert refusal(saved, [record]).startswith("Request 'r1' has no history")


def test_spare_rows_are_lent_again_only_when_no_tensor_uses_them():
    spare = SpareRows(np.arange(100_000))
    first = torch.from_numpy(spare.extended_by(np.array([-1])))[-2:]
    second = torch.from_numpy(spare.extended_by(np.array([-2])))[-2:]
    assert (first.tolist(), second.tolist()) == ([99_999, -1], [99_999, -2])
    address = first.data_ptr()
    del first
    assert torch.from_numpy(spare.extended_by(np.array([-3])))[-2:].data_ptr() == address
