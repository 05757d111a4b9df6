"""Random streams named by their purpose. Nothing reads or sets a global seed."""

import hashlib
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor

_GLOBAL_RNG_LOCK = threading.RLock()


def make_seed(*parts: object) -> int:
    return int.from_bytes(hashlib.blake2b(repr(parts).encode(), digest_size=8).digest()) >> 1


def make_rng(*parts: object) -> torch.Generator:
    """Return the stream for, say, `(seed, "meta", step)`. A resumed run can name it again, so it is never stored."""
    return torch.Generator().manual_seed(make_seed(*parts))


@contextmanager
def global_rng_untouched() -> Iterator[None]:
    """For building a network: layers draw their default weights, which are never used, from PyTorch's global stream."""
    with _GLOBAL_RNG_LOCK, torch.random.fork_rng(devices=[]):
        yield


def draw_index(count: int, rng: torch.Generator) -> int:
    return int(torch.randint(count, (), generator=rng))


def _fast(rng: torch.Generator) -> np.random.SFC64:
    """A stream that `rng` seeds, and that is several times faster."""
    return np.random.SFC64(draw_index(2**62, rng))


def shuffled(values: Tensor, rng: torch.Generator) -> Tensor:
    return values[torch.randperm(len(values), generator=rng)]


def uniform(shape: tuple[int, ...], rng: torch.Generator) -> Tensor:
    return torch.from_numpy(np.random.Generator(_fast(rng)).random(shape, np.float32))


def choose(total: int, count: int, rng: torch.Generator) -> Tensor:
    """Up to `count` distinct numbers below `total`, without shuffling them all."""
    return torch.from_numpy(np.random.Generator(_fast(rng)).choice(total, min(count, total), replace=False))


def priority_sample(weights: Tensor, count: int, rng: torch.Generator) -> tuple[Tensor, Tensor]:
    """Draw `count` columns of `weights` [..., N] without replacement (priority sampling).

    Returns the columns and the chance that each had of being drawn, 0 for a column of weight 0.
    Dividing by that chance makes a sum over the sample an unbiased estimate of the sum over all columns.
    """
    if weights.shape[-1] <= count:
        return torch.arange(weights.shape[-1]).expand_as(weights), (weights > 0).to(weights.dtype)
    priority = weights / (1 - uniform(weights.shape, rng))
    top = priority.topk(count + 1)
    columns = top.indices[..., :count]
    threshold = top.values[..., count:].clamp(min=1e-30)
    return columns, (weights.gather(-1, columns) / threshold).clamp(max=1)
