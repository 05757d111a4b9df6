"""The one config: the YAML file, the flow's parameters and, flattened, MLflow's parameters."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import ConfigDict, Field, create_model, model_validator

from chaml_core.data.config import RolesConfig, SampleConfig
from chaml_core.data.privacy import PrivacyConfig
from chaml_core.data.signal_config import SignalConfig
from chaml_core.ingest.config import ReadConfig
from chaml_core.models.registry import RECOMMENDERS, section_of
from chaml_core.pipeline.parts import Parts, settings_of_parts
from chaml_core.ranking.ranker import RankingConfig
from chaml_core.runtime.config_layers import from_layers
from chaml_core.runtime.registry import NameIn
from chaml_core.runtime.settings import Settings, form_layout
from chaml_core.transfer.registry import ADAPTATIONS, FROM_PRESET, PRETRAININGS, TRANSFER_METHODS, transfer_method

AUTO, SHIPPED, RANDOM = "auto", "shipped", "random"  # the values of `start_from` that name no model


class GateConfig(Settings):
    """Registering a model, and moving the alias `champion`."""

    model_name: str = Field(
        default="chaml", pattern=r"^\w[\w.-]*$", description="Name of the MLflow experiment and registered model."
    )
    margin: float = Field(
        default=0.01,
        ge=0,
        description="NDCG@10 by which a challenger may trail in one city. Overall it may trail by as much only when "
        "the champion's weights hold a forgotten user.",
    )
    min_requests: int = Field(default=200, ge=1, description="Fresh requests needed to replace a champion.")
    may_drop_cities: bool = Field(default=False, description="A city may vanish from the log and the model.")


class DaskConfig(Settings):
    """Where the per-city tasks, and a study's runs, go. With neither setting, this process. Results are the same."""

    workers: int = Field(default=0, ge=0, description="Start a Dask cluster of this many workers on this machine.")
    address: str | None = Field(
        default=None, description="A Dask scheduler, whose workers see the home folder under the same path."
    )

    @model_validator(mode="after")
    def _one_cluster(self) -> Self:
        if self.workers and self.address:
            raise ValueError("give workers, for a local cluster, or the address of a scheduler, but not both")
        return self


class _RunSettings(Settings):
    """The settings that belong to no one part."""

    recommender: Annotated[str, NameIn(RECOMMENDERS)] = Field(
        default="relational", description="The network that is trained."
    )
    transfer: Annotated[str, NameIn(TRANSFER_METHODS)] = Field(
        default="chaml", description="How base cities help the target cities: a pretraining with an adaptation."
    )
    pretraining: Annotated[str, NameIn(PRETRAININGS, FROM_PRESET)] = Field(
        default=FROM_PRESET, description="How base cities become starting weights. preset: as `transfer` says."
    )
    adaptation: Annotated[str, NameIn(ADAPTATIONS, FROM_PRESET)] = Field(
        default=FROM_PRESET, description="How the starting weights adapt to a city. preset: as `transfer` says."
    )
    start_from: str = Field(
        default=AUTO,
        min_length=1,
        description="The weights to start from: shipped, random, or a model's folder or URI. auto: the shipped ones, "
        "unless the network differs or the transfer is none.",
    )
    steps: int = Field(default=600, ge=1, description="Training steps. The time of a run grows with them.")
    seed: int = Field(default=1, ge=0, description="With the data, it decides the weights on a given machine.")
    label: str = Field(default="", max_length=200, description="A few words shown with the run and its figures.")
    device: str = Field(default="cpu", pattern=r"^(cpu|cuda(:\d+)?)$", description="cpu, cuda or cuda:N.")
    precision: Literal["fp32", "bf16", "auto"] = Field(
        default="fp32", description="Of the networks. auto: bf16 where the hardware has it."
    )
    reading: ReadConfig = ReadConfig()
    signals: SignalConfig = SignalConfig()
    roles: RolesConfig = RolesConfig()
    samples: SampleConfig = SampleConfig()
    ranking: RankingConfig = RankingConfig()
    privacy: PrivacyConfig = PrivacyConfig()
    gate: GateConfig = GateConfig()
    dask: DaskConfig = DaskConfig()


_BUILT_IN_SECTIONS, _PLUGIN_SECTIONS = settings_of_parts(_RunSettings.model_fields)
if TYPE_CHECKING:
    _AllSettings = _RunSettings
else:
    _AllSettings = create_model("_AllSettings", __base__=_RunSettings, **_BUILT_IN_SECTIONS, **_PLUGIN_SECTIONS)


_COMMON = [
    "label",
    "steps",
    "seed",
    "curriculum",
    "recommender",
    "transfer",
    "start_from",
    "roles",
    "gate",
    "privacy",
    "reading",
    "signals",
]
_NETWORKS = [section_of(name) for name in RECOMMENDERS.built_in]


class TrainConfig(_AllSettings):
    """Everything that a training run depends on, besides its events."""

    model_config = ConfigDict(title="Settings", json_schema_extra=form_layout(first=_COMMON, last=_NETWORKS))

    @model_validator(mode="after")
    def _parts_fit_together(self) -> Self:
        method = transfer_method(dict(self))
        if not issubclass(PRETRAININGS[method.pretraining], ADAPTATIONS[method.adaptation].needs_pretraining):
            raise ValueError(
                f"the adaptation {method.adaptation!r} needs what the pretraining {method.pretraining!r} lacks."
            )
        if self.signals.columns and not RECOMMENDERS[self.recommender].reads_signals:
            raise ValueError(f"the recommender {self.recommender!r} reads no features or weights. `relational` does.")
        return self

    @property
    def parts(self) -> Parts:
        return Parts.of(dict(self))

    def as_json(self) -> dict[str, Any]:
        """Without the sections of plug-ins that are not in use, so that it can be read where they are missing."""
        return self.model_dump(mode="json", exclude=set(_PLUGIN_SECTIONS) - self.parts.sections)

    @property
    def cache_key(self) -> object:
        """Dask changes where a run's tasks go, and never its results."""
        return self.as_json() | {"dask": None}, self.parts


RECIPES: dict[str, dict[str, Any]] = {
    "default": {},
    "paper": {
        "recommender": "din",
        "start_from": RANDOM,
        "steps": 50_000,
        "teachers": {"metric": "auc", "rate": 0.001},
        "meta": {
            "rate": 0.001,
            "final_rate_share": 1,
            "weight_decay": 0,
            "averaging": 0,
            "select_by": "ndcg",
            "select_margin": 0,
        },
        "adapt": {"steps": 1, "rate": 0.001, "scope": "all", "learn_rates": False},
        # Whatever the starting weights, a city trains at one rate, on the same batches and within the same budget.
        "finetune": dict.fromkeys(["rate", "scratch_rate", "relay_rate", "after_relay_rate"], 0.001)
        | dict.fromkeys(["budget", "scratch_budget", "after_relay_budget"], 0.1)
        | {"relay_users": 256, "scratch_weight_decay": 0, "scratch_averaging": 0},
        "curriculum": {"start_share": 0.5, "switch_at": 0.5},
        "hardness": {"keep_users": 0.5, "keep_cities": 0.5},
    },
}


def make_config(*layers: Mapping[str, Any]) -> TrainConfig:
    return from_layers(TrainConfig, RECIPES, layers)
