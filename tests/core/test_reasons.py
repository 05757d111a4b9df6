"""A reason is a fact of the request, and one that raises the score."""

import re

import pandas as pd
import pytest
import torch

from chaml_core.models import rules
from chaml_core.ranking.ranker import FallbackRanker, RuleRanker
from chaml_core.ranking.reasons import NO_REASON, USUAL_HOUR, reasons
from helpers import TARGET, city_of, last_requests, visits_of

# The user has breakfast at B, has been to the next door C twice, and asks at breakfast time. Z is far and crowded.
OWN = [("a", "B", 24 * day + 8) for day in range(5)] + [("a", "C", 20), ("a", "C", 44), ("a", "B", 24 * 5 + 8)]
OTHERS = [(f"u{user}", "z", user) for user in range(30)] + [("u0", place, 40) for place in "ADwxy"]


def reasons_for(ranker_of):
    city, catalogue = city_of(visits_of(*OWN, *OTHERS))
    ranker, request = ranker_of(catalogue, rules.count_visits(city)), city.visits.requests[len(OWN) - 1 : len(OWN)]
    places = torch.tensor([catalogue.row_of_id[place] for place in "BCAzy"])
    km = (catalogue.places.xy[places] - city.visits.origin(request)).norm(dim=1).tolist()
    return dict(zip("BCAzy", reasons(ranker, city.visits, request, places, km), strict=True))


def own_visits(hours_apart):
    def rule(counts, visits, requests, places):
        scores = torch.zeros(places.shape)
        for row, (start, end) in enumerate(zip(requests.start, requests.end, strict=True)):
            apart = (visits.requests.local_time[start:end] - requests.local_time[row]) / 3.6e9 % 24
            counted = visits.place[start:end][torch.minimum(apart, 24 - apart) <= hours_apart]
            scores[row] = (places[row, :, None] == counted).sum(1)
        return scores

    return lambda catalogue, counts: RuleRanker(catalogue, counts, rule)


def test_the_hour_is_a_reason_only_for_a_ranker_that_reads_it():
    nothing = dict.fromkeys("BCAzy", NO_REASON)
    assert reasons_for(own_visits(1)) == nothing | {"B": USUAL_HOUR}
    by_count = {"B": "you have been here 5 times", "C": "you have been here 2 times"}
    assert reasons_for(own_visits(12)) == nothing | by_count


def test_a_ranker_that_ignores_the_history_never_cites_it():
    near = dict.fromkeys("BCA", "near your last place")
    assert reasons_for(FallbackRanker) == near | {"z": "popular in this city", "y": NO_REASON}


def test_details_add_columns_that_are_true_and_change_no_list(model, events):
    requests = last_requests(events)
    lists = model.recommend(events, requests, details=True)
    assert list(lists.columns[5:]) == ["name", "category", "lat", "lon", "distance_km", "reason", "probability"]
    pd.testing.assert_frame_equal(lists.iloc[:, :5], model.recommend(events, requests))
    rows = events[events["city"] == TARGET]
    places, asked_at = rows.drop_duplicates("poi_id").set_index("poi_id"), requests.set_index("request_id")["timestamp"]
    for row in lists.itertuples():
        assert [row.category, row.lat, row.lon] == pytest.approx(
            list(places.loc[row.poi_id, ["category", "lat", "lon"]])
        )
        own = rows[(rows["user_id"] == row.request_id) & (rows["timestamp"] < asked_at[row.request_id])]
        visits = (own["poi_id"] == row.poi_id).sum()
        if stated := re.fullmatch(r"you have been here (before|\d+)( times)?", row.reason):
            assert visits == int(stated[1].replace("before", "1"))
        assert visits >= 3 or row.reason != USUAL_HOUR
        assert row.distance_km <= 2 or row.reason != "near you"
    assert lists["reason"].nunique() >= 4


def test_a_long_list_is_explained_in_calls_of_bounded_size():
    """Each visited place is scored against a copy of the history. That must not be done for every pair of places."""
    rows = [("a", f"P{number % 600}", number) for number in range(1200)]
    city, catalogue = city_of(visits_of(*rows))
    sizes = []

    def counting(counts, visits, requests, places):
        sizes.append((places.numel(), len(visits)))
        return rules.revisit(counts, visits, requests, places)

    ranker, request = RuleRanker(catalogue, rules.count_visits(city), counting), city.visits.requests[-1:]
    found = reasons(ranker, city.visits, request, torch.arange(600), [9.0] * 600)
    assert found[catalogue.row_of_id["P598"]] == "you have been here 2 times"
    assert sum(pairs for pairs, _ in sizes) < 50 * 600
    assert max(visits for _, visits in sizes) < 20_000
