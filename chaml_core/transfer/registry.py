"""Pretrainings, adaptations and their presets, by name."""

from collections.abc import Mapping
from typing import Any

from chaml_core.runtime.registry import Registry
from chaml_core.transfer.base import Adaptation, Pretraining, TransferMethod
from chaml_core.transfer.finetuning import Finetune, FinetuneAfterRelay, Relay, TrainFromScratch
from chaml_core.transfer.maml import LocalSteps
from chaml_core.transfer.meta_learning import Caml, Chaml, Haml, HardCity, HardUser, Maml, Pooled
from chaml_core.transfer.no_transfer import NoAdaptation, RandomWeights
from chaml_core.transfer.s2meta import ControlledSteps, S2Meta

FROM_PRESET = "preset"
_MAML_FAMILY = {"maml": Maml, "hard-city": HardCity, "hard-user": HardUser, "haml": Haml, "caml": Caml, "chaml": Chaml}

PRETRAININGS = Registry[type[Pretraining]](
    "pretraining",
    "chaml.pretrainings",
    Pretraining,
    {"none": RandomWeights, "relay": Relay, "pooled": Pooled, **_MAML_FAMILY, "s2meta": S2Meta},
)
ADAPTATIONS = Registry[type[Adaptation]](
    "adaptation",
    "chaml.adaptations",
    Adaptation,
    {
        "none": NoAdaptation,
        "local-steps": LocalSteps,
        "finetune": Finetune,
        "after-relay": FinetuneAfterRelay,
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
        "finetune": TransferMethod("relay", "after-relay"),
        "pooled": TransferMethod("pooled", "finetune"),
        "s2meta": TransferMethod("s2meta", "s2meta"),
        **{name: TransferMethod(name, "local-steps") for name in _MAML_FAMILY},
    },
)


def transfer_method(settings: Mapping[str, Any]) -> TransferMethod:
    """The preset `transfer`, unless the settings `pretraining` and `adaptation` name others."""

    def chosen(part: str) -> str:
        name = settings[part]
        return getattr(TRANSFER_METHODS[settings["transfer"]], part) if name == FROM_PRESET else name

    return TransferMethod(chosen("pretraining"), chosen("adaptation"))
