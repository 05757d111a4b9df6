"""Linear layers and dropout, in faster forms where they run on the CPU and outside `torch.func`'s transforms."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from chaml_core.runtime.randomness import draw_index, make_rng

# On AMD, PyTorch's MKL is never faster than NumPy's OpenBLAS, and on a Zen 4 it has two thirds of the rate.
NUMPY_IS_FASTER = torch.backends.mkl.is_available() and "AMD" in str(torch.cpu.get_capabilities().get("cpu_name"))
SMALLEST_PRODUCT = 1_000_000  # multiplications; below this the call costs more than it saves
SMALLEST_MASK_POOL = 1 << 20

_untransformed = ContextVar("untransformed", default=False)


@contextmanager
def untransformed() -> Iterator[None]:
    """A promise that no `vmap` is at work within, so that a tensor's memory can be read."""
    token = _untransformed.set(True)
    try:
        yield
    finally:
        _untransformed.reset(token)


def linear(values: Tensor, weight: Tensor, addend: Tensor | None = None) -> Tensor:
    """[N, out] `values @ weight.T + addend`, for `values` [N, in]. The addend is a bias [out], or [N, out]."""
    if addend is not None and not weight.shape[1]:
        return addend
    is_fp32 = values.dtype == weight.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    is_large = len(values) * weight.numel() >= SMALLEST_PRODUCT
    if NUMPY_IS_FASTER and _untransformed.get() and values.is_cpu and is_fp32 and is_large:
        return numpy_product(values, weight.T, addend)
    return values @ weight.T if addend is None else torch.addmm(addend, values, weight.T)


def numpy_product(left: Tensor, right: Tensor, addend: Tensor | None = None) -> Tensor:
    """`left @ right + addend`, with derivatives of any order."""
    return _Product.apply(left, right, addend) if torch.is_grad_enabled() else _multiply(left, right, addend)


def _multiply(left: Tensor, right: Tensor, addend: Tensor | None) -> Tensor:
    result = left.new_empty(len(left), right.shape[1])
    with np.errstate(all="ignore"):  # a loss that is not finite is reported where it is taken
        np.matmul(left.detach().numpy(), right.detach().numpy(), out=result.numpy())
    return result if addend is None else result.add_(addend)


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, left: Tensor, right: Tensor, addend: Tensor | None) -> Tensor:
        context.save_for_backward(left, right)
        return _multiply(left, right, addend)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (left, right), needs = context.saved_tensors, context.needs_input_grad
        return (
            _in_layout_of(left, gradient, right.T) if needs[0] else None,
            _in_layout_of(right, left.T, gradient) if needs[1] else None,
            gradient if needs[2] else None,  # autograd sums it to the addend's shape
        )


def _in_layout_of(model: Tensor, left: Tensor, right: Tensor) -> Tensor:
    """A gradient that is laid out like its tensor is added to it, and to others, in one straight pass."""
    return numpy_product(left, right) if model.stride(1) == 1 else numpy_product(right.T, left.T).T


def dropout(values: Tensor, probability: float, rng: torch.Generator | None) -> Tensor:
    """Apply dropout, unless `rng` is None. The probability is rounded to a 256th."""
    if rng is None or not probability:
        return values
    dropped, count = min(round(probability * 256), 255), values.numel()
    if not (_untransformed.get() and values.is_cpu):
        return values * _draw_mask(count, dropped, values.dtype, values.device, rng).view(values.shape)
    # Drawing is the slow part, so a mask is a random window of one long mask.
    pool = _mask_pool(max(2 << count.bit_length(), SMALLEST_MASK_POOL), dropped, values.dtype)
    start = draw_index(len(pool) - count, rng)
    return values * pool[start : start + count].view(values.shape)


@lru_cache(maxsize=8)
def _mask_pool(size: int, dropped: int, dtype: torch.dtype) -> Tensor:
    return _draw_mask(size, dropped, dtype, torch.device("cpu"), make_rng("dropout", size))


def _draw_mask(count: int, dropped: int, dtype: torch.dtype, device: torch.device, rng: torch.Generator) -> Tensor:
    """Draw a mask [count] with `dropped` zeros in 256, scaled to keep the mean. One 64-bit draw gives eight values."""
    words = torch.randint(-(2**63), 2**63 - 1, (-(-count // 8),), generator=rng, device=device)
    kept = words.view(torch.uint8)[:count] >= dropped
    return kept.view(torch.uint8).to(dtype).mul_(256 / (256 - dropped))
