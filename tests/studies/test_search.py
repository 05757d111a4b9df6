import pytest

from chaml_core.pipeline.config import make_config
from chaml_core.runtime.config_layers import read_config_file
from chaml_core.studies.search import Score, run_search, score_trial
from chaml_core.transfer.checkpointer import Validation
from helpers import VALID

SEARCH = """
settings: {{transfer: pooled, steps: 4, meta.rate: 1e-6}}
search:
  trials: {trials}
  space:
    meta.rate: {{low: 1e-4, high: 0.1, log: true}}
    meta.city_batch: {{low: 1, high: 2}}
    meta.averaging: [0, 0.1]
"""


def search(open_study, trials):
    runner, design, data = open_study(SEARCH.format(trials=trials))
    reused = []

    def score(*trial):
        entry = score_trial(runner, data, design, *trial)
        reused.append(entry.reused)
        return Score.of(entry)

    return run_search(design, design.study.search, score), reused


def test_a_search_resumes_never_touches_a_target_and_writes_a_config_for_training(open_study, tmp_path):
    first, _ = search(open_study, 1)
    longer, reused = search(open_study, 2)
    assert (longer.trials[:2], reused) == (first.trials, [True, True, False])
    assert longer.best.value == max(trial.value for trial in longer.trials) > longer.trials[0].value

    runner, _, data = open_study(SEARCH.format(trials=1))
    assert ("target" in data.roles, data.ranked) == (False, {VALID: "valid"})
    assert len(list(runner.cache.root.glob("samples-*/"))) == 4

    (tmp_path / "best.yaml").write_text(longer.files()["best.yaml"])
    config = make_config(read_config_file(tmp_path / "best.yaml"))
    assert (config, config.meta.rate) == (longer.config, longer.best.settings["meta.rate"])


def test_a_pruned_trial_stops_at_its_first_validation(open_study):
    runner, design, data = open_study(SEARCH.format(trials=1))
    config = design.common.model_copy(update={"steps": 8})
    score = Score.of(score_trial(runner, data, design, 9, config, lambda validations: True))
    assert (score.value, [validation.step for validation in score.validations]) == (None, [4])


@pytest.mark.parametrize("prune", [True, False])
def test_trials_below_the_median_are_pruned_and_a_failure_loses_no_other(open_study, prune):
    _, design, _ = open_study(SEARCH.format(trials=12) + f"  prune: {prune}")

    def falling(number, config, should_stop):
        if number == 2:
            raise MemoryError("too wide")
        validations = [Validation(step=3, ndcg=1 / (1 + abs(number - 1)), likelihood=0)]
        return Score(value=None if should_stop(validations) else validations[0].ndcg, validations=validations)

    results = run_search(design, design.study.search, falling)
    later = ["pruned" if prune else "complete"] * 8
    assert [trial.state for trial in results.trials] == [
        "complete",
        "complete",
        "failed",
        "complete",
        "complete",
        *later,
    ]
    assert (results.best.number, results.trials[2].error) == (1, "MemoryError: too wide")
