"""Small operations on weights that every training loop needs."""

from torch import Tensor
from torch.optim import Optimizer

from chaml_core.models.base import Weights
from chaml_core.runtime.errors import ChamlError


def trainable(weights: Weights) -> Weights:
    return {name: value.detach().clone().requires_grad_() for name, value in weights.items()}


def frozen(weights: Weights) -> Weights:
    return {name: value.detach().clone() for name, value in weights.items()}


def update_average(average: Weights, weights: Weights, steps: float) -> None:
    """Update in place an exponential moving average over about so many `steps`. With one or fewer, it is a copy."""
    for name, value in weights.items():
        average[name].lerp_(value.detach(), 1 / max(steps, 1))


def decay_toward(anchor: Weights, weights: Weights, share: float) -> None:
    """After AdamW has shrunk the `weights` by this `share`, make that a pull toward the `anchor` and not toward 0."""
    for name in anchor.keys() & weights.keys():
        weights[name].detach().add_(anchor[name], alpha=share)


def require_finite(loss: Tensor, setting: str) -> Tensor:
    if not loss.isfinite():
        raise ChamlError(f"Training diverged: the loss is {loss.item()}. Lower {setting}.")
    return loss


def optimiser_state(optimiser: Optimizer) -> dict[str, Weights]:
    """Return the optimiser's state as groups of tensors for a checkpoint."""
    return {f"optimiser.{index}": state for index, state in optimiser.state_dict()["state"].items()}


def restore_optimiser(optimiser: Optimizer, groups: dict[str, Weights]) -> None:
    state = {int(name.split(".")[1]): part for name, part in groups.items() if name.startswith("optimiser.")}
    optimiser.load_state_dict(optimiser.state_dict() | {"state": state})
