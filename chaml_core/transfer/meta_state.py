"""Everything that the meta loop has to remember, and its checkpoint file."""

from dataclasses import dataclass
from pathlib import Path

import torch
from pydantic import BaseModel
from safetensors import SafetensorError, safe_open

from chaml_core.models.base import Weights
from chaml_core.storage.tensor_files import group, save_tensors, ungroup
from chaml_core.transfer.sampler import Task


class StepRecord(BaseModel):
    loss: float
    pool: int
    cities: list[int]
    users: int
    new_users: int | None = None  # those that stage 1 really replaced before this step
    new_cities: int | None = None  # likewise stage 2


class Validation(BaseModel):
    step: int
    ndcg: float
    likelihood: float


class MetaRecord(BaseModel):
    """The course of a meta-training. `cities` are easiest first, and the steps refer to them by position."""

    cities: list[str]
    steps: list[StepRecord] = []
    validations: list[Validation] = []
    best_step: int = 0


@dataclass
class MetaState:
    """Random state is not here, because each step's stream is named by the seed and the step."""

    record: MetaRecord
    weights: Weights
    average: Weights
    best: Weights
    optimiser: torch.optim.Optimizer
    tasks: list[Task]  # of the next step: the hard users and cities
    previous_tasks: list[Task]

    def save(self, path: Path) -> None:
        parts = {"weights": self.weights, "average": self.average, "best": self.best}
        parts |= {f"optimiser.{index}": state for index, state in self.optimiser.state_dict()["state"].items()}
        for name in ("tasks", "previous_tasks"):
            parts[name] = {
                str(index): torch.cat([torch.tensor([task.city, task.episode]), task.users])
                for index, task in enumerate(getattr(self, name))
            }
        save_tensors(group(parts), path, {"record": self.record.model_dump_json()})

    def restore(self, path: Path) -> None:
        """Continue from `path`. With no checkpoint, or a damaged one, training starts over."""
        try:
            with safe_open(path, "pt") as file:
                self.record = MetaRecord.model_validate_json(file.metadata()["record"])
                parts = ungroup({name: file.get_tensor(name).clone() for name in file.keys()})  # noqa: SIM118
        except (FileNotFoundError, SafetensorError):
            return
        for name, value in self.weights.items():
            value.detach().copy_(parts["weights"][name])
        self.average, self.best = parts["average"], parts["best"]
        moments = {int(name.split(".")[1]): state for name, state in parts.items() if name.startswith("optimiser.")}
        self.optimiser.load_state_dict(self.optimiser.state_dict() | {"state": moments})
        for name in ("tasks", "previous_tasks"):
            rows = [parts[name][str(index)] for index in range(len(parts[name]))]
            setattr(self, name, [Task(int(row[0]), int(row[1]), row[2:]) for row in rows])
