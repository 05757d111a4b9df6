from dataclasses import replace
from datetime import datetime

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats

from chaml_core.evaluation import ranks
from chaml_core.evaluation.calibration import Reliability
from chaml_core.evaluation.ranks import rank_answers, sampled_lists
from chaml_core.evaluation.summary import summarise
from chaml_core.models.base import Recommender
from chaml_core.models.rules import RULES, count_visits
from chaml_core.pipeline.finishing import example_in
from chaml_core.ranking.city_model import CityModel
from chaml_core.reports.results_table import conclusion
from chaml_core.reports.training_report import AboutRun, render_report
from chaml_core.runtime.errors import ChamlError
from helpers import (
    CUT,
    TARGET,
    city_of,
    fitted,
    open_pipeline,
    quick_config,
    ranks_of,
    samples_of,
    visits_of,
)


class FixedScores:
    """A recommender that gives each place of the catalogue one score, and any other place the lowest."""

    hardware, pairs_at_once = Recommender.hardware, Recommender.pairs_at_once
    ranks_newcomers = False

    def __init__(self, scores):
        self.table = torch.tensor([*scores, -1e9])

    def inputs(self, statistics, visits, requests, candidates):
        return candidates.clamp(max=len(self.table) - 1)

    def scorer(self, weights):
        return self.table.__getitem__


def fixed_model(scores):
    city, catalogue = city_of(visits_of(*[("someone", place, hour) for hour, place in enumerate(scores)]))
    recommender = FixedScores([scores[place] for place in catalogue.table["poi_id"].to_pylist()])
    return CityModel(catalogue, count_visits(city), "Town", recommender, {}, {}, 0, shortlist=10_000)


def ranks_of_last_visits(model, histories):
    rows = [(f"u{user:05}", place, hour) for user, places in enumerate(histories) for hour, place in enumerate(places)]
    samples, _ = samples_of(visits_of(*rows))
    return rank_answers(model, samples, samples["earlier"].to_numpy() == len(histories[0]) - 1)


def test_visited_places_stay_in_the_ranking_whatever_the_answer():
    ranks = ranks_of_last_visits(fixed_model({"A": 0.8, "B": 0.9, "C": 0.1}), ["ABAA", "ABAC"])
    assert ranks.requests["model/full"].tolist() == [2, 3]
    assert ranks.requests["is_revisit"].tolist() == [True, False]


def test_an_answer_outside_the_catalogue_is_a_miss():
    model = fixed_model({chr(65 + number): -number for number in range(20)})
    summary = summarise([ranks_of_last_visits(model, ["A" + answer for answer in "ABCRSTwxyz"])])
    assert (summary.overall.requests, summary.overall.metrics["full"]["model"]["hr_at_10"]) == (10, 0.3)
    assert summary.overall.metrics["sampled"]["model"]["hr_at_10"] == 0.3
    assert (summary.answer_coverage, summary.catalogue_coverage["model"]) == (0.6, 0.5)


def test_sampled_figures_are_biased_upward_and_have_their_own_names():
    model = fixed_model({f"P{number:04}": -number for number in range(1000)})
    flat = summarise([ranks_of_last_visits(model, [["P0999", "P0059"]] * 1000)]).flat()
    assert flat["test/full/hr_at_10"] == 0
    at_most_nine_ahead = stats.hypergeom.cdf(9, 998, 59, 100)
    assert flat["test/sampled/hr_at_10"] == pytest.approx(at_most_nine_ahead, abs=0.02)


def test_negatives_are_distinct_and_from_outside_the_history():
    model = fixed_model({f"P{number:04}": 0 for number in range(150)})
    samples, _ = samples_of(visits_of(*[("u", f"P{hour:04}", hour) for hour in range(60)]))
    lists, is_real = sampled_lists("Town", 150, model.catalogue.encode(samples), torch.tensor([10, 59]))
    assert is_real.sum(1).tolist() == [101, 91]
    assert len(lists[0].unique()) == 101
    assert lists[0, 0] == 10 < lists[0, 1:].min()
    assert sorted(lists[1, is_real[1]].tolist()) == list(range(59, 150))


def test_every_model_seed_and_order_of_cities_gets_the_same_negatives(trained, events, tmp_path):
    other = open_pipeline(tmp_path, events[::-1], quick_config("recommender=din", "seed=2"))
    first, second = (ranks_of(run) for run in (trained, other))
    assert first.facts.candidate_digest == second.facts.candidate_digest
    assert first.requests["markov/sampled"].equals(second.requests["markov/sampled"])


@pytest.mark.parametrize(
    ("rule", "order"), [("popular", "DABCK"), ("nearest", "BACDK"), ("revisit", "BKDAC"), ("markov", "CDABK")]
)
def test_rules_rank_as_worked_out_on_paper(rule, order):
    city, catalogue = city_of(visits_of(*[("v", place, hour) for hour, place in enumerate("DDDAABCK")]))
    visits = catalogue.encode(samples_of(visits_of(("u", "K", 0), ("u", "B", 1), ("u", "A", 2)))[0]).visits
    if rule == "nearest":  # A and C are equally far
        visits = replace(visits, places=replace(visits.places, xy=(visits.places.xy * 100).round()))
    scores = RULES[rule](count_visits(city), visits, visits.requests[2:], torch.arange(5)[None])
    assert "".join("ABCDK"[place] for place in scores[0].argsort(descending=True)) == order


def test_a_shortlist_keeps_the_users_own_places_and_their_scores(trained):
    model = fitted(trained, TARGET)
    samples = trained.cities[TARGET].samples()
    whole, short = (
        rank_answers(m, samples, samples["is_test"].to_numpy()).requests for m in (model, replace(model, shortlist=25))
    )
    assert (short["model/full"] <= whole["model/full"])[whole["is_revisit"]].all()
    assert np.isinf(short["model/full"]).sum() > np.isinf(whole["model/full"]).sum()


def test_a_saved_model_is_tested_only_on_events_later_than_its_own(model, events):
    with pytest.raises(ChamlError, match="no later event.*the time that the model was trained on"):
        model.evaluate(events)
    later = events[(events["city"] == TARGET) & (events["timestamp"] >= CUT)]
    later = later.assign(timestamp=later["timestamp"] + pd.Timedelta(days=70))
    assert model.evaluate(pd.concat([events, later]))["test/requests"] == len(later)


def test_the_report_opens_with_the_verdict_and_keeps_names_as_text(trained):
    name, ranks = "<script>$x^$ 東京", ranks_of(trained)
    ranks.facts.name = name
    example = example_in(trained.tests[TARGET]).model_copy(update={"city": name})
    record, summary = (
        trained.initial_weights.history.model_copy(update={"cities": [name, "b", "c"]}),
        summarise([ranks]),
    )
    about = AboutRun("a run", datetime(2026, 5, 1, 3), "models:/chaml/4 was promoted.")
    settings = quick_config(f"label={name}").as_json()
    reliability = Reliability(requests=[300, 100], predicted=[0.1, 0.8], observed=[0.1, 0.6])
    page = render_report(about, settings, summary, record, {name: 0.5}, None, example, reliability, [name])
    assert "calibration error is 0.050" in page
    assert f"<h1>{summary.overall.verdict}</h1>" in page
    assert (page.count("<svg"), page.count("<script"), page.count("&lt;script&gt;$x^$ 東京")) == (7, 0, 8)
    for text in (
        about.verdict,
        "2026-05-01 03:00 UTC",
        f"step {record.best_step} was kept",
        "</i>: The city&#39;s most",
    ):
        assert text in page
    assert 'src="http' not in page and 'href="http' not in page


def test_a_very_large_target_city_is_tested_on_a_sample_and_the_report_says_so(trained, events, tmp_path, monkeypatch):
    assert [ranks.most_requests(places) for places in (100, 5000, 10_000, 50_000, 10**6)] == [
        20_000,
        20_000,
        10_000,
        2000,
        2000,
    ]
    monkeypatch.setattr(ranks, "MOST_REQUESTS", 30)
    sampled, whole = open_pipeline(tmp_path, events, trained.config), ranks_of(trained).requests
    assert (sampled.summary.overall.requests, sampled.summary.sampled_from) == (30, {TARGET: len(whole)})
    assert len(ranks_of(sampled).requests.merge(whole)) == 30
    assert f"sample of 30 of its {len(whole)}" in conclusion(sampled.summary)
    assert "sample" not in conclusion(trained.summary)
