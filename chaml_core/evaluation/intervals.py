"""Paired 95% intervals: over users, and over both users and training seeds."""

from dataclasses import dataclass

import numpy as np
from pydantic import BaseModel
from scipy.special import stdtrit

RESAMPLES, RESAMPLES_AT_ONCE = 2000, 25
POWER = 0.8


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
    rng, means = np.random.default_rng(0), []
    for _ in range(RESAMPLES // RESAMPLES_AT_ONCE):
        drawn = rng.integers(len(counts), size=(RESAMPLES_AT_ONCE, len(counts)))
        means.append(sums[drawn].sum(1) / counts[drawn].sum(1))
    low, high = np.quantile(means, [0.025, 0.975])
    return Difference(mean=differences.mean(), low=low, high=high)


@dataclass(frozen=True)
class Noise:
    """The variance of a mean difference, in parts. Users and seeds are crossed random effects."""

    users: int
    of_users: float  # what no number of seeds removes
    of_both: float  # under one seed: what is particular to a user under a seed
    of_seed: float | None  # under one seed, `of_both` included. One seed cannot show it

    @classmethod
    def of(cls, differences: np.ndarray, user: np.ndarray) -> "Noise | None":
        """`differences` is [seeds, requests], and `user` [requests] is numbered from 0. One user gives None."""
        counts = np.bincount(user)
        seeds, users, by_seed = len(differences), len(counts), differences.mean(1)
        if users < 2:
            return None
        # What each user adds to the error of each seed's mean, [seeds, users].
        errors = (np.stack([np.bincount(user, row) for row in differences]) - by_seed[:, None] * counts) / len(user)
        over_users = users * errors.mean(0).var(ddof=1)
        if seeds == 1:
            return cls(users, over_users, 0, None)
        of_both = min(users**2 / (users - 1) * errors.var(0, ddof=1).mean(), seeds * over_users)
        return cls(users, over_users - of_both / seeds, of_both, by_seed.var(ddof=1))

    def half_width(self, seeds: int) -> float:
        return self._margin(seeds, [0.975])

    def detectable(self, seeds: int) -> float:
        """The true difference whose 95% interval leaves out 0 in four of five such studies."""
        return self._margin(seeds, [0.975, POWER])

    def seeds_to_detect(self, difference: float, most: int) -> int | None:
        return next((seeds for seeds in range(2, most + 1) if self.detectable(seeds) <= difference), None)

    def _margin(self, seeds: int, levels: list[float]) -> float:
        """A few seeds may agree by chance, so the margin is never narrower than that over users alone."""
        over_users = _student_margin(levels, (self.of_users + self.of_both / seeds, self.users))
        if self.of_seed is None:
            return over_users
        return max(over_users, _student_margin(levels, (self.of_seed / seeds, seeds), (self.of_users, self.users)))


def over_users_and_seeds(differences: np.ndarray, user: np.ndarray) -> Difference:
    """Average `differences` [seeds, requests], with an interval. With one seed it is over users alone."""
    mean, noise = float(differences.mean()), Noise.of(differences, user)
    if noise is None:
        return Difference(mean=mean, low=None, high=None)
    half = noise.half_width(len(differences))
    return Difference(mean=mean, low=mean - half, high=mean + half)


def _student_margin(levels: list[float], *terms: tuple[float, int]) -> float:
    """Return Student's margin for a sum of `terms`, each a variance and its sample size (Welch-Satterthwaite)."""
    variance = sum(part for part, _ in terms)
    if variance < 1e-24:
        return 0.0
    freedom = variance**2 / sum(part**2 / (count - 1) for part, count in terms)
    return float(stdtrit(freedom, levels).sum() * np.sqrt(variance))
