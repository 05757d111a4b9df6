"""Pretrainings, adaptations and their presets, by name."""

from collections.abc import Mapping
from typing import Any

from chaml_core.runtime.registry import Registry
from chaml_core.transfer.base import Adaptation, NoAdaptation, NoPretraining, Pretraining, TransferMethod
from chaml_core.transfer.finetuning import (
    Finetune,
    FinetuneAfterSequential,
    FinetunePretrained,
    SequentialPretraining,
    TrainFromScratch,
)
from chaml_core.transfer.maml import LocalSteps
from chaml_core.transfer.meta_learning import Caml, Chaml, Haml, HardCity, HardUser, Maml, Pooled
from chaml_core.transfer.s2meta import ControlledSteps, S2Meta

FROM_PRESET = "preset"
_MAML_FAMILY = {"maml": Maml, "hard-city": HardCity, "hard-user": HardUser, "haml": Haml, "caml": Caml, "chaml": Chaml}

PRETRAININGS = Registry[type[Pretraining]](
    "pretraining",
    "chaml.pretrainings",
    Pretraining,
    {"none": NoPretraining, "relay": SequentialPretraining, "pooled": Pooled, **_MAML_FAMILY, "s2meta": S2Meta},
)
ADAPTATIONS = Registry[type[Adaptation]](
    "adaptation",
    "chaml.adaptations",
    Adaptation,
    {
        "none": NoAdaptation,
        "local-steps": LocalSteps,
        "finetune": Finetune,
        "after-relay": FinetuneAfterSequential,
        "from-pretrained": FinetunePretrained,
        "from-scratch": TrainFromScratch,
        "s2meta": ControlledSteps,
    },
)
TRANSFER_METHODS = Registry[TransferMethod](
    "transfer method",
    "chaml.transfer_methods",
    TransferMethod,
    {
        "none": TransferMethod("none", "from-scratch"),
        "pretrained": TransferMethod("none", "from-pretrained"),
        "finetune": TransferMethod("relay", "after-relay"),
        "pooled": TransferMethod("pooled", "finetune"),
        "s2meta": TransferMethod("s2meta", "s2meta"),
        **{name: TransferMethod(name, "local-steps") for name in _MAML_FAMILY},
    },
)


def transfer_method(settings: Mapping[str, Any]) -> TransferMethod:
    """Return the preset that `transfer` names, with any part that `pretraining` or `adaptation` replaces."""

    def chosen(part: str) -> str:
        name = settings[part]
        return getattr(TRANSFER_METHODS[settings["transfer"]], part) if name == FROM_PRESET else name

    return TransferMethod(chosen("pretraining"), chosen("adaptation"))
