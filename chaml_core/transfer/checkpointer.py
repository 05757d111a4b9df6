"""What every pretraining shares: its settings, its history, its best weights, and the file from which it resumes."""

import time
from collections.abc import Callable, Iterator, Sequence
from itertools import takewhile
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field
from safetensors import SafetensorError, safe_open

from chaml_core.models.base import Weights
from chaml_core.runtime.progress import progress
from chaml_core.runtime.settings import Settings
from chaml_core.storage.tensor_files import group, save_tensors, ungroup
from chaml_core.transfer.weights import frozen

SECONDS_BETWEEN_CHECKPOINTS = 2

State = dict[str, Weights]  # groups of tensors, by name
Validate = Callable[[Weights], tuple[float, float]]  # NDCG@10 and log-likelihood on the validation cities


class MetaConfig(Settings):
    """Training on the base cities."""

    rate: float = Field(default=0.012, gt=0, description="Adam's learning rate.")  # β
    pretrained_rate_share: float = Field(
        default=0.25, gt=0, description="From pretrained weights, the rate starts at this share of itself."
    )
    final_rate_share: float = Field(default=0.05, ge=0, le=1, description="The rate falls linearly to this share.")
    weight_decay: float = Field(default=0.3, ge=0, description="Decoupled weight decay, toward any pretrained weights.")
    second_order: bool = Field(default=True, description="Differentiate through the local steps.")
    city_batch: int = Field(default=4, ge=1, description="Cities in a step.")  # B_c
    user_batch: int = Field(default=256, ge=1, description="Users of each city in a step.")  # B_u
    cap_batches: bool = Field(
        default=True, description="Draw at most a third of a city's users, and leave a city of the pool out."
    )
    rich_episodes_share: float = Field(
        default=0,
        ge=0,
        le=1,
        description="Share of the steps that favour episodes with many users, less and less.",
    )
    averaging: float = Field(
        default=0.1, ge=0, le=1, description="Keep a moving average of the weights over this share of the steps."
    )
    validations: int = Field(default=8, ge=1, description="Checkpoints scored on the validation cities.")
    patience: int = Field(default=0, ge=0, description="Stop after this many of them with no gain; 0 never stops.")
    select_by: Literal["ndcg", "likelihood"] = Field(
        default="likelihood", description="The validation figure that picks the checkpoint."
    )
    select_margin: float = Field(
        default=0.01, ge=0, description="A later checkpoint is kept unless it trails by more than this share of it."
    )

    def rate_share(self, step: int, steps: int) -> float:
        return 1 - (1 - self.final_rate_share) * step / steps


class StepRecord(BaseModel):
    loss: float
    pool: int  # how many cities could be drawn
    cities: list[int]  # positions in `TrainingHistory.cities`
    users: int
    new_users: int | None = None  # those that stage 1 really replaced before this step
    new_cities: int | None = None  # likewise stage 2


class Validation(BaseModel):
    step: int
    ndcg: float
    likelihood: float


class TrainingHistory(BaseModel):
    cities: list[str]  # in the curriculum's order
    steps: list[StepRecord] = []
    validations: list[Validation] = []
    best_step: int = 0
    stopped_early: bool = False
    seconds: float = 0  # over all attempts

    @property
    def kept(self) -> Validation | None:
        return next((one for one in self.validations if one.step == self.best_step), None)


class Checkpointer:
    """Continues from the file at `path`. With none, or a damaged one, `step` is 0 and `state` is empty.

    Random state is never stored, because each step's stream is named by the seed and the step.
    """

    def __init__(
        self,
        cities: Sequence[str],
        total_steps: int,
        meta: MetaConfig,
        validate: Validate,
        path: Path | None,
        on_validation: Callable[[TrainingHistory], object],
    ) -> None:
        self._total_steps, self._meta = total_steps, meta
        self._validate, self._path, self._on_validation = validate, path, on_validation
        self.history = TrainingHistory(cities=list(cities))
        self.state: State = {}
        try:
            with safe_open(path or "", "pt") as file:
                self.history = TrainingHistory.model_validate_json(file.metadata()["history"])
                self.state = ungroup({name: file.get_tensor(name).clone() for name in file.keys()})  # noqa: SIM118
        except (FileNotFoundError, SafetensorError):
            pass
        self.best_weights = self.state.pop("best", {})
        self._saved_at = time.monotonic()
        self._began_at = self._saved_at - self.history.seconds

    @property
    def step(self) -> int:
        """How many steps are done."""
        return len(self.history.steps)

    def steps_left(self, title: str) -> Iterator[int]:
        """Yield the steps from `step` to the last, or until the validations run out of patience."""
        steps = progress(range(self.step, self._total_steps), title)
        return takewhile(lambda _: not self.history.stopped_early, steps)

    def record(self, steps: Sequence[StepRecord], weights: Weights, state: Callable[[], State]) -> None:
        """Note finished `steps`. When it is due, validate `weights`, and save the `state` that resuming needs."""
        due_before = self._validations_due()
        self.history.steps += steps
        is_validated = self._validations_due() > due_before
        if is_validated:
            self._keep_if_best(weights)
        self.history.seconds = time.monotonic() - self._began_at
        if self._path and (is_validated or time.monotonic() - self._saved_at > SECONDS_BETWEEN_CHECKPOINTS):
            tensors = group(state() | {"best": self.best_weights})
            save_tensors(tensors, self._path, {"history": self.history.model_dump_json()})
            self._saved_at = time.monotonic()
        if is_validated:
            self._on_validation(self.history)

    def consider_start(self, weights: Weights) -> None:
        """Keep these pretrained weights, unless a checkpoint does better on the validation cities."""
        if not self.history.validations:
            self._keep_if_best(weights)

    def _validations_due(self) -> int:
        """Validations are evenly spaced, and the last is at the last step."""
        return self.step * self._meta.validations // self._total_steps

    def _keep_if_best(self, weights: Weights) -> None:
        """Validate `weights`, and keep them if they score within the margin of the best so far."""
        ndcg, likelihood = self._validate(frozen(weights))
        self.history.validations.append(Validation(step=self.step, ndcg=ndcg, likelihood=likelihood))
        figures = [getattr(validation, self._meta.select_by) for validation in self.history.validations]
        best, best_at = max(zip(figures, (validation.step for validation in self.history.validations), strict=True))
        trails_start = self.step and not self.history.validations[0].step and figures[-1] <= figures[0]
        if figures[-1] >= best - self._meta.select_margin * abs(best) and not trails_start:
            self.history.best_step, self.best_weights = self.step, frozen(weights)
        # While a curriculum holds cities back, a score that stalls says nothing of what is to come.
        whole = sum(step.pool == len(self.history.cities) for step in self.history.steps)
        waiting_from = max(best_at, self.step - whole)
        since_best = sum(validation.step > waiting_from for validation in self.history.validations)
        self.history.stopped_early = 0 < self._meta.patience <= since_best and self.step < self._total_steps
