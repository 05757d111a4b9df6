"""A request's history follows the rules of the log, whether it comes as a table or as JSON."""

import pandas as pd
import pytest

from chaml_core.api import load_model
from chaml_core.ingest.config import ReadConfig
from chaml_core.pipeline.recommending import read_tables
from chaml_core.ranking.controls import NO_CONTROLS
from chaml_core.runtime.errors import ChamlError
from chaml_core.serving.reading import batch_of, read_records
from chaml_core.serving.saved_model import SavedModel
from chaml_core.serving.schema import read_requests
from helpers import TARGET

NOON = pd.Timestamp("2024-06-01T21:00Z")


@pytest.fixture(scope="module")
def saved(trained):
    return SavedModel(trained.saved_model.folder)


@pytest.fixture(scope="module")
def places(saved):
    return saved.places(TARGET)["poi_id"].to_pylist()


def record(visits, **fields):
    """`visits` are pairs of a place and its seconds after the request."""
    history = [{"poi_id": place, "timestamp": (NOON + pd.Timedelta(seconds=at)).isoformat()} for place, at in visits]
    return {"request_id": "r", "city": TARGET, "timestamp": NOON.isoformat(), "history": history} | fields


def seen(batch):
    """The places in each request's history."""
    (group,) = batch.cities
    spans = zip(group.requests.start.tolist(), group.requests.end.tolist(), strict=True)
    return [list(map(group.place_id, group.encoded.visits.place[start:end].tolist())) for start, end in spans]


def as_tables(request):
    history = pd.DataFrame(request["history"]).assign(user_id="u")
    return [history], pd.DataFrame([request]).drop(columns="history").assign(user_id="u")


def seen_both_ways(saved, request):
    (from_json,) = seen(read_records(saved, [request]))
    assert seen(read_tables(saved, *as_tables(request), ReadConfig())) == [from_json]
    return from_json


def test_repeats_are_merged_and_bring_in_nothing_from_the_request_on(saved, places):
    a, b, c = places[:3]
    visits = [(a, -500), (b, -490), (a, -440), (a, -400), (a, -300), (b, -2), (b, 3), (c, 0), (c, 1), ("NULL", -9)]
    assert seen_both_ways(saved, record(visits, city=TARGET.upper())) == [a, b, a, b]


def test_only_a_live_request_counts_a_visit_just_ahead_of_it(saved, places):
    a, b, c, d = places[:4]
    ahead = record([(a, -900), (b, 0), (c, 300), (d, 301)])
    assert seen_both_ways(saved, ahead) == [a]
    given = read_requests([ahead, record([(d, 400)], request_id="s")], saved.signals)
    assert seen(batch_of(saved, given, NO_CONTROLS, grace_us=300 * 10**6)) == [[a, b, c], []]


def test_a_reversed_offset_is_corrected_in_json(saved, places):
    def times(offset):
        visit = {"poi_id": places[0], "timestamp": "2024-06-01T09:00:00", "timezone": offset}
        return read_records(saved, [record([]) | {"history": [visit]}]).cities[0].visit_rows.time_us.tolist()

    assert times("540") == times("-540")


def test_a_zone_that_changes_only_the_requests_is_not_called_idle(saved, places):
    for time, is_idle in ((NOON.isoformat(), True), ("2024-06-01 12:00:00", False)):
        batch = read_tables(
            saved, *as_tables(record([(places[0], -900)], timestamp=time)), ReadConfig(timezone="local")
        )
        assert any("changed nothing" in note for note in batch.notes) == is_idle


def test_requests_that_spell_their_users_otherwise_than_the_history_stop(saved, places):
    (history,), requests = as_tables(record([(places[0], -900), (places[1], -800)]))
    requests = pd.concat([requests] * 2).assign(request_id=["r", "s"], user_id=[7, 8])
    with pytest.raises(ChamlError, match="written in two ways"):
        read_tables(saved, [history.assign(user_id=["007", "008"])], requests, ReadConfig())


def test_a_model_remembers_merges_for_histories_that_use_the_old_id(saved, places, events, tmp_path):
    old, middle, new = places[:3]
    model = load_model(saved.folder)
    for place, successor in ((old, middle), (middle, new)):
        model = model.adapt(places=pd.DataFrame({"poi_id": [place], "city": TARGET, "merged_into": successor}))
    refitted = model.adapt(events[events["city"] == TARGET])
    for name, one in {"listed": model, "refitted": refitted}.items():
        one.save(tmp_path / name)
        assert (
            seen_both_ways(SavedModel(tmp_path / name), record([(old, -900), (new, -890), (middle, -99)])) == [new] * 2
        )
        offered = set(one.recommend_records([record([(old, -900)])], k=1000)["poi_id"])
        assert new in offered and not {old, middle} & offered
    visitors = SavedModel(tmp_path / "refitted").places(TARGET).to_pandas().set_index("poi_id")["visitors"]
    assert visitors[[old, middle]].tolist() == [0, 0]
