import math

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from chaml_core.evaluation.intervals import paired_difference
from chaml_core.evaluation.traffic import compare
from chaml_core.ranking.metrics import mean_metrics, rank_of_answer
from chaml_core.runtime.errors import ChamlError
from chaml_core.runtime.randomness import make_rng, priority_sample
from chaml_core.transfer.teacher import auc


def rank(scores, answer):
    return rank_of_answer(torch.tensor([scores]), (torch.arange(len(scores)) == answer)[None]).item()


def test_metrics_equal_values_worked_out_on_paper():
    assert mean_metrics(np.array([1, 3, 7, 11, np.inf])) == pytest.approx(
        {
            "hr_at_1": 1 / 5,
            "hr_at_5": 2 / 5,
            "hr_at_10": 3 / 5,
            "ndcg_at_5": (1 + 1 / 2) / 5,
            "ndcg_at_10": (1 + 1 / 2 + 1 / 3) / 5,
            "mrr": (1 + 1 / 3 + 1 / 7 + 1 / 11) / 5,
        }
    )


@pytest.mark.parametrize("answer", [0, 100])
def test_a_constant_scorer_ranks_the_answer_last(answer):
    assert rank([0.5] * 101, answer) == 101


def test_a_score_that_is_not_a_number_is_an_error():
    with pytest.raises(ChamlError, match="not a number"):
        rank([0.5, math.nan], 0)


@given(st.lists(st.integers(-3, 3).map(float), min_size=1, max_size=30), st.data())
def test_rank_equals_scipys_worst_rank(scores, data):
    answer = data.draw(st.integers(0, len(scores) - 1))
    assert rank(scores, answer) == stats.rankdata(-np.array(scores), "max")[answer]


def test_auc_equals_the_mann_whitney_statistic():
    scores = torch.randint(6, (5, 201), generator=make_rng(1)).float()
    expected = [stats.mannwhitneyu(row[:1], row[1:151]).statistic / 150 for row in scores]
    assert auc(scores, torch.arange(200).expand(5, -1) < 150).tolist() == pytest.approx(expected)


def test_intervals_resample_users_and_not_requests():
    by_user = np.random.default_rng(0).normal(0.1, 1, 200)
    found = paired_difference(np.repeat(by_user, 25), np.repeat(np.arange(200), 25))
    expected = stats.ttest_1samp(by_user, 0).confidence_interval()
    assert (found.low, found.high) == pytest.approx((expected.low, expected.high), abs=0.015)
    assert paired_difference(np.ones(5), np.zeros(5)).low is None


def test_two_columns_of_ranks_are_compared_by_ndcg():
    ranks = pd.DataFrame({"user_id": ["a", "b"], "model/full": [1.0, 1], "revisit/full": [3.0, 3]})
    assert compare(ranks, "model/full", "revisit/full").mean == pytest.approx(0.5)


def test_a_priority_sample_estimates_a_sum_without_bias():
    weights, values = torch.arange(1.0, 41) ** 2, torch.rand(40, generator=make_rng(1))
    columns, chance = priority_sample(weights.sqrt().expand(40_000, -1), 8, make_rng(2))
    assert (values[columns] / chance).sum(1).mean().item() == pytest.approx(values.sum().item(), rel=0.01)
