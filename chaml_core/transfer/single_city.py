"""Plain training on one city, split by users: a teacher (Eq. 10), fine-tuning, or training from scratch."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from chaml_core.data.city import City
from chaml_core.models.base import Batch, Episode, Recommender, Weights
from chaml_core.runtime.cores import one_thread
from chaml_core.runtime.errors import ChamlError
from chaml_core.runtime.progress import progress
from chaml_core.runtime.randomness import draw_index, make_rng, shuffled
from chaml_core.transfer.weights import frozen, require_finite, trainable

VALIDATIONS = 5
VALID_BATCHES = 4
USERS_A_STEP = 256
HELD_OUT_SHARE = 0.2

Metric = Callable[[list[Tensor], list[Batch]], float]


@dataclass(frozen=True)
class Fit:
    weights: Weights  # those that scored best on the held-out users
    curve: dict[int, float]  # step -> score
    steps: list[tuple[float, int]]  # each one's loss and number of users


def training_episodes(recommender: Recommender, city: City, seed: int) -> Sequence[Episode]:
    episodes = recommender.episodes(city, seed)
    if not episodes:
        raise ChamlError(f"{city.name} has nothing to learn from: no later event is at a place visited before.")
    return episodes


@one_thread()
def fit_city(
    recommender: Recommender,
    weights: Weights,
    city: City,
    steps: int,
    learning_rate: float,
    rate_setting: str,
    seed: int,
    metric: Metric | None = None,
    valid_share: float = HELD_OUT_SHARE,
    users: int = USERS_A_STEP,
) -> Fit:
    """Run Adam from `weights`. With no `metric`, the loss is the score. If it diverges, `rate_setting` is named."""
    rng = make_rng(seed, "fit", city.name)
    episodes = list(training_episodes(recommender, city, seed))
    everyone = shuffled(torch.cat([episode.users for episode in episodes]).bincount().nonzero()[:, 0], rng)
    held_out = torch.zeros(int(everyone.max()) + 1, dtype=torch.bool)
    held_out[everyone[: max(round(valid_share * len(everyone)), 1)]] = True

    def with_users(*, held: bool) -> list[tuple[Episode, Tensor]]:
        pairs = [(episode, episode.users[held_out[episode.users] == held]) for episode in episodes]
        return [(episode, users) for episode, users in pairs if len(users)]

    def draw(source: list[tuple[Episode, Tensor]]) -> Batch:
        episode, among = source[draw_index(len(source), rng)]
        return episode.mixed(shuffled(among, rng)[:users], rng)

    training, validating = with_users(held=False), with_users(held=True)
    valid = [draw(validating) for _ in range(VALID_BATCHES)]

    @torch.no_grad()
    def score() -> float:
        scores = [recommender.scores(current, batch.inputs) for batch in valid]
        losses = [
            require_finite(recommender.loss(s, batch), rate_setting) * len(batch)
            for s, batch in zip(scores, valid, strict=True)
        ]
        return metric(scores, valid) if metric else -float(sum(losses)) / sum(map(len, valid))

    current = trainable(weights)
    optimiser = torch.optim.Adam(current.values(), learning_rate, fused=True)
    best, curve, taken = frozen(current), {0: score()}, []
    validated_steps = {-(-steps * part // VALIDATIONS) for part in range(1, VALIDATIONS + 1)}
    for step in progress(range(1, steps + 1 if training else 0), f"training on {city.name}"):
        batch = draw(training)
        optimiser.zero_grad()
        loss = require_finite(recommender.loss(recommender.scores(current, batch.inputs, rng), batch), rate_setting)
        loss.backward()
        optimiser.step()
        taken.append((loss.item(), len(batch.user.unique())))
        if step in validated_steps:
            curve[step] = score()
            if curve[step] == max(curve.values()):
                best = frozen(current)
    return Fit(best, curve, taken)
