"""The one config: the YAML file, the flow's parameters and, flattened, MLflow's parameters."""

import json
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, Self, TypeVar

import yaml
from pydantic import Field, ValidationError, model_validator

from chaml_core.data.config import RolesConfig, SampleConfig
from chaml_core.ingest.config import ReadConfig
from chaml_core.models.atst_lstm import AtstLstmConfig
from chaml_core.models.context_gru import ContextGruConfig
from chaml_core.models.din import DinConfig
from chaml_core.models.hgn import HgnConfig
from chaml_core.models.imtl import ImtlConfig
from chaml_core.models.neumf import NeumfConfig
from chaml_core.models.plspl import PlsplConfig
from chaml_core.models.relational.config import RelationalConfig
from chaml_core.runtime.errors import ChamlError
from chaml_core.runtime.settings import Settings, suggestion
from chaml_core.transfer.config import (
    AdaptConfig,
    CurriculumConfig,
    FinetuneConfig,
    HardnessConfig,
    MetaConfig,
    S2MetaConfig,
    TeacherConfig,
    TransferName,
    VectorConfig,
)

Config = TypeVar("Config", bound=Settings)


class RankingConfig(Settings):
    """Ranking a city's catalogue, in evaluation and in serving."""

    shortlist: int = Field(
        default=500, ge=10, description="In a larger catalogue, only this many likely places are scored."
    )


class GateConfig(Settings):
    """Registering a model, and moving the alias `champion`."""

    model_name: str = Field(
        default="chaml", pattern=r"^\w[\w.-]*$", description="Name of the MLflow experiment and registered model."
    )
    margin: float = Field(default=0.01, ge=0, description="NDCG@10 by which a challenger may trail the champion.")
    min_requests: int = Field(default=200, ge=1, description="Fresh requests needed to replace a champion.")
    may_drop_cities: bool = Field(default=False, description="Promote a model that lacks a city of the champion.")


class DaskConfig(Settings):
    """Where the per-city tasks run. With neither setting, on threads of this process. Results are the same."""

    workers: int = Field(default=0, ge=0, description="Start a Dask cluster of this many workers on this machine.")
    address: str | None = Field(
        default=None, description="A Dask scheduler, whose workers see the home folder under the same path."
    )

    @model_validator(mode="after")
    def _one_cluster(self) -> Self:
        if self.workers and self.address:
            raise ValueError("give workers, for a local cluster, or the address of a scheduler, but not both")
        return self


class TrainConfig(Settings):
    """Everything that a training run depends on, besides its events."""

    recommender: Literal["relational", "din", "neumf", "hgn", "atst-lstm", "plspl", "imtl", "context-gru"] = Field(
        default="relational", description="The network that is trained."
    )
    transfer: TransferName = Field(default="chaml", description="How base cities help the target cities.")
    steps: int = Field(default=600, ge=1, description="Training budget (M). Teachers and pretraining scale with it.")
    seed: int = Field(default=1, ge=0, description="With the data, it decides the weights on a given machine.")
    label: str = Field(default="", max_length=200, description="A few words shown with the run and its figures.")
    device: str = Field(default="cpu", pattern=r"^(cpu|cuda(:\d+)?)$", description="cpu, cuda or cuda:N.")
    precision: Literal["fp32", "bf16", "auto"] = Field(
        default="fp32", description="Of the networks. auto: bf16 where the hardware has it."
    )
    reading: ReadConfig = ReadConfig()
    roles: RolesConfig = RolesConfig()
    samples: SampleConfig = SampleConfig()
    relational: RelationalConfig = RelationalConfig()
    din: DinConfig = DinConfig()
    neumf: NeumfConfig = NeumfConfig()
    hgn: HgnConfig = HgnConfig()
    atst_lstm: AtstLstmConfig = AtstLstmConfig()
    plspl: PlsplConfig = PlsplConfig()
    imtl: ImtlConfig = ImtlConfig()
    context_gru: ContextGruConfig = ContextGruConfig()
    vectors: VectorConfig = VectorConfig()
    teachers: TeacherConfig = TeacherConfig()
    curriculum: CurriculumConfig = CurriculumConfig()
    hardness: HardnessConfig = HardnessConfig()
    meta: MetaConfig = MetaConfig()
    adapt: AdaptConfig = AdaptConfig()
    finetune: FinetuneConfig = FinetuneConfig()
    s2meta: S2MetaConfig = S2MetaConfig()
    ranking: RankingConfig = RankingConfig()
    gate: GateConfig = GateConfig()
    dask: DaskConfig = DaskConfig()

    def share_of_steps(self, budget: float) -> int:
        return math.ceil(budget * self.steps)


RECIPES: dict[str, dict[str, Any]] = {
    "default": {},
    "paper": {
        "recommender": "din",
        "steps": 50_000,
        "teachers": {"metric": "auc", "budget": 0.05, "rate": 0.001},
        "meta": {"rate": 0.001, "final_rate_share": 1, "weight_decay": 0, "averaging": 0, "select_by": "ndcg"},
        "adapt": {"steps": 1, "rate": 0.001, "scope": "all", "learn_rates": False},
        "finetune": {"relay_rate": 0.001, "after_relay_rate": 0.001},
        "curriculum": {"start_share": 0.5, "switch_at": 0.5},
        "hardness": {"keep_users": 0.5, "keep_cities": 0.5},
    },
}


def make_config(*layers: Mapping[str, Any]) -> TrainConfig:
    return from_layers(TrainConfig, RECIPES, layers)


def from_layers(kind: type[Config], recipes: Mapping[str, Any], layers: Sequence[Mapping[str, Any]]) -> Config:
    """Merge `layers`, later ones winning, over the recipe that their key `recipe` names."""
    given = merged(*layers)
    recipe = str(given.pop("recipe", "default"))
    if recipe not in recipes:
        raise ChamlError(f"There is no recipe {recipe!r}. {suggestion(recipe, recipes)}")
    try:
        return kind.model_validate(merged(recipes[recipe], given))
    except ValidationError as error:
        raise ChamlError(describe_invalid(error)) from None


def describe_invalid(error: ValidationError) -> str:
    return " ".join(
        f"{'.'.join(map(str, problem['loc'])) or 'config'}: {problem['msg'].removeprefix('Value error, ')}"
        for problem in error.errors()
    )


def read_config_file(path: Path) -> dict[str, Any]:
    values = _parse_yaml(path.read_bytes(), str(path)) or {}
    if not isinstance(values, dict):
        raise ChamlError(f"{path} must hold settings as `key: value` lines.")
    return values


def parse_assignments(assignments: Sequence[str]) -> dict[str, Any]:
    """Turn `meta.rate=0.01` into `{"meta": {"rate": "0.01"}}`."""
    layers = []
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not equals:
            raise ChamlError(f"--set takes KEY=VALUE, such as meta.rate=0.01, not {assignment!r}.")
        value: Any = _parse_yaml(text, f"--set {key}") if text.startswith(("[", "{")) or text == "null" else text
        for part in reversed(key.split(".")):
            value = {part: value}
        layers.append(value)
    return merged(*layers)


def flatten(values: Mapping[str, Any], prefix: str = "") -> dict[str, str]:
    """The inverse of `parse_assignments`."""
    flat: dict[str, str] = {}
    for key, value in values.items():
        if isinstance(value, Mapping) and not prefix.startswith("reading"):
            flat |= flatten(value, f"{prefix}{key}.")
        else:
            flat[prefix + key] = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return flat


class _TextLoader(yaml.SafeLoader):
    """Leaves scalars as text for pydantic to read. YAML itself takes the cities `007` and `No` for 7 and false."""

    yaml_implicit_resolvers = {  # noqa: RUF012
        first: [rule for rule in rules if rule[0].endswith((":null", ":merge"))]
        for first, rules in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }


def _parse_yaml(text: str | bytes, source: str) -> Any:
    try:
        return yaml.load(text, _TextLoader)
    except yaml.YAMLError as error:
        raise ChamlError(f"{source} is not valid YAML: {' '.join(str(error).split())}") from None


def merged(*layers: Mapping[str, Any]) -> dict[str, Any]:
    result: dict[str, Any] = {}
    for layer in layers:
        for key, value in layer.items():
            both = isinstance(value, Mapping) and isinstance(result.get(key), Mapping)
            result[key] = merged(result[key], value) if both else value
    return result
