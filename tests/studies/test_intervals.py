import numpy as np
import pytest
from scipy import stats

from chaml_core.evaluation.intervals import Noise, over_users_and_seeds


def bounds(differences, user):
    found = over_users_and_seeds(np.asarray(differences), user)
    return found.low, found.high


def test_when_only_seeds_or_only_users_differ_it_is_students_interval():
    by_seed, by_user = np.array([0.01, 0.03, 0.02]), np.random.default_rng(0).normal(size=30)
    assert bounds(np.tile(by_seed[:, None], 30), np.arange(30)) == pytest.approx(
        stats.ttest_1samp(by_seed, 0).confidence_interval()
    )
    over_users = pytest.approx(stats.ttest_1samp(by_user, 0).confidence_interval())
    assert bounds([by_user], np.arange(30)) == over_users
    assert bounds([by_user.repeat(5)] * 3, np.arange(30).repeat(5)) == over_users  # a user's requests count once


def test_seeds_whose_means_agree_by_chance_leave_the_users_doubt():
    differences = np.random.default_rng(0).normal(size=(3, 30))
    differences -= differences.mean(1, keepdims=True)
    over_users = stats.ttest_1samp(differences.mean(0), 0).confidence_interval()
    assert bounds(differences, np.arange(30)) == pytest.approx(over_users)


def test_equal_rows_differ_by_nothing_and_one_user_gives_no_interval():
    assert bounds(np.zeros((3, 4)), np.arange(4)) == (0, 0)
    assert bounds(np.ones((3, 4)), np.zeros(4, int)) == (None, None)


@pytest.mark.parametrize(("of_users", "of_seeds", "of_both"), [(1, 0, 0.3), (0.1, 0.5, 0.1), (1, 0.15, 1), (0, 0, 1)])
def test_three_seeds_cover_the_truth_about_95_times_in_100_or_more(of_users, of_seeds, of_both):
    rng, covered = np.random.default_rng(1), []
    for _ in range(600):
        user = np.arange(100).repeat(rng.geometric(0.3, 100))
        effects = rng.normal(0, of_users, 100) + rng.normal(0, of_seeds, (3, 1)) + rng.normal(0, of_both, (3, 100))
        low, high = bounds(effects[:, user], user)
        covered.append(low <= 0 <= high)
    assert 0.92 <= np.mean(covered) < 1


def simulated_study(rng, seeds, of_users, of_seeds, of_both, difference=0):
    effects = rng.normal(0, of_users, 200) + rng.normal(0, of_seeds, (seeds, 1)) + rng.normal(0, of_both, (seeds, 200))
    return effects + difference, np.arange(200)


@pytest.mark.parametrize("spreads", [(1, 0, 0.3), (0.1, 0.2, 0.1), (0.3, 0.05, 1)])
def test_the_detectable_difference_is_found_about_four_times_in_five_as_is_half_of_it_with_more_seeds(spreads):
    rng = np.random.default_rng(2)

    def power(seeds, difference):
        return np.mean([bounds(*simulated_study(rng, seeds, *spreads, difference))[0] > 0 for _ in range(300)])

    noises = [Noise.of(*simulated_study(rng, 5, *spreads)) for _ in range(101)]
    typical = sorted(noises, key=lambda noise: noise.detectable(5))[50]
    least = typical.detectable(5)
    assert 0.65 < power(5, least) < 0.92
    seeds = typical.seeds_to_detect(least / 2, 100)
    assert (seeds is None) == (spreads[0] == 1)  # there the users decide
    assert power(seeds, least / 2) > 0.65 if seeds else power(100, least / 2) < 0.5
