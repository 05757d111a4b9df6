"""Recommenders by name."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

from chaml_core.data.signal_config import SignalConfig
from chaml_core.models.atst_lstm import AtstLstm
from chaml_core.models.base import Recommender
from chaml_core.models.context_gru import ContextGru
from chaml_core.models.din import Din
from chaml_core.models.hgn import Hgn
from chaml_core.models.imtl import Imtl
from chaml_core.models.neumf import Neumf
from chaml_core.models.plspl import Plspl
from chaml_core.models.relational.recommender import Relational
from chaml_core.runtime.hardware import Hardware
from chaml_core.runtime.randomness import global_rng_untouched
from chaml_core.runtime.registry import Registry
from chaml_core.runtime.settings import Settings

RECOMMENDERS = Registry[type[Recommender]](
    "recommender",
    "chaml.recommenders",
    Recommender,
    {
        "relational": Relational,
        "din": Din,
        "neumf": Neumf,
        "hgn": Hgn,
        "atst-lstm": AtstLstm,
        "plspl": Plspl,
        "imtl": Imtl,
        "context-gru": ContextGru,
    },
)


def section_of(name: str) -> str:
    """Where the recommender's own settings are in the config."""
    return name.replace("-", "_").replace(".", "_")


@dataclass(frozen=True)
class RecommenderSpec:
    """All that a recommender is built from, and so its cache key."""

    recommender_class: type[Recommender]
    config: Settings
    device: str
    precision: str
    signals: SignalConfig

    @classmethod
    def of(cls, settings: Mapping[str, Any]) -> Self:
        name = settings["recommender"]
        chosen = RECOMMENDERS[name]
        config = chosen.config_class.model_validate(settings.get(section_of(name), {}))
        signals = SignalConfig.model_validate(settings["signals"])
        return cls(chosen, config, settings["device"], settings["precision"], signals)

    def build(self, categories: int) -> Recommender:
        with global_rng_untouched():
            recommender = self.recommender_class(self.config, categories)  # type: ignore[arg-type]
            if self.signals.columns:
                recommender.use_signals(self.signals)
        recommender.hardware = Hardware.resolve(self.device, self.precision)
        return recommender

    @cached_property
    def vector_width(self) -> int:
        return self.build(0).vector_width
