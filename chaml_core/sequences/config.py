"""Settings of `chaml sequence`: the YAML file, the flow's parameter and, flattened, MLflow's parameters."""

from collections.abc import Mapping
from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from chaml_core.ingest.config import ReadConfig
from chaml_core.runtime.config_layers import from_layers
from chaml_core.runtime.settings import Settings

READING = (
    "time_format",
    "date_order",
    "timezone",
    "encoding",
    "table",
    "max_bad_share",
    "keep_words",
    "trust",
    "rejects",
)


class ColumnsConfig(Settings):
    """The file's columns, by name or by position from 1."""

    user: str = Field(default="", description="Whose sequence a row is in.")
    time: str = Field(default="", description="When it happened.")
    item: str = Field(default="", description="What the GRU reads, such as a city.")
    target: str = Field(default="", description="The label to predict from the earlier rows, such as a country.")
    step_features: list[str] = Field(default=[], description="Features of a row, such as the kind of lodging.")
    sequence_features: list[str] = Field(default=[], description="Features of a user, such as the home country.")

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if missing := [f"--{role} COL" for role in ("user", "time", "item", "target") if not getattr(self, role)]:
            raise ValueError(f"give {' '.join(missing)}.")
        for features in (self.step_features, self.sequence_features):
            if repeated := [name for name in features if features.count(name) > 1]:
                raise ValueError(f"the feature {repeated[0]!r} is given twice.")
        return self


class TargetsConfig(Settings):
    """Which rows are predicted, and from what."""

    min_items: int = Field(default=2, ge=2, description="Rows that a user needs, the target included.")
    min_gap_days: float = Field(default=0, ge=0, description="Days between the last item and the target, at least.")
    train_on: Literal["all", "last"] = Field(default="all", description="Every target of a training user, or the last.")
    history: int = Field(default=32, ge=1, description="Latest items that are read.")
    days_since: Literal["doubling", "whole", "off"] = Field(
        default="doubling", description="Days since the previous item as a step feature: 0, 1, 2-3, 4-7..., or each."
    )


class SplitConfig(Settings):
    """Users are for training, validation or test, by a hash of their id."""

    valid_share: float = Field(default=0.15, gt=0, le=0.4, description="Users who stop training and pick the model.")
    test_share: float = Field(default=0.2, gt=0, le=0.4, description="Users on whom results are reported.")
    seed: int = Field(default=1, ge=0, description="Seed of the split. The training's seed leaves the split as it is.")


class NetworkConfig(Settings):
    """All five GRUs."""

    width: int = Field(default=32, ge=2, description="Width of every item and feature embedding.")
    hidden: int | None = Field(
        default=None, ge=1, description="Units in a layer. Empty: 32 to 512, by the data's size."
    )
    layers: int = Field(default=1, ge=1, description="GRU layers.")
    dropout: float = Field(default=0.4, ge=0, lt=1, description="Dropout on each layer's input and on the last state.")


class FitConfig(Settings):
    """Adam, in rounds of one pass over the data, but of 30 to 1,000 steps. Validation users pick the best round."""

    rate: float = Field(default=0.01, gt=0, description="Adam's learning rate.")
    weight_decay: float = Field(default=0.1, ge=0, description="Decoupled weight decay.")
    batch_size: int = Field(default=64, ge=1, description="Sequences in a step.")
    hide_share: float = Field(default=0.03, ge=0, lt=1, description="Share of values shown as unseen in training.")
    rounds: int = Field(default=60, ge=1, description="Most rounds.")
    patience: int = Field(default=5, ge=1, description="Stop after this many rounds without a lower validation loss.")


class SequenceConfig(Settings):
    """Everything that a run of `chaml sequence` depends on, besides its file."""

    columns: ColumnsConfig
    seed: int = Field(default=1, ge=0, description="With the data, it decides the weights on a given machine.")
    experiment: str = Field(default="chaml-sequence", pattern=r"^\w[\w.-]*$", description="The MLflow experiment.")
    reading: ReadConfig = ReadConfig()
    targets: TargetsConfig = TargetsConfig()
    split: SplitConfig = SplitConfig()
    network: NetworkConfig = NetworkConfig()
    fit: FitConfig = FitConfig()

    @field_validator("reading")
    @classmethod
    def _no_places(cls, reading: ReadConfig) -> ReadConfig:
        for name in reading.model_dump(exclude_defaults=True, exclude=set(READING)):
            raise ValueError(f"{name} has no meaning for sequences. These have: {', '.join(READING)}.")
        return reading


RECIPES: dict[str, dict[str, Any]] = {
    "default": {},
    "paper": {
        "targets": {"min_items": 3, "min_gap_days": 7, "train_on": "last", "days_since": "whole"},
        "network": {"width": 50, "hidden": 500, "layers": 2},
        "fit": {"rate": 0.001},
    },
}


def make_sequence_config(*layers: Mapping[str, Any]) -> SequenceConfig:
    return from_layers(SequenceConfig, RECIPES, [{"columns": {}}, *layers])
