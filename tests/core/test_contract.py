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


def transfer_suite(title, settings):
    suite(TransferContract, title, settings=[*settings, "relational.query_requests=64", "relational.candidates=16"])


transfer_suite("none", ["transfer=none", "finetune.scratch_budget=0.25"])
transfer_suite("finetune", ["transfer=finetune"])
transfer_suite("s2meta", ["transfer=s2meta", "s2meta.rate=0.01"])
transfer_suite("maml_with_finetuning", ["transfer=maml", "adaptation=finetune"])
transfer_suite("pooled_with_local_steps", ["pretraining=pooled"])
suite(CurriculumContract, "teachers", settings=["curriculum.pacing=linear"])
suite(CurriculumContract, "random", settings=["curriculum={order: random, pacing: exponential}"])
