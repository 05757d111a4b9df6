"""The course of a relay or of s2Meta: the record, the best validated weights so far, and the checkpoint file."""

from collections.abc import Callable
from pathlib import Path

from safetensors import SafetensorError, safe_open

from chaml_core.models.base import Weights
from chaml_core.pipeline.config import TrainConfig
from chaml_core.storage.tensor_files import group, save_tensors, ungroup
from chaml_core.transfer.maml import frozen
from chaml_core.transfer.meta_loop import Validate
from chaml_core.transfer.meta_state import MetaRecord, Validation


class Course:
    """Continues from `checkpoint`. With none, or a damaged one, it starts from `record` with nothing `kept`."""

    def __init__(
        self,
        record: MetaRecord,
        config: TrainConfig,
        validate: Validate,
        checkpoint: Path | None,
        on_validation: Callable[[MetaRecord], None],
    ) -> None:
        self._config, self._validate = config, validate
        self._checkpoint, self._on_validation = checkpoint, on_validation
        self.record = record
        self.kept: dict[str, Weights] = {}
        try:
            with safe_open(checkpoint or "", "pt") as file:
                self.record = MetaRecord.model_validate_json(file.metadata()["record"])
                self.kept = ungroup({name: file.get_tensor(name).clone() for name in file.keys()})  # noqa: SIM118
        except (FileNotFoundError, SafetensorError):
            pass

    def passes_validation(self, start: int, end: int) -> bool:
        """Whether the steps after `start`, up to `end`, reach one of `meta.validations` evenly spaced marks."""
        count, steps = self._config.meta.validations, self._config.steps
        return end * count // steps > start * count // steps

    def keep(self, weights: Weights, state: dict[str, Weights], *, validate: bool) -> None:
        """Save `weights` and the method's other `state`. Of the weights that are validated, the best stay too."""
        record = self.record
        self.kept |= state | {"weights": weights}
        if validate:
            ndcg, likelihood = self._validate(frozen(weights))
            record.validations.append(Validation(step=len(record.steps), ndcg=ndcg, likelihood=likelihood))
            figures = [getattr(validation, self._config.meta.select_by) for validation in record.validations]
            if figures[-1] == max(figures):
                record.best_step, self.kept["best"] = len(record.steps), frozen(weights)
        if self._checkpoint:
            save_tensors(group(self.kept), self._checkpoint, {"record": record.model_dump_json()})
        if validate:
            self._on_validation(record)
