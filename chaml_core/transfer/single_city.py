"""Plain training on one city until a held-out score levels off: a teacher (Eq. 10), or fine-tuning."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from chaml_core.data.city import City
from chaml_core.models.base import Batch, Episode, Recommender, Weights
from chaml_core.runtime.cores import one_thread
from chaml_core.runtime.errors import ChamlError
from chaml_core.runtime.progress import progress
from chaml_core.runtime.randomness import draw_index, make_rng, shuffled
from chaml_core.transfer.weights import decay_toward, frozen, require_finite, trainable, update_average

VALID_BATCHES = 4
USERS_A_STEP = 256
HELD_OUT_SHARE = 0.2
# Each check comes so many times later than the one before, so that the rule suits a run of any length.
CHECK_GROWTH = 1.4
LEAST_GAP = 2  # steps between checks
PATIENCE_STEPS = 20  # a score has levelled off when at least these steps, and half of all so far, gained nothing
CLEAR_GAIN = 0.1  # in the loss, divided by the root of the held-out requests

Source = list[tuple[Episode, Tensor]]  # episodes, each with the users who may be drawn


@dataclass(frozen=True)
class Schedule:
    steps: int  # at most
    learning_rate: float
    rate_setting: str  # is named if training diverges
    users: int = USERS_A_STEP
    least_gain: float = 0.001  # of the score; less is no gain
    weight_decay: float = 0  # decoupled
    averaging: float = 0  # what is scored and kept is a moving average over this share of the steps so far
    is_pretrained: bool = False  # if so, the weights decay toward their start, and only a clear gain replaces it


@dataclass(frozen=True)
class Fit:
    weights: Weights  # those with the best held-out score
    curve: dict[int, float]  # step -> score
    steps: list[tuple[float, int]]  # each one's loss and number of users
    levelled_off: bool  # else it ran out of steps


def training_episodes(recommender: Recommender, city: City, seed: int) -> Sequence[Episode]:
    episodes = recommender.episodes(city, seed)
    if not episodes:
        raise ChamlError(f"{city.name} has nothing to learn from: no later event is at a place visited before.")
    return episodes


def _draw(source: Source, users: int, rng: torch.Generator) -> Batch:
    episode, among = source[draw_index(len(source), rng)]
    return episode.mixed(shuffled(among, rng)[:users], rng)


def train_until_level(
    recommender: Recommender,
    weights: Weights,
    source: Source,
    score: Callable[[Weights], float],
    schedule: Schedule,
    rng: torch.Generator,
    may_stop: bool = True,
) -> Fit:
    """Run Adam from `weights` on batches from `source`. A higher `score` is better."""
    current, score = trainable(weights), torch.no_grad()(score)
    optimiser = torch.optim.AdamW(
        current.values(), schedule.learning_rate, weight_decay=schedule.weight_decay, fused=True
    )
    average, best, curve, taken = frozen(current), frozen(current), {0: score(current)}, []
    next_check, last_gain = LEAST_GAP, 0
    for step in progress(range(1, schedule.steps + 1 if source else 0), "training"):
        batch = _draw(source, schedule.users, rng)
        optimiser.zero_grad()
        loss = recommender.loss(recommender.scores(current, batch.inputs, rng), batch)
        require_finite(loss, schedule.rate_setting).backward()
        optimiser.step()
        if schedule.is_pretrained:
            decay_toward(weights, current, schedule.learning_rate * schedule.weight_decay)
        update_average(average, current, schedule.averaging * step)
        taken.append((loss.item(), len(batch.user.unique())))
        if step < min(next_check, schedule.steps):
            continue
        curve[step], next_check = score(average), max(math.ceil(step * CHECK_GROWTH), step + LEAST_GAP)
        if curve[step] == max(curve.values()):
            best = frozen(average)
        if curve[step] > curve[last_gain] + schedule.least_gain:
            last_gain = step
        if may_stop and step - last_gain >= max(PATIENCE_STEPS, last_gain):
            return Fit(best, curve, taken, levelled_off=True)
    return Fit(best, curve, taken, levelled_off=False)


@one_thread()
def fit_city(
    recommender: Recommender, weights: Weights, city: City, schedule: Schedule, seed: int, may_stop: bool = True
) -> Fit:
    """Train on most of a city's users, and keep the weights with the lowest loss on the others."""
    rng = make_rng(seed, "fit", city.name)
    episodes = list(training_episodes(recommender, city, seed))
    everyone = shuffled(torch.cat([episode.users for episode in episodes]).bincount().nonzero()[:, 0], rng)
    held_out = torch.zeros(int(everyone.max()) + 1, dtype=torch.bool)
    held_out[everyone[: max(round(HELD_OUT_SHARE * len(everyone)), 1)]] = True

    def with_users(*, held: bool) -> Source:
        pairs = [(episode, episode.users[held_out[episode.users] == held]) for episode in episodes]
        return [(episode, users) for episode, users in pairs if len(users)]

    validating = with_users(held=True)
    valid = [_draw(validating, schedule.users, rng) for _ in range(VALID_BATCHES * (1 + 2 * schedule.is_pretrained))]

    def score(current: Weights) -> float:
        losses = (recommender.loss(recommender.scores(current, batch.inputs), batch) * len(batch) for batch in valid)
        return -float(require_finite(torch.stack(list(losses)).sum(), schedule.rate_setting)) / sum(map(len, valid))

    fit = train_until_level(recommender, weights, with_users(held=False), score, schedule, rng, may_stop)
    # The batches may hold a request several times.
    requests = min(sum(map(len, valid)), HELD_OUT_SHARE * int((city.is_support | city.is_query).sum()))
    is_slight = max(fit.curve.values()) - fit.curve[0] < CLEAR_GAIN / math.sqrt(max(requests, 1))
    return replace(fit, weights=frozen(weights)) if schedule.is_pretrained and is_slight else fit
