"""Paired 95% intervals: over users, and over both users and training seeds."""

import numpy as np
from pydantic import BaseModel
from scipy.special import stdtrit

RESAMPLES = 2000


class Difference(BaseModel):
    """A mean difference with its 95% interval, which one user alone cannot give."""

    mean: float
    low: float | None
    high: float | None

    def __str__(self) -> str:
        interval = "no interval" if self.low is None else f"95% interval {self.low:+.3f} to {self.high:+.3f}"
        return f"{self.mean:+.3f} ({interval})"


def paired_difference(differences: np.ndarray, user: np.ndarray) -> Difference:
    """Bootstrap the mean of per-request `differences` by resampling users, whose requests are not independent."""
    user = np.unique(user, return_inverse=True)[1]
    sums, counts = np.bincount(user, differences), np.bincount(user)
    if len(counts) < 2:
        return Difference(mean=differences.mean(), low=None, high=None)
    rng = np.random.default_rng(0)
    draws = (rng.integers(len(counts), size=len(counts)) for _ in range(RESAMPLES))
    low, high = np.quantile([sums[drawn].sum() / counts[drawn].sum() for drawn in draws], [0.025, 0.975])
    return Difference(mean=differences.mean(), low=low, high=high)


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
    return float(stdtrit(freedom, 0.975) * np.sqrt(variance))
