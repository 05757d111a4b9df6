"""Typed rows are matched to a model's places, and become a history."""

import pyarrow as pa
import pytest

from chaml_core.data.clock import HOUR_US
from chaml_core.data.signal_cells import signal_lists
from chaml_core.data.signal_config import EVENT_SIGNALS, NO_SIGNALS, SignalConfig
from chaml_core.serving.batch import Request, encode_requests
from chaml_core.serving.history import clean_history
from chaml_core.serving.matching import KnownPlaces, known_places_of, match_places
from chaml_core.serving.saved_model import SavedModel
from helpers import TARGET

LYON, PARIS, SEA = {"lat": 45.76, "lon": 4.83}, {"lat": 48.85, "lon": 2.35}, {"lat": 40.0, "lon": -30.0}
TEXTS = dict.fromkeys(["user_id", "poi_id", "city", "category"], pa.string())
NUMBERS = dict.fromkeys(["lat", "lon", "user_lat", "user_lon"], pa.float64())
NOON_US = 1_717_243_200_000_000  # 1 June 2024


def rows_of(*rows):
    filled = [{"user_id": "ann", "time_us": NOON_US} | row for row in rows]
    return pa.Table.from_pylist(filled, pa.schema(TEXTS | NUMBERS | {"time_us": pa.int64(), "line": pa.int64()}))


KNOWN = KnownPlaces(
    rows_of(
        {"city": "Paris", "poi_id": "both", **PARIS},
        {"city": "Lyon", "poi_id": "cafe", "category": "Cafe", **LYON},
        {"city": "Lyon", "poi_id": "both", **LYON},
        {"city": "Lyon twin", "poi_id": "twin's", "lat": 45.77, "lon": 4.83},
    )
)


@pytest.mark.parametrize(
    ("row", "city_names", "expected"),
    [
        ({"poi_id": "both", "city": "Lyon"}, "auto", ("Lyon", 1, None)),
        ({"poi_id": "cafe"}, "auto", ("Lyon", 0, None)),
        ({"poi_id": "both", **PARIS}, "auto", ("Paris", 0, None)),
        ({"poi_id": "cafe", "city": "Lyon twin", **LYON}, "auto", ("Lyon twin", -1, None)),
        ({"poi_id": "cafe", "city": "Paris", **LYON}, "auto", ("Lyon", 0, None)),  # a district of that name
        ({"poi_id": "cafe", "city": "Paris", **LYON}, "trusted", ("Paris", -1, None)),
        ({"poi_id": "cafe", "city": "Paris", **PARIS}, "auto", ("Paris", -1, None)),
        ({"poi_id": "cafe", "city": "Paris", **LYON}, "ignored", ("Lyon", 0, None)),
        ({"poi_id": "cafe", "city": "A district", **LYON}, "auto", ("Lyon", 0, None)),
        ({"poi_id": "cafe", "city": "A district", **LYON}, "trusted", ("A district", -1, None)),
        ({"poi_id": "new", "city": "A district", **PARIS}, "auto", ("Paris", -1, None)),
        ({"poi_id": "new", "city": "Atlantis", **SEA}, "auto", ("Atlantis", -1, None)),
        ({"poi_id": "new", **SEA}, "auto", (None, -1, "outside_model")),
        ({"poi_id": "cafe", "city": "Paris"}, "auto", ("Paris", -1, "unknown_place")),
    ],
)
def test_a_row_finds_its_city_and_place_and_stays_in_a_city_of_the_model_that_it_names(row, city_names, expected):
    (found,) = match_places(KNOWN, rows_of(row), city_names=city_names).to_pylist()
    assert (found["city"], found["place"], found["problem"]) == expected


def test_the_model_lends_what_a_row_lacks():
    cafe, both = match_places(KNOWN, rows_of({"poi_id": "cafe", "line": 7}, {"poi_id": "both"})).to_pylist()
    assert (cafe["lat"], cafe["category"], cafe["line"]) == (45.76, "Cafe", 7)
    assert cafe["sent_lat"] is cafe["sent_category"] is None
    assert both["problem"] == "ambiguous_place"


def dropped_rows(history):
    return {reason: rows.tolist() for reason, rows in history.dropped.items()}


def test_a_history_is_ordered_and_says_what_it_dropped():
    cafe = {"poi_id": "cafe", "city": "Lyon"}
    rows = rows_of(
        cafe,
        cafe | {"user_lat": 45.0, "user_lon": 4.0},
        cafe | {"time_us": NOON_US - 180 * 86_400_000_000},
        {"poi_id": "new", "time_us": None},
    )
    history = clean_history(match_places(KNOWN, rows), NO_SIGNALS)
    assert (history.visits.time_us[1], history.visits.user_lat[1]) == (NOON_US, 45.0)
    assert history.utc_offset.tolist() == [3600, 7200]
    assert dropped_rows(history) == {"unknown_place": [3], "duplicate": [0]}
    assert len(clean_history(match_places(KNOWN, rows_of()), NO_SIGNALS).utc_offset) == 0


def test_a_visit_of_weight_zero_is_no_visit():
    signals = SignalConfig(context_features=["rain"], weight="action", label_weights={"Ignored": 0, "saved": 2})
    weights = ["ignored", 0, "0.0", "saved", "other", None, 0.5]
    rows = rows_of(*({"poi_id": "cafe", "time_us": NOON_US + row * HOUR_US} for row in range(len(weights))))
    rows = rows.append_column(EVENT_SIGNALS, signal_lists([[0] * len(weights), weights], len(weights)))
    history = clean_history(match_places(KNOWN, rows), signals)
    assert ((history.visits.time_us - NOON_US) // HOUR_US).tolist() == [3, 4, 5, 6]
    assert dropped_rows(history) == {"zero_weight": [0, 1, 2]}


def test_a_request_knows_what_its_own_earlier_visits_said_of_each_place(trained):
    model = SavedModel(trained.saved_model.folder)
    place = model.city(TARGET).catalogue.table.select(["poi_id", "lat", "lon"]).to_pylist()[5]
    bare, told = {"poi_id": place["poi_id"], "city": TARGET}, place | {"city": TARGET, "category": "Flat"}
    rows = rows_of(bare, told | {"time_us": NOON_US + HOUR_US}, told | {"user_id": "bob"})
    history = clean_history(match_places(known_places_of(model), rows), model.signals)
    requests = [Request("early", TARGET, "ann", NOON_US + 5), Request("late", TARGET, "ann", NOON_US + 2 * HOUR_US)]
    (group,) = encode_requests(model, requests, history).cities
    assert group.sent_places(0) == {5: {"lat": None, "lon": None, "category": None}}
    assert group.sent_places(1) == {5: {"lat": place["lat"], "lon": place["lon"], "category": "Flat"}}
