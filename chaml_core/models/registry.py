"""Recommenders by name."""

from collections.abc import Callable

from chaml_core.models.atst_lstm import AtstLstm
from chaml_core.models.base import Recommender
from chaml_core.models.context_gru import ContextGru
from chaml_core.models.din import Din
from chaml_core.models.hgn import Hgn
from chaml_core.models.imtl import Imtl
from chaml_core.models.neumf import Neumf
from chaml_core.models.plspl import Plspl
from chaml_core.models.relational.recommender import Relational
from chaml_core.pipeline.config import TrainConfig
from chaml_core.runtime.hardware import Hardware

RECOMMENDERS: dict[str, Callable[[TrainConfig, int], Recommender]] = {
    "relational": lambda config, categories: Relational(config.relational, categories),
    "din": lambda config, categories: Din(config.din, categories),
    "neumf": lambda config, categories: Neumf(config.neumf, categories),
    "hgn": lambda config, categories: Hgn(config.hgn, categories),
    "atst-lstm": lambda config, categories: AtstLstm(config.atst_lstm, categories),
    "plspl": lambda config, categories: Plspl(config.plspl, categories),
    "imtl": lambda config, categories: Imtl(config.imtl, categories),
    "context-gru": lambda config, categories: ContextGru(config.context_gru, categories),
}


def make_recommender(config: TrainConfig, categories: int) -> Recommender:
    recommender = RECOMMENDERS[config.recommender](config, categories)
    recommender.hardware = Hardware.resolve(config.device, config.precision)
    return recommender
