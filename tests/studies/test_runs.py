import io
from dataclasses import replace
from types import SimpleNamespace

import pandas as pd
import pytest

from chaml_core.evaluation.study_results import HEADLINE, Failure
from chaml_core.evaluation.summary import summarise
from chaml_core.pipeline.training import Pipeline
from chaml_core.reports.study_conclusions import conclusions
from chaml_core.reports.study_plots import sweeps
from chaml_core.reports.study_report import study_files
from chaml_core.runtime.errors import ChamlError
from chaml_core.studies.design import make_design, with_seed
from chaml_core.studies.results import study_results
from chaml_core.studies.runs import study_run
from helpers import ranks_of

ODD = "=<i>50%_|</i>"
STUDY = f"""
seeds: 2
rows:
  taught: {{recommender: din}}
  "{ODD}": {{curriculum.order: largest-first}}
  alone: {{transfer: none}}
"""


@pytest.fixture(scope="module")
def study(open_study):
    runner, design, data = open_study(STUDY)
    runs = {row: {} for row in design.rows}
    for row, seed, config in design.runs():
        runs[row][seed] = study_run(runner, data, config)
    kinds = [path.name.split("-")[0] for path in runner.cache.root.iterdir() if path.is_dir()]
    return SimpleNamespace(runner=runner, design=design, data=data, runs=runs, kinds=kinds)


def ranked_at(study, **ranks):
    """The study's runs with every answer at one rank: `(validation, target)` for each seed of the named rows."""
    runs = {row: {} for row in study.runs}
    for row, by_seed in ranks.items():
        for seed, (valid, target) in enumerate(by_seed, 1):
            run = study.runs[row][seed]
            rank = run.requests["part"].map({"valid": valid, "target": target}).astype(float)
            runs[row][seed] = replace(run, requests=run.requests.assign(**{"model/full": rank}))
    return runs


def test_a_run_ranks_as_training_does_though_another_recommender_drew_its_candidates(study):
    config, run = with_seed(study.design.rows[ODD], 2), study.runs[ODD][2]
    tested = ranks_of(Pipeline(study.runner, study.data.dataset, config))
    pd.testing.assert_frame_equal(run.part("target")[tested.requests.columns].reset_index(drop=True), tested.requests)
    assert run.candidate_digest == summarise([tested]).candidate_digest


def test_runs_share_candidates_and_only_the_teachers_order_has_teachers(study):
    assert [study.kinds.count(kind) for kind in ("rules", "samples", "teacher", "refit")] == [2, 5, 2 * 3, 0]
    sizes = {city.name: city.samples for city in study.data.dataset.plan.cities}
    order = study.runs[ODD][1].history.cities
    assert order == sorted(order, key=sizes.get, reverse=True)


def test_another_study_reuses_the_run_and_its_time(study, open_study):
    runner, design, data = open_study("rows: {other: {recommender: din, label: again}}")
    run = study_run(runner, data, design.common)
    assert run.reused
    assert run.seconds == study.runs["taught"][1].seconds and min(run.seconds.values()) > 0


def test_an_interrupted_run_continues_from_its_checkpoint(study):
    config, seen = with_seed(study.design.rows[ODD], 3), []

    def interrupt(record):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        study_run(study.runner, study.data, config, interrupt)
    study_run(study.runner, study.data, config, lambda record: seen.append(len(record.steps)))
    assert seen == [6]


def test_the_best_is_picked_on_validation_cities_whatever_the_targets_say(study):
    results = study_results(study.design, ranked_at(study, taught=[(3, 1)] * 2, alone=[(1, 3)] * 2), [])
    valid, target = (results.rows[2].figures[part][HEADLINE] for part in ("valid", "target"))
    assert (results.best, results.as_good) == ("alone", [])
    assert study_files(results, [])["table.md"].startswith("Choose “alone”")
    assert (valid.difference.mean, valid.verdict, target.difference.mean, target.verdict) == (
        0.5,
        "better",
        -0.5,
        "worse",
    )


def test_of_rows_that_trained_alike_none_is_highest(study):
    results = study_results(study.design, ranked_at(study, taught=[(3, 3)] * 2, alone=[(3, 3)] * 2), [])
    assert conclusions(results)[0] == "A tie: “taught”, “alone” score exactly alike on the validation cities."


def test_seeds_that_disagree_give_no_verdict_and_a_single_seeds_is_labelled(study):
    results = study_results(study.design, ranked_at(study, taught=[(3, 3)] * 2, alone=[(1, 1), (3, 3)]), [])
    found = results.rows[2].figures["target"][HEADLINE]
    assert (found.mean, found.spread, found.verdict) == (0.75, pytest.approx(0.125**0.5), "cannot tell")
    assert results.as_good == ["taught"]
    assert conclusions(results)[0].startswith("A tie: “alone” is highest")
    assert results.sensitivity["valid"].detectable > 0.25 and "this study can detect" in " ".join(conclusions(results))

    failures = [Failure(row="alone", seed=2, error="it diverged")]
    results = study_results(study.design, ranked_at(study, taught=[(3, 3)] * 2, alone=[(1, 1)]), failures)
    assert (results.best, results.rows[2].figures["target"][HEADLINE].verdict) == ("taught", "better")
    table = study_files(results, [])["table.md"]
    assert "better over users alone" in table
    assert "alone (1 of 2 seeds)" in table
    assert "Failed: alone, seed 2: it diverged" in table


def test_runs_of_another_protocol_are_refused(study, open_study):
    runner, design, data = open_study("rows: {short: {transfer: none, ranking.shortlist: 10}}")
    other = study_run(runner, data, design.common)
    with pytest.raises(ChamlError, match="cannot be in one table"):
        study_results(study.design, study.runs | {"alone": {1: other}}, [])


def test_a_number_varied_alone_gets_a_curve_of_its_own(study):
    design = make_design("sensitivity", {}, "1")
    results = study_results(design, {row: {1: study.runs["alone"][1]} for row in design.rows}, [])
    found = {setting: list(rows) for setting, rows in sweeps(results).items()}
    assert found == {"meta.city_batch": [1, 2, 4, 8], "adapt.steps": [0, 1, 2, 5]}


def test_every_table_holds_the_figure_and_a_name_stays_text(study):
    files = study_files(study_results(study.design, study.runs, []), [])
    mean = sum(
        run.part("target")["model/sampled"].le(5).mean() / 2 for run in study.runs[ODD].values()
    )  # HR@5 among 1 + 100
    table = pd.read_csv(io.StringIO(files["table.csv"])).set_index(["row", "cities", "metric"])
    assert table.loc[(f"'{ODD}", "target", "sampled/hr_at_5"), "mean"] == pytest.approx(mean)
    assert rf"| =\<i\>50%\_\|\</i\> | {mean:.4f} ±" in " ".join(files["table.md"].split())
    assert rf"50\%\_\textbar{{}}\textless{{}}/i\textgreater{{}} & {mean:.4f} $\pm$" in files["table.tex"]
    assert f"=&lt;i&gt;50%_|&lt;/i&gt;</td><td>{mean:.4f} ±" in files["report.html"]
    assert "<i>" not in files["report.html"]
