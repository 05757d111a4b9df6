"""Places open and close, and a city starts with no events."""

from itertools import compress

import pandas as pd
import pytest
import torch

from chaml_core.api import ChamlError
from chaml_core.serving.saved_model import SavedModel
from helpers import TARGET, VALID, last_requests, visits_of

EVERYTHING = 1000


@pytest.fixture(scope="module")
def places(events):
    """The target city's place table, the most visited first."""
    rows = events[events["city"] == TARGET]
    table = rows.drop_duplicates("poi_id").set_index("poi_id")[["city", "lat", "lon", "category"]]
    return table.loc[rows["poi_id"].value_counts().index[:20]].reset_index()


def offered(model, events):
    """To any of the target city's users, or to a stranger."""
    requests = last_requests(events, 100)
    requests = pd.concat([requests, requests.head(1).assign(user_id="stranger", request_id="stranger")])
    return set(model.recommend(events, requests, EVERYTHING)["poi_id"])


def test_a_place_table_alone_opens_and_closes_places_and_the_counts_stay(model, trained, events, places, tmp_path):
    opened = places.tail(1).assign(poi_id="a new one", name="Chez <Zoé>", category="bakery")
    table = pd.concat([places.assign(closed=places.index < 2), opened])
    adapted = model.adapt(places=table, export=tmp_path / "model")
    assert offered(adapted, events) == offered(model, events) - set(places["poi_id"][:2]) | {"a new one"}
    assert adapted.recommend(events, last_requests(events), candidates=places["poi_id"][:2].tolist()).empty
    (row,) = adapted.recommend(events, last_requests(events, 1), details=True, only_categories="Bakery").itertuples()
    assert (row.poi_id, row.name, row.category, row.lat) == ("a new one", "Chez <Zoé>", "bakery", opened["lat"].item())

    before, after = (SavedModel(folder).city(TARGET) for folder in (trained.saved_model.folder, tmp_path / "model"))
    for part in ("counts", "statistics", "weights"):
        torch.testing.assert_close(getattr(after, part), getattr(before, part), atol=0, rtol=0)
    public = sorted(set(places["poi_id"][2:]) & set(compress(before.catalogue.ids, before.catalogue.is_public)))
    common = {"k": EVERYTHING, "candidates": public}
    lists = [one.recommend(events, last_requests(events), **common) for one in (model, adapted)]
    pd.testing.assert_frame_equal(*lists, atol=1e-6)  # a longer list rounds its float32 sums differently


@pytest.mark.parametrize(
    ("column", "closed", "still_open"),
    [
        ("closed", ["TRUE", "yes", "1"], ["", "false", "0"]),
        ("Is Open", ["0", "no", "False"], ["1", "", "Y"]),
        ("date_closed", ["2021-03-04", "4/3/2021", "March 2021"], ["", "NULL", "2099-01-01"]),
        ("business_status", ["CLOSED_PERMANENTLY", "closed", "Temporarily closed"], ["OPERATIONAL", "open", ""]),
    ],
)
def test_the_usual_spellings_of_closed(model, events, places, tmp_path, column, closed, still_open):
    places.head(6).assign(**{column: closed + still_open}).to_csv(tmp_path / "places.csv", index=False, sep=";")
    adapted = model.adapt(places=tmp_path / "places.csv")
    assert offered(model, events) - offered(adapted, events) == set(places["poi_id"][:3])


def test_a_closure_holds_until_a_table_says_otherwise(model, events, places):
    first, everything = places["poi_id"][0], offered(model, events)
    closed = model.adapt(places=pd.DataFrame({"poi_id": [first], "closed": [True]}))
    assert everything - offered(closed, events) == {first}
    assert first not in offered(closed.adapt(places=places), events)
    assert first not in offered(closed.adapt(events[events["city"] == TARGET]), events)
    assert offered(closed.adapt(places=places.assign(closed=False)), events) == everything


def test_a_closure_by_id_reaches_a_city_that_got_no_events(model, events, places):
    table = events.loc[events["city"] == VALID, ["poi_id"]].drop_duplicates().assign(closed=False)
    table = pd.concat([table, places.head(1)[["poi_id"]].assign(closed=True)])
    adapted = model.adapt(events[events["city"] == VALID], places=table)
    assert offered(model, events) - offered(adapted, events) == {places["poi_id"][0]}


def test_a_word_that_says_neither_is_reported_and_closes_nothing(model, events, places, caplog):
    adapted = model.adapt(places=places.assign(closed="perhaps"))
    assert offered(adapted, events) == offered(model, events)
    assert "'perhaps' says neither open nor closed" in caplog.text


def test_recommending_with_a_newer_place_table_says_what_the_model_lacks(model, events, places, caplog):
    table = pd.concat([places.assign(closed=places.index == 0), places.tail(1).assign(poi_id="a new one")])
    model.recommend(events, last_requests(events), places=table)
    assert "places that the model lacks, and does not offer: 1, such as 'a new one'" in caplog.text
    assert f"closes places that the model still offers: 1, such as '{places['poi_id'][0]}'" in caplog.text


@pytest.mark.parametrize("count", [0, 1, 30])
def test_a_city_needs_no_events_and_a_users_history_counts_there(model, count):
    table = visits_of(*(("u", letter, 0) for letter in "ABCDEFGHIJKLMNOPQRST"))[["city", "poi_id", "lat", "lon"]]
    events = visits_of(*((f"u{number % 4}", "ABC"[number % 3], number) for number in range(count)))
    adapted = model.adapt(events if count else None, places=table)
    history = visits_of(*((user, place, 24 * day) for day in range(6) for user, place in ("aF", "bQ")))
    requests = pd.DataFrame({"user_id": [*"abc"], "request_id": [*"abc"], "city": "Town", "timestamp": "2024-01-08"})
    lists = adapted.recommend(history, requests, k=20).groupby("request_id")
    assert lists.size().tolist() == [20, 20, 20]
    assert lists["source"].first().tolist() == ["model", "model", "fallback"]
    assert lists["poi_id"].first().tolist()[:2] == ["F", "Q"]


def test_adapting_to_nothing_is_refused(model, places):
    with pytest.raises(ChamlError, match="nothing to adapt to"):
        model.adapt()
    with pytest.raises(ChamlError, match="(?i)no row|cannot be used|dropped"):
        model.adapt(places=pd.DataFrame({"poi_id": ["never seen"], "closed": [True]}))
