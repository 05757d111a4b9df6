"""Compares recommendations with those that a release gave."""

import pandas as pd
import pytest

LIST_COLUMNS = ["request_id", "rank", "poi_id", "score", "source"]
SCORE_TOLERANCE = 1e-3  # float32 sums differ between processors


def assert_same_lists(found, recorded):
    """Places may change ranks, or cross the end of the list, only where their scores are too close to call."""
    found, recorded = pd.DataFrame(found), pd.DataFrame(recorded)
    assert list(found.columns[: len(LIST_COLUMNS)]) == LIST_COLUMNS  # a CSV may be read by position
    exact = ["request_id", "rank", "source"]
    assert found[exact].to_numpy().tolist() == recorded[exact].to_numpy().tolist()
    assert found["score"].tolist() == pytest.approx(recorded["score"].tolist(), abs=SCORE_TOLERANCE)

    for request, rows in found.groupby("request_id"):
        then = recorded[recorded["request_id"] == request].set_index("poi_id")["score"]
        assert rows["poi_id"].is_unique
        order = list(zip(-rows["score"], rows["poi_id"], strict=True))
        assert order == sorted(order), f"{request}: equal scores go by place id"
        assert set(rows["poi_id"]) & set(then.index), f"{request}: no place is the same"
        for place, score in zip(rows["poi_id"], rows["score"], strict=True):
            assert score == pytest.approx(then.get(place, then.iloc[-1]), abs=SCORE_TOLERANCE), f"{request}: {place}"
