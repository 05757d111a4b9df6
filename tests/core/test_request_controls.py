"""Controls are read alike from every medium."""

import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from chaml_core.ingest.config import ReadConfig
from chaml_core.ingest.controls import controls_of
from chaml_core.ingest.requests import read_requests
from chaml_core.ranking.controls import Controls
from chaml_core.runtime.errors import ChamlError
from chaml_core.serving.matching import KnownPlaces

KNOWN = KnownPlaces(pa.table({"city": ["Graz"], "poi_id": ["a"], "lat": [47.07], "lon": [15.44], "category": ["Bar"]}))
REQUEST = {"request_id": "r1", "user_id": "u", "city": "Graz", "timestamp": "2024-03-03T10:00:00Z"}
ROWS = [
    REQUEST | {"Candidates": ["007", "a,b"], "exclude": [9007199254740993], "Within (km)": 2.5, "New Only": True},
    REQUEST | {"request_id": "r2", "Candidates": [], "only_categories": ["Bar, wine"], "New Only": False},
    REQUEST | {"request_id": "r3"},
]
EXPECTED = (
    Controls(candidates=("007", "a,b"), exclude=("9007199254740993",), within_km=2.5, new_only=True),
    Controls(candidates=(), only_categories=("Bar, wine",)),
    Controls(),
)


def from_table(requests, **defaults):
    found = read_requests(requests, ReadConfig(), KNOWN, defaults=Controls(**defaults))
    return tuple(request.controls for request in found.requests)


def from_cells(**cells):
    return from_table(pd.DataFrame([REQUEST | cells]))[0]


def test_lists_in_frames_parquet_csv_and_json(tmp_path):
    frame = pd.DataFrame(ROWS)
    frame.to_parquet(tmp_path / "requests.parquet")
    frame.map(lambda cell: json.dumps(cell) if isinstance(cell, list) else cell).to_csv(tmp_path / "requests.csv")
    with_arrays = pd.read_parquet(tmp_path / "requests.parquet").set_index("request_id")
    assert isinstance(with_arrays["exclude"].iloc[0], np.ndarray)
    for source in frame, with_arrays, tmp_path / "requests.parquet", tmp_path / "requests.csv":
        assert from_table(source) == EXPECTED


def test_lists_in_json_lines(tmp_path):
    (tmp_path / "requests.jsonl").write_text("\n".join(map(json.dumps, ROWS)))
    assert from_table(tmp_path / "requests.jsonl") == EXPECTED


def test_a_requests_controls_combine_with_the_defaults():
    defaults = {"candidates": ("x", "007"), "exclude": ("y",), "within_km": 9}
    assert from_table(pd.DataFrame(ROWS), **defaults) == (
        Controls(candidates=("007",), exclude=("9007199254740993", "y"), within_km=2.5, new_only=True),
        Controls(candidates=(), exclude=("y",), only_categories=("Bar, wine",), within_km=9),
        Controls(**defaults),
    )
    assert all(controls.new_only for controls in from_table(pd.DataFrame(ROWS), new_only=True))


@pytest.mark.parametrize(
    ("name", "cells", "value"),
    [
        ("candidates", [7, 7.0, " 7 ", "[7, null, 7]", np.array([7.0]), {7}], ("7",)),
        ("candidates", ["", " ", None, np.nan, "null"], None),
        ("only_categories", ["Cafe\u0301 bar", '["Café bar"]'], ("Café bar",)),
        ("within_km", ["2,5", "2.5", np.float32(2.5)], 2.5),
        ("new_only", [True, "TRUE", " yes", "1", 1, "1.0", "1,0", 1.0], True),
        ("new_only", [False, "False", "no", "0", 0.0, ""], False),
    ],
)
def test_spellings_of_a_value(name, cells, value):
    rows = pd.DataFrame([REQUEST | {"request_id": number} for number in range(len(cells))])
    expected = (Controls(**{name: value}),) * len(cells)
    assert from_table(rows.assign(**{name: pd.Series(cells, dtype=object)})) == expected
    assert tuple(controls_of({name: cell}) for cell in cells) == expected


@pytest.mark.parametrize(
    ("name", "cells", "message"),
    [
        ("exclude", ["a,b", "a;b", "a|b"], "could be one value or several"),
        ("exclude", ["['a', 'b']", "[007]"], "is not valid JSON"),
        ("exclude", [[["a"]], [True], [{"a": 1}], [2.0**53], [1e17]], "holds a value that is"),
        ("within_km", [0, -1, "far", "inf", True, [1]], "must be a number above 0"),
        ("new_only", [2, "maybe", [True]], "must be true or false"),
    ],
)
def test_a_bad_value_is_named(name, cells, message):
    with pytest.raises(ChamlError, match=f"row 1: request 'r1': {name} {message}"):
        from_cells(**{name: cells[0]})
    for cell in cells:
        with pytest.raises(ChamlError, match=f"^{name} {message}"):
            controls_of({name: cell})


def test_a_near_miss_suggests_the_name():
    meant = {"new_onyl": "new_only", "radius_km": "within_km", "Max KM": "within_km", "excluded": "exclude"}
    meant |= {"candidate": "candidates", "only_category": "only_categories", "exlcude": "exclude"}
    for column, name in meant.items():
        with pytest.raises(ChamlError, match=f"has '{column}', which is not a control; did you mean '{name}'"):
            from_cells(**{column: 1})


def test_an_events_columns_and_innocent_ones_are_ignored():
    names = [
        "category",
        "categories",
        "poi_id",
        "lat",
        "lon",
        "distance_km",
        "is_new",
        "new_user",
        "date",
        "n_candidates",
        "include",
    ]
    assert from_cells(**dict.fromkeys(names, "x")) == Controls()
