"""A list with controls is the full ranking, less the places that fail one."""

import json

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st
from pyproj import Geod

from chaml.flows.cli.main import main
from chaml_core.api import load_model
from chaml_core.data.simulator import CATEGORIES
from helpers import TARGET, last_requests, quick_config, run_stages

EVERYTHING = 1000
IDS = [*(f"p4-{number}" for number in range(60)), "mine", "nowhere"]
CONTROLS = st.fixed_dictionaries(
    {},
    optional={
        "candidates": st.lists(st.sampled_from(IDS), max_size=45, unique=True),
        "exclude": st.lists(st.sampled_from(IDS), max_size=45, unique=True),
        "only_categories": st.lists(st.sampled_from([*CATEGORIES, "BAR", "den"]), max_size=6, unique=True),
        "within_km": st.floats(0.1, 12),
        "new_only": st.booleans(),
    },
)


@pytest.fixture(scope="module")
def history(events):
    """Every other user also went to a place that the model lacks."""
    rows = events[events["city"] == TARGET]
    own = rows.groupby("user_id").head(1)[::2].assign(poi_id="mine", category="den")
    return pd.concat([own.assign(timestamp=own["timestamp"] - pd.Timedelta(hours=1)), rows])


@pytest.fixture(scope="module")
def requests(events):
    """With a position and without, and one of a user with no history."""
    rows = last_requests(events, 6).reset_index(drop=True)
    rows.loc[[1, 2], ["user_lat", "user_lon"]] = np.nan
    rows.loc[5, "user_id"] = "stranger"
    return rows


@pytest.fixture(scope="module", params=["relational", "din", "relational shortlist"])
def ranked(request, events, history, requests, tmp_path_factory):
    """A model, whether it scores all places, and each request's full ranking."""
    recommender, *shortlist = request.param.split()
    config = quick_config(f"recommender={recommender}", f"ranking.shortlist={10 if shortlist else 500}")
    model = load_model(run_stages(tmp_path_factory.mktemp("run"), events, config).saved_model.folder)
    full = model.recommend(history, requests, EVERYTHING, details=True)
    assert len(set(full["poi_id"]) & set(IDS)) > 30
    assert "mine" in set(full["poi_id"])
    assert set(full["source"]) == {"model", "fallback"}
    return model, not shortlist, full


def judged(places, request, history, controls):
    """Whether each place surely meets the controls, and whether it may: distances are known to within a metre."""
    earlier = history[(history["user_id"] == request.user_id) & (history["timestamp"] < request.timestamp)]
    meets = ~places["poi_id"].isin(controls.get("exclude", []))
    if "candidates" in controls:
        meets &= places["poi_id"].isin(controls["candidates"])
    if "only_categories" in controls:
        meets &= places["category"].isin([name.lower() for name in controls["only_categories"]])
    if controls.get("new_only"):
        meets &= ~places["poi_id"].isin(earlier["poi_id"])
    origin = earlier[["lon", "lat"]].iloc[-1] if np.isnan(request.user_lat) else (request.user_lon, request.user_lat)
    km = Geod(ellps="WGS84").inv(*np.tile(origin, (len(places), 1)).T, places["lon"], places["lat"])[2] / 1000
    np.testing.assert_allclose(places["distance_km"], km, atol=0.002)
    radius = controls.get("within_km", np.inf)
    return meets & (km <= radius - 0.001), meets & (km <= radius + 0.001)


@settings(max_examples=30)
@given(controls=st.lists(CONTROLS, min_size=6, max_size=6), k=st.integers(1, 15))
def test_a_list_meets_its_controls_in_the_order_of_the_full_ranking(ranked, history, requests, controls, k):
    model, scores_all, full = ranked
    lists = model.recommend(history, requests.join(pd.DataFrame(controls)), k)
    for request, asked in zip(requests.itertuples(), controls, strict=True):
        places, found = (rows[rows["request_id"] == request.request_id] for rows in (full, lists))
        surely, possibly = judged(places, request, history, asked)
        assert set(found["poi_id"]) <= set(places["poi_id"][possibly])
        assert min(k, surely.sum()) <= len(found) <= k
        assert found["rank"].tolist() == list(range(1, len(found) + 1)) and found["score"].is_monotonic_decreasing
        np.testing.assert_allclose(found["score"], places.set_index("poi_id")["score"][found["poi_id"]], atol=1e-4)
        if scores_all and surely.equals(possibly):
            np.testing.assert_allclose(found["score"], places["score"][surely][:k], atol=1e-4)


def test_given_candidates_are_all_scored_however_small_the_shortlist(ranked, history, requests):
    model, _, full = ranked
    best = full[full["poi_id"].isin(IDS[:40])].groupby("request_id").head(3)
    assert model.recommend(history, requests, 3, candidates=IDS[:40])["poi_id"].tolist() == best["poi_id"].tolist()


def test_an_empty_list_and_its_likely_cause_are_told(model, history, requests, caplog):
    assert model.recommend(history, requests, only_categories="cafes", candidates=["nowhere"]).empty
    for note in ("no place qualifies: 6", "no category 'cafes'. Did you mean 'cafe'", "such as 'nowhere'"):
        assert note in caplog.text
    assert model.recommend(history, requests.tail(1).drop(columns=["user_lat", "user_lon"]), within_km=5).empty
    assert "neither a position nor an earlier visit: 1" in caplog.text


def test_flags_hold_for_all_requests_together_with_their_own_columns(trained, model, history, requests, tmp_path):
    history.to_csv(tmp_path / "history.csv", index=False)
    requests.assign(exclude=json.dumps(IDS[:9])).to_csv(tmp_path / "requests.csv", index=False)
    files = [f"--{name}={tmp_path / name}.csv" for name in ("history", "requests", "out")]
    flags = ["--new-only", "--within-km=6", "--only-categories=bar", '--only-categories=["cafe", "gym"]', "--details"]
    flags += ["--exclude=p4-20", f"--candidates={json.dumps(IDS[:50])}"]
    done = CliRunner().invoke(main, ["recommend", f"--model={trained.saved_model.folder}", *files, *flags])
    assert done.exit_code == 0, done.output
    controls = {"new_only": True, "within_km": 6, "only_categories": ["bar", "cafe", "gym"], "candidates": IDS[:50]}
    expected = model.recommend(history, requests, details=True, exclude=[*IDS[:9], "p4-20"], **controls)
    assert 5 < len(expected) < 60
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "out.csv"), expected.assign(name=np.nan), atol=1e-5)
