"""Where a network runs, and at what precision. Features, sampling and the optimiser stay on the CPU in fp32."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from chaml_core.runtime.errors import ChamlError
from chaml_core.runtime.randomness import draw_index


@dataclass(frozen=True)
class Hardware:
    device: str = "cpu"
    bf16: bool = False

    @classmethod
    def resolve(cls, device: str, precision: str) -> "Hardware":
        """Falls back to the CPU, so that a model from a GPU serves anywhere. Training calls `require_device` first."""
        device = device if _has_device(device) else "cpu"
        return cls(device, precision == "bf16" or (precision == "auto" and has_bf16(device)))

    def arithmetic(self) -> AbstractContextManager[object]:
        """Compute at this precision. Autocast's cache of weights is off, since any thread may clear it for all."""
        kind = torch.device(self.device).type
        return torch.autocast(kind, torch.bfloat16, cache_enabled=False) if self.bf16 else nullcontext()

    def device_rng(self, rng: torch.Generator | None) -> torch.Generator | None:
        """`rng`, or a stream on the device that it seeds."""
        if rng is None or self.device == "cpu":
            return rng
        return torch.Generator(self.device).manual_seed(draw_index(2**62, rng))


def _has_device(device: str) -> bool:
    return device == "cpu" or (torch.device(device).index or 0) < _usable_gpus()


def _usable_gpus() -> int:
    """PyTorch also counts GPUs that it cannot use, such as those with too old a driver."""
    return torch.cuda.device_count() if torch.cuda.is_available() else 0


def require_device(device: str) -> None:
    if not _has_device(device):
        cause = f"it can use {_usable_gpus()} GPUs" if torch.version.cuda else "it was built without CUDA"
        raise ChamlError(f"device={device} cannot be used by PyTorch {torch.__version__}: {cause}. Set device=cpu.")


def has_bf16(device: str) -> bool:
    """Say whether the hardware has bf16. Without it bf16 is emulated, at about a quarter of fp32's speed."""
    if device != "cpu":
        with torch.cuda.device(device):
            return torch.cuda.is_bf16_supported(including_emulation=False)
    found = torch.cpu.get_capabilities()
    return any(found.get(name) for name in ("avx512_bf16", "amx_bf16", "bf16"))


def _is_autocast(values: Tensor) -> bool:
    kind = values.device.type
    return torch.amp.is_autocast_available(kind) and torch.is_autocast_enabled(kind)


def in_working_precision(values: Tensor) -> Tensor:
    """Lower `values` to autocast's precision, which autocast itself does only for the inputs of matrix products."""
    return values.bfloat16() if _is_autocast(values) else values


def in_full_precision(layer: nn.Linear, values: Tensor) -> Tensor:
    """Apply a last layer in fp32, since bf16 has so few values that scores would tie."""
    if not _is_autocast(values):
        return layer(values)
    with torch.autocast(values.device.type, enabled=False):
        return layer(values.float())
