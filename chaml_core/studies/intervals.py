"""A paired 95% interval over both users and training seeds."""

import numpy as np
from scipy.stats import t as student

from chaml_core.ranking.metrics import Difference


def over_users_and_seeds(differences: np.ndarray, user: np.ndarray) -> Difference:
    """The mean of `differences` [seeds, requests], whose requests belong to `user` [requests], numbered from 0.

    Users and seeds are crossed random effects. The variance between the seeds' means already holds the noise that is
    particular to a user under a seed, so the users add only what their own variance has beyond it. A few seeds
    may agree by chance, so the interval is never narrower than over users alone, which is all that one seed gives.
    """
    counts, mean = np.bincount(user), float(differences.mean())
    seeds, users = len(differences), len(counts)
    if users < 2:
        return Difference(mean=mean, low=None, high=None)
    by_seed = differences.mean(1)
    # What each user adds to the error of each seed's mean, [seeds, users].
    errors = (np.stack([np.bincount(user, row) for row in differences]) - by_seed[:, None] * counts) / len(user)
    of_users = users * errors.mean(0).var(ddof=1)
    half = _half_width((of_users, users))
    if seeds > 1:
        of_both = users**2 / (users - 1) * errors.var(0, ddof=1).mean() / seeds
        half = max(half, _half_width((by_seed.var(ddof=1) / seeds, seeds), (max(of_users - of_both, 0), users)))
    return Difference(mean=mean, low=mean - half, high=mean + half)


def _half_width(*terms: tuple[float, int]) -> float:
    """Of a sum of variances, each estimated from so many values: Student's t at Satterthwaite's degrees of freedom."""
    variance = sum(part for part, _ in terms)
    if variance < 1e-24:
        return 0.0
    freedom = variance**2 / sum(part**2 / (count - 1) for part, count in terms)
    return float(student.ppf(0.975, freedom) * np.sqrt(variance))
