"""The short way for a few clean requests gives what the general reader gives, or stands aside."""

import pandas as pd
import pyarrow as pa
import pytest

from chaml_core.ingest.config import ReadConfig
from chaml_core.serving.recommending import recommend
from chaml_core.serving.saved_model import SavedModel
from helpers import BASE, TARGET, last_requests


@pytest.fixture(scope="module")
def saved(trained):
    return SavedModel(trained.saved_model.folder)


@pytest.fixture(scope="module")
def clean(events):
    requests = last_requests(events, 3).reset_index(drop=True)
    return events[events["user_id"].isin(requests["user_id"])].reset_index(drop=True), requests


def with_cell(column, value):
    def edit(rows):
        rows = rows.astype({column: object})
        rows.loc[2, column] = value
        return rows

    return edit


def in_text(rows):
    return rows.assign(timestamp=[time.tz_convert("Asia/Kolkata").isoformat() for time in rows["timestamp"]])


def unchanged(rows):
    return rows


PLAIN = {
    "as they are": (unchanged, unchanged),
    "times as text with an offset": (in_text, in_text),
    "times with no zone": (lambda rows: rows.assign(timestamp=rows["timestamp"].dt.tz_localize(None)), unchanged),
    "ids and times alone": (lambda rows: rows[["city", "user_id", "poi_id", "timestamp"]], with_cell("user_id", "new")),
    "shuffled, with ties": (
        lambda rows: rows.assign(timestamp=rows["timestamp"].dt.floor("50h")).drop_duplicates(
            ["user_id", "poi_id", "timestamp"]
        )[::-1],
        unchanged,
    ),
    "check-ins": (lambda rows: rows.assign(user_lat=rows["lat"], user_lon=rows["lon"]), unchanged),
    "a new place": (with_cell("poi_id", "p4-3x"), lambda rows: rows.drop(columns=["user_lat", "user_lon"])),
    "no history": (lambda rows: rows.head(0), unchanged),
}


@pytest.mark.parametrize("case", PLAIN)
def test_both_readers_give_the_same_lists_and_notes(saved, clean, case, monkeypatch):
    history, requests = (edit(rows) for edit, rows in zip(PLAIN[case], clean, strict=True))
    assert read_plain(saved, history, requests)
    short = recommend(saved, [history], requests, 100, ReadConfig())
    monkeypatch.setattr("chaml_core.serving.plain_requests.MAX_REQUESTS", 0)
    assert read_plain(saved, history, requests) is None
    assert short == recommend(saved, [history], requests, 100, ReadConfig())


@pytest.mark.parametrize(
    "edit",
    [
        lambda rows: pd.concat([rows, rows.head(1)]),
        lambda rows: rows.assign(timezone="Asia/Tokyo"),
        lambda rows: rows.assign(lat=rows["lon"], lon=rows["lat"]),
        lambda rows: with_cell("poi_id", "new")(rows).drop(columns=["lat", "lon"]),
        with_cell("poi_id", 7),
        with_cell("poi_id", " p4-3"),
        with_cell("poi_id", "p0-3"),
        with_cell("poi_id", None),
        with_cell("city", BASE[0]),
        with_cell("city", TARGET.upper()),
        with_cell("timestamp", "03/04/2024 10:00"),
        with_cell("timestamp", "2024-02-30T10:00:00Z"),
        with_cell("timestamp", 1_700_000_000),
        with_cell("user_lat", None),
        with_cell("lat", [1, 2]),
    ],
)
def test_anything_doubtful_goes_to_the_general_reader(saved, clean, edit):
    assert read_plain(saved, edit(clean[0]), clean[1]) is None


def test_ids_are_found_and_ordered_as_text(saved):
    catalogue = saved.city(TARGET).catalogue
    known, others = catalogue.table["poi_id"].to_pylist(), ["zz", "p4-3x", "p4-3é", "", "p4-3a"]
    assert catalogue.find(pa.array([known[7], "zz"])).tolist() == [7, -1]
    everything = known + others
    order = catalogue.id_order(pa.chunked_array([known, others])).argsort()
    assert [everything[at] for at in order] == sorted(everything)
