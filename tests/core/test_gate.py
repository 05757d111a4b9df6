from dataclasses import replace

import pandas as pd
import pyarrow as pa
import pytest

from chaml_core.data.forgotten import ForgottenUsers
from chaml_core.evaluation.ranks import METHODS, PROTOCOLS
from chaml_core.pipeline.config import GateConfig
from chaml_core.pipeline.dataset import read_dataset
from chaml_core.pipeline.gate import decide, holds_forgotten_user, judge
from chaml_core.pipeline.later_events import requests_a_city, sampled_requests
from chaml_core.pipeline.training import Pipeline
from chaml_core.serving.saved_model import SavedModel
from helpers import BASE, CUT, TARGET, quick_config, run_stages


def ranks(model, rule, champion, count=200, city="A"):
    columns = {
        f"{method}/{protocol}": model if method == "model" else rule for method in METHODS for protocol in PROTOCOLS
    }
    table = pd.DataFrame({"user_id": range(count), "champion/full": champion, **columns}).astype(float)
    return table.assign(city=city)


@pytest.mark.parametrize(
    ("cities", "has_champion", "promote", "reason"),
    [
        ([ranks(1, 3, 1)], True, True, "+0.500 over the rule popular and +0.000 over the champion"),
        ([ranks([1] * 199 + [3], 7, 1)], True, False, "trails the champion by 0.0025"),
        ([ranks(3, 7, 1)], True, False, "trails the champion by 0.5 "),
        ([ranks(3, 3, 7)], True, False, "does not beat the rule"),
        ([ranks(1, 3, 7, count=199)], True, False, "too few fresh requests: 199"),
        ([], True, False, "too few fresh requests: 0"),
        ([ranks(1, 3, None, count=5)], False, True, "too little data to judge it: 5 requests"),
        ([], False, True, "too little data to judge it: there is no held-out request"),
        ([ranks(1, 3, None)], False, True, "+0.500 over the rule popular, and there was no champion"),
        ([ranks(3, 1, None)], False, True, "no champion, though it does not beat the rule"),
        ([ranks(1, 7, 3, count=900), ranks(3, 7, 1, city="B")], True, False, "it harms B"),
        ([ranks(1, 7, 3, count=900), ranks(3, 7, 1, count=50, city="B")], True, True, "over the champion"),
        ([ranks(1, 7, 3), ranks([1, 3] * 96 + [3] * 8, 7, [3, 1] * 96 + [1] * 8, city="B")], True, True, "over the"),
    ],
)
def test_decisions(cities, has_champion, promote, reason):
    decision = decide(cities, 0, GateConfig(), has_champion=has_champion)
    assert (decision.promote, bool(decision.remedy)) == (promote, not promote)
    assert reason in decision.reason


@pytest.mark.parametrize(("missed", "promote"), [(3, True), (5, False)])
def test_only_to_replace_weights_that_hold_a_forgotten_user_may_new_ones_trail_within_the_margin(missed, promote):
    cities = [ranks([1] * (200 - missed) + [3] * missed, 7, 1)]
    decision = decide(cities, 0, GateConfig(), has_champion=True, may_trail=True)
    assert decision.promote == promote and "forgotten user" in decision.reason


@pytest.mark.parametrize(("city", "holds"), [(BASE[0], True), (TARGET, False), ("nowhere", False)])
def test_the_weights_hold_only_forgotten_users_of_base_cities(trained, events, city, holds):
    champion, user = SavedModel(trained.saved_model.folder), [*events["user_id"][events["city"] == city], "nobody"][0]
    forgotten, erased = ForgottenUsers().including([user]), events[events["user_id"] != user]
    for log in (events, erased):
        assert holds_forgotten_user(champion, read_dataset(trained.runner, [log], trained.config, forgotten)) == holds
    assert not holds_forgotten_user(champion, read_dataset(trained.runner, [erased], trained.config))


def requests_from(events, time):
    return ((events["timestamp"] >= time) & (events.groupby(["city", "user_id"]).cumcount() > 0)).sum()


@pytest.fixture(scope="module")
def untrained(trained):
    return Pipeline(trained.runner, trained.dataset, quick_config("steps=1"))


def test_a_rerun_on_the_same_events_wins_or_loses_on_its_figures_in_all_cities(trained, untrained, events):
    good, poor = (SavedModel(run.saved_model.folder) for run in (trained, untrained))
    won, lost, tied = judge(trained, poor), judge(untrained, good), judge(trained, good)
    assert (won.promote, lost.promote, tied.promote) == (True, False, True)
    assert won.score.requests == requests_from(events, CUT) and list(won.cities) == list(good.manifest.cities)
    assert (
        won.lead_over_champion.mean == pytest.approx(-lost.lead_over_champion.mean) and won.lead_over_champion.low > 0
    )
    # The champion's refit saw every answer. Had it been tested in place of its starting weights, it would lead.
    assert tied.lead_over_champion.mean == 0


def test_neither_weights_were_trained_on_the_requests(trained, events, tmp_path):
    later = "2024-04-15T00:00:00Z"
    run = run_stages(tmp_path, events, quick_config("steps=1", f"samples.cut={later}"))
    assert judge(trained, SavedModel(run.saved_model.folder)).score.requests == requests_from(events, later)
    assert judge(run, SavedModel(trained.saved_model.folder)).score.requests == requests_from(events, later)


def test_a_model_is_refused_if_a_city_was_added_or_dropped_while_it_trained(trained):
    champion, plan = SavedModel(trained.saved_model.folder), trained.dataset.plan.model_copy(deep=True)
    next(city for city in plan.cities if city.name == BASE[0]).role = "unused"
    lacking = Pipeline(trained.runner, replace(trained.dataset, plan=plan), quick_config("steps=1"))
    for decision in (judge(lacking, champion), judge(trained, champion, dropped=[BASE[0]])):
        assert not decision.promote and f"such as '{BASE[0]}'" in decision.reason


@pytest.mark.parametrize(("cities", "most"), [(0, 1000), (16, 1000), (50, 400), (115, 200)])
def test_many_cities_each_give_fewer_requests(cities, most):
    histories = pa.table({"time_us": range(3000), "earlier": [1] * 3000})
    asked, _ = sampled_requests("Lyon", histories, 999, requests_a_city(cities, 20_000, 200))
    assert (asked.sum(), asked[:1000].sum()) == (most, 0)
