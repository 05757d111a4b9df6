"""From one night to the next: refreshing, the steady plan, and watching the score."""

import numpy as np
import pandas as pd
import pytest

from chaml.tasks.tracking.runs import metric_name
from chaml_core.api import load_model
from chaml_core.evaluation.intervals import paired_difference
from chaml_core.ingest.config import ReadConfig
from chaml_core.pipeline.config import make_config
from chaml_core.pipeline.dataset import read_dataset
from chaml_core.pipeline.event_tables import read_event_tables
from chaml_core.pipeline.later_events import CityScore
from chaml_core.pipeline.monitoring import Change, ScoreWatch, rank_new_events
from chaml_core.pipeline.refreshing import Refresh
from chaml_core.pipeline.served_cities import dropped_after, missing_place_tables, model_without
from chaml_core.pipeline.stage import Runner
from chaml_core.pipeline.training import Pipeline
from chaml_core.serving.saved_model import SavedModel
from chaml_core.storage.cache import Cache
from helpers import BASE, TARGET, last_requests, visits_of


@pytest.fixture
def runner(tmp_path):
    return Runner(Cache(tmp_path / "cache"))


@pytest.fixture
def champion(trained):
    return SavedModel(trained.saved_model.folder)


def a_day_more(events, city, count=30):
    rows = events[events["city"] == city].tail(count)
    return rows.assign(timestamp=events["timestamp"].max() + pd.to_timedelta(2 * np.arange(1, count + 1), unit="min"))


def test_a_refresh_refits_only_the_cities_that_changed_and_adds_new_ones(champion, model, events, runner, tmp_path):
    opened = a_day_more(events, TARGET).assign(
        poi_id="just opened", lat=lambda rows: rows["lat"].iloc[0], lon=events["lon"].iloc[-1]
    )
    town = visits_of(*((f"u{number % 5}", "ABC"[number % 3], number) for number in range(12)))
    trip = town.assign(city="Passed through", lat=10.0, user_id=town["user_id"].replace("u4", "u0"))
    log = pd.concat([events, opened, town, trip])
    refresh = Refresh(champion, tables := read_event_tables(runner, [log], ReadConfig()))
    assert (refresh.updated, refresh.added, refresh.events_gained) == (
        [TARGET],
        ["Town"],
        30 + 12 + 12,
    ) and refresh.has_news
    assert len(rank_new_events(champion, tables, refresh.updated)) == len(opened)

    refresh.write(tmp_path / "model")
    fresh = SavedModel(tmp_path / "model")
    rewritten = {path.rpartition("/")[0] for path, _ in fresh.manifest.files.items() - champion.manifest.files.items()}
    assert rewritten == {fresh.manifest.cities[city] for city in (TARGET, "Town")}
    assert fresh.manifest.learnt_until_us == champion.manifest.learnt_until_us
    lists = load_model(fresh.folder).recommend(log, last_requests(events), k=100)
    assert "just opened" in set(lists["poi_id"])
    pd.testing.assert_frame_equal(lists, model.adapt(log).recommend(log, last_requests(events), k=100), atol=1e-5)
    assert not Refresh(fresh, read_event_tables(runner, [log[::-1]], ReadConfig())).has_news


def test_the_training_events_are_no_news_and_a_closure_is(champion, events, runner, tmp_path):
    assert not Refresh(champion, read_event_tables(runner, [events], ReadConfig())).has_news
    closed = events[events["city"] == TARGET].head(1)[["city", "poi_id"]].assign(closed=True)
    closed.to_csv(tmp_path / "places.csv", index=False)
    refresh = Refresh(champion, read_event_tables(runner, [events], ReadConfig(places=str(tmp_path / "places.csv"))))
    refresh.write(tmp_path / "model")
    places = SavedModel(tmp_path / "model").places(TARGET).to_pandas()
    assert (refresh.updated, places["poi_id"][places["closed"]].tolist()) == ([TARGET], closed["poi_id"].tolist())


def test_a_city_with_few_users_is_served_only_from_a_place_table_and_loses_the_counts_of_lost_events(
    champion, events, runner, tmp_path
):
    town = visits_of(*((f"u{number % 2}", "ABC"[number % 3], number) for number in range(12)))
    town[["city", "poi_id", "lat", "lon"]].drop_duplicates().to_csv(tmp_path / "places.csv", index=False)
    with_table = ReadConfig(places=str(tmp_path / "places.csv"))
    Refresh(champion, read_event_tables(runner, [pd.concat([events, town])], with_table)).write(tmp_path / "listed")
    listed, tables = SavedModel(tmp_path / "listed"), read_event_tables(runner, [events], ReadConfig())
    Refresh(listed, tables).write(tmp_path / "emptied")
    visits = [model.city("Town").counts["visits"].sum() for model in (listed, SavedModel(tmp_path / "emptied"))]
    assert visits == [12, 0]
    assert [finding.city for finding in missing_place_tables(listed, tables, [])] == ["Town"]


def test_a_dropped_area_that_was_grouped_from_coordinates_stays_out(events, runner):
    log, config = events.drop(columns="city"), make_config({"steps": 1, "transfer": "none"})
    first = read_dataset(runner, [log], config)
    champion = SavedModel(Pipeline(runner, first, config).saved_model.folder)
    city, *others = first.tables.cities
    dropped = dropped_after(champion, {}, [city], [])
    renamed = {"An earlier name": dropped[city]}
    later = read_dataset(runner, [log], config, champion=model_without(champion, [city]), dropped=renamed)
    assert later.tables.cities == others


def test_a_night_with_few_new_events_keeps_the_cut_the_roles_and_the_starting_weights(events, runner):
    config = make_config({"steps": 4, "meta": {"validations": 1}, "relational": {"episodes": 4, "hidden": 16}})
    first = Pipeline(runner, read_dataset(runner, [events], config), config)
    assert not first.initial_weights.entry.reused

    log = pd.concat([events, *(a_day_more(events, city, 20) for city in first.plans)])
    second = Pipeline(runner, read_dataset(runner, [log], config, earlier=first.dataset.plan), config)
    assert read_dataset(runner, [log], config).plan.cut_us > second.dataset.plan.cut_us == first.dataset.plan.cut_us
    assert second.initial_weights.entry.reused and all(teacher.reused for teacher in second.teachers.values())
    assert SavedModel(second.saved_model.folder).manifest.last_event_us == log["timestamp"].max().value // 1000

    (target,) = first.dataset.plan.named("target")
    rows = events[events["city"] == target]
    log = pd.concat([log, *(rows.assign(user_id=rows["user_id"] + copy) for copy in "abc")])
    steady, afresh = (read_dataset(runner, [log], config, earlier=plan).plan for plan in (second.dataset.plan, None))
    assert (steady.cut_us, steady.later_events) == (afresh.cut_us, 0)
    assert steady.named("target") == [target] != afresh.named("target")


def ranks_in(city, share_right, count, seed=0):
    right = np.random.default_rng(seed).random(count) < share_right
    return pd.DataFrame({"city": city, "user_id": np.arange(count) // 2, "model/full": np.where(right, 1, np.inf)})


def falls_after(*windows):
    usual = {"Easy": 0.7, "Hard": 0.3}
    watch = ScoreWatch.starting_from({c: CityScore(requests=1000, ndcg=n, best_rule=0) for c, n in usual.items()})
    found = []
    for ranks in windows:
        watch, falls = watch.after(ranks)
        found += [(fall.city, fall.serious) for fall in falls]
    return found


def test_only_a_clear_fall_is_flagged():
    assert falls_after(*(ranks_in("Hard", 0.3, 50, seed) for seed in range(200))) == []
    assert falls_after(ranks_in("New", 0.0, 1000), ranks_in("Easy", 0.68, 1000)) == []
    assert falls_after(pd.concat([ranks_in("Easy", 0.72, 3000), ranks_in("Hard", 0.1, 300)])) == [("Hard", True)]
    hours = [ranks_in("Easy", 0.4, 20, seed) for seed in range(10)]
    assert (falls_after(*hours[:9]), falls_after(*hours)) == ([], [(None, True), ("Easy", True)])


def test_the_interval_of_a_change_agrees_with_a_bootstrap_over_users():
    rng = np.random.default_rng(0)
    user = np.sort(rng.integers(300, size=3000))
    rows = pd.DataFrame({"user_id": user, "change": rng.normal(-0.2, 0.3, 300)[user] + rng.normal(0, 0.3, 3000)})
    change = Change().updated_with(rows[user < 100]).updated_with(rows[user >= 100])
    expected = paired_difference(rows["change"].to_numpy(), user)
    assert (change.mean, change.high) == (pytest.approx(expected.mean), pytest.approx(expected.high, abs=0.003))


def test_cities_keep_names_of_their_own_in_mlflow():
    from mlflow.utils.validation import _validate_metric_name

    cities = ["São Paulo", "東京", "../x", "St. Louis", "St, Louis", "a" * 300, "a" * 301, *BASE]
    names = [metric_name(city) for city in cities]
    assert len(set(names)) == len(cities) and names[0] == cities[0]
    for name in names:
        _validate_metric_name(f"monitor/cities/{name}/ndcg_at_10")
