import numpy as np
import pytest

from chaml_core.ranking.shortlist import highest


@pytest.mark.parametrize("seed", range(40))
def test_the_highest_are_those_of_a_stable_sort(seed):
    rng = np.random.default_rng(seed)
    size = int(rng.integers(1, 400))
    spread = rng.lognormal(0, rng.choice([0, 1e-3, 1, 20]), (3, size)).round(rng.choice([1, 30]))
    values = np.where(rng.random((3, size)) < rng.choice([0, 0.3]), np.inf, spread).astype(np.float32)
    for count in {1, int(rng.integers(1, size + 1)), size}:
        expected = np.sort(np.argsort(-values, kind="stable")[:, :count])
        np.testing.assert_array_equal(highest(values, count), expected)
