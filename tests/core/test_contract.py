"""chaml's own parts meet the contracts that plug-ins inherit."""

from chaml_core.models.registry import RECOMMENDERS
from chaml_core.testing import CurriculumContract, RecommenderContract, TransferContract
from helpers import SMALL_NETWORKS


def suite(contract, title, **attributes):
    globals()[f"Test_{title}"] = type(f"Test_{title}", (contract,), attributes)


ROOM_FOR_THE_RINGS = [setting.replace("=8", "=24") for setting in SMALL_NETWORKS if setting.endswith("width=8")]
for name in RECOMMENDERS.built_in:
    settings = [*SMALL_NETWORKS, "relational.vector_width=4"]
    suite(RecommenderContract, name, name=name, settings=settings, learning_settings=ROOM_FOR_THE_RINGS)

suite(TransferContract, "none", settings=["transfer=none", "finetune.scratch_budget=1"])
suite(TransferContract, "finetune", settings=["transfer=finetune"])
suite(TransferContract, "s2meta", settings=["transfer=s2meta", "s2meta.rate=0.01"])
suite(TransferContract, "maml_with_finetuning", settings=["transfer=maml", "adaptation=finetune"])
suite(TransferContract, "pooled_with_local_steps", settings=["pretraining=pooled"])
suite(CurriculumContract, "teachers", settings=["curriculum.pacing=linear"])
suite(CurriculumContract, "random", settings=["curriculum={order: random, pacing: exponential}"])
