"""Newcomers, discovery, and other recommenders' lists."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from chaml.flows.cli.main import main
from chaml_core.api import load_model, train
from chaml_core.data.samples import city_histories
from chaml_core.ingest.config import ReadConfig
from chaml_core.ingest.events import read_events
from chaml_core.ingest.lists import read_lists
from chaml_core.models.rules import arrivals, count_visits, routine
from chaml_core.runtime.errors import ChamlError
from chaml_core.serving.recommending import recommend_records
from chaml_core.serving.saved_model import SavedModel
from helpers import BASE, CUT, TARGET, city_of, quick_config, run_stages, visits_of


@pytest.fixture(scope="module")
def travels(events):
    """Every city has the same users, who come to the target city one after another."""
    number = events["user_id"].str.split("-").str[1].astype(int)
    arrives = pd.Timestamp("2024-01-01", tz="UTC") + pd.to_timedelta(number * 5, unit="D")
    return events.assign(user_id="u" + number.astype(str))[(events["city"] != TARGET) | (events["timestamp"] > arrives)]


@pytest.fixture(scope="module")
def folder(travels, tmp_path_factory):
    before = travels[travels["timestamp"] < "2024-03-20"]
    config = quick_config("steps=30", "samples.cut=2024-03-10", "transfer=maml", "roles.min_samples=10")
    return run_stages(tmp_path_factory.mktemp("travels"), before, config).saved_model.folder


def test_visits_elsewhere_are_what_the_table_says(travels):
    with read_events([travels], ReadConfig()) as log:
        rows = dict(city_histories(log.connection))[TARGET].to_pandas()
    assert (rows["earlier"] >= 10).any()
    for row in rows.itertuples():
        now = pd.Timestamp(row.time_us, unit="us", tz="UTC")
        away = travels[(travels["user_id"] == row.user_id) & (travels["city"] != TARGET) & (travels["timestamp"] < now)]
        away = away.sort_values("timestamp", ascending=False)[: None if row.earlier < 10 else 0]
        assert (row.elsewhere_visits, row.elsewhere_places) == (len(away), away["poi_id"].nunique())
        assert list(row.elsewhere_categories[: len(away)]) == away["category"].tolist()[:16]
        if len(away):
            assert row.elsewhere_hours_ago == pytest.approx((now - away["timestamp"].max()) / pd.Timedelta(hours=1))


def test_a_newcomers_list_follows_the_hour_the_position_and_other_cities_but_not_the_future(folder, travels):
    model, history = load_model(folder), travels[(travels["user_id"] == "u3") & (travels["city"] == BASE[0])]
    request = pd.DataFrame({"request_id": ["r"], "user_id": "u3", "city": TARGET, "timestamp": "2024-03-25T17:00Z"})
    earlier, place = history[history["timestamp"] < "2024-03-25"], travels[travels["city"] == TARGET].iloc[0]

    def scores(history, **changes):
        lists = model.recommend(history, request.assign(**changes), k=5, details=True)
        assert set(lists["source"]) == {"fallback"}
        return tuple(lists["score"])

    variants = [
        scores(earlier),
        scores(earlier[:0]),
        scores(earlier, timestamp="2024-03-25T05:00Z"),
        scores(earlier, user_lat=place["lat"], user_lon=place["lon"]),
    ]
    assert len(set(variants)) == 4
    assert len(history) > len(earlier) and scores(history) == variants[0]
    visits = earlier[["poi_id", "timestamp", "city"]].astype(str).to_dict("records")
    over_http = recommend_records(SavedModel(folder), [request.iloc[0].to_dict() | {"history": visits}], 5)
    assert over_http.columns["score"] == pytest.approx(variants[0], abs=1e-5)


def test_a_model_from_before_newcomers_were_learnt_keeps_its_rule_when_adapted(events, tmp_path):
    old = load_model(Path(__file__).parents[1] / "stored" / "format-3" / "relational")
    old.adapt(events[events["city"] == TARGET], tmp_path / "model")
    city = SavedModel(tmp_path / "model").city(TARGET)
    assert city.for_newcomers is not city


def test_the_models_own_lists_for_the_exported_requests_score_as_the_model_does(folder, travels, tmp_path):
    def run(*options):
        done = CliRunner().invoke(
            main, ["evaluate", str(tmp_path / "events.parquet"), "--model", str(folder), *options]
        )
        assert done.exit_code == 0, done.exception
        return done

    travels.to_parquet(tmp_path / "events.parquet")
    run("--export-requests", str(tmp_path / "requests.csv"))
    requests = pd.read_csv(tmp_path / "requests.csv")
    assert not {"poi_id", "lat", "category"} & set(requests)
    lists = load_model(folder).recommend(travels, tmp_path / "requests.csv")
    lists.drop(columns="rank").sample(frac=1, random_state=0).to_csv(tmp_path / "same.csv", sep=";", index=False)
    lists[lists["request_id"].isin(requests.query("traffic == 'known'")["request_id"])].to_parquet(
        tmp_path / "a.parquet"
    )

    done = run("--lists", str(tmp_path / "same.csv"), "--lists", f"model={tmp_path / 'a.parquet'}", "--json")
    figures = json.loads(done.stdout)["by_traffic"]
    counts = requests["traffic"].value_counts().to_dict()
    assert {kind: one["requests"] for kind, one in figures.items()} == counts | {
        "all": len(requests) - counts["discovery"]
    }
    for kind, one in figures.items():
        assert one["ndcg"] > 0.1 and one["rivals"]["same"]["ndcg"] == pytest.approx(one["ndcg"], abs=1e-3), kind
    assert figures["discovery"]["rivals"]["model"]["ndcg"] == 0 < figures["discovery"]["rivals"]["model"]["lead"]["low"]
    assert "count as misses" in done.stderr


def test_lists_go_by_rank_score_or_row_and_a_tie_counts_against_them():
    rows = pd.DataFrame({"Request ID": "r", "item_id": ["a", "b", "c"]})
    orders = [{}, {"Rank": [2, 0, 1], "score": 0}, {"score": [0.5, 0.5, 0.1]}]
    assert [read_lists(rows.assign(**one), ReadConfig()).tolist() for one in orders] == [
        [1, 2, 3],
        [3, 1, 2],
        [2, 2, 3],
    ]
    with pytest.raises(ChamlError, match="row 2 needs .* a number as its rank"):
        read_lists(rows.assign(rank=["1", "second", "3"]), ReadConfig())


def test_routine_and_arrivals_go_by_the_hour():
    rows = [("u", place, 24 * day + hour) for day in range(3) for place, hour in (("A", 8), ("B", 20))]
    city, _ = city_of(visits_of(*rows, ("v", "B", 21), ("w", "C", 33), ("x", "C", 56), ("u", "A", 80), ("u", "C", 92)))
    visits, places = city.visits, np.arange(3)
    morning_and_evening = visits.requests[6:8]
    lists = visits.place.new_tensor(places).expand(2, -1)
    assert routine(count_visits(city), visits, morning_and_evening, lists).argmax(1).tolist() == [0, 1]
    assert arrivals(count_visits(city), visits, morning_and_evening, lists).argmax(1).tolist() == [2, 1]


def test_one_city_trains_with_no_options(events, caplog):
    with caplog.at_level("INFO", "chaml"):
        model = train(events[events["city"] == BASE[0]], steps=30, samples={"cut": CUT})
    assert "adapted to its own events" in caplog.text
    assert model.metrics["test/full/ndcg_at_10"] > model.metrics["rules/popular/full/ndcg_at_10"]
