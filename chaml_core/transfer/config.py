"""Settings of the training stages."""

from dataclasses import dataclass
from typing import Literal, Self

from pydantic import Field, model_validator

from chaml_core.runtime.settings import Settings


@dataclass(frozen=True)
class Transfer:
    """How base cities become starting weights. The MAML methods are one loop with these parts on or off."""

    uses_base: bool = True
    meta: bool = True
    hard_users: bool = False
    hard_cities: bool = False
    curriculum: bool = False
    relay: bool = False  # in place of that loop, one base city after another
    controllers: bool = False  # in place of that loop and its local steps, s2Meta's


TransferName = Literal[
    "none", "finetune", "pooled", "maml", "s2meta", "hard-city", "hard-user", "haml", "caml", "chaml"
]
TRANSFERS: dict[TransferName, Transfer] = {
    "none": Transfer(uses_base=False, meta=False),
    "finetune": Transfer(meta=False, relay=True),
    "pooled": Transfer(meta=False),
    "maml": Transfer(),
    "s2meta": Transfer(meta=False, controllers=True),
    "hard-city": Transfer(hard_cities=True),
    "hard-user": Transfer(hard_users=True),
    "haml": Transfer(hard_users=True, hard_cities=True),
    "caml": Transfer(curriculum=True),
    "chaml": Transfer(hard_users=True, hard_cities=True, curriculum=True),
}


class VectorConfig(Settings):
    """NeuMF pretraining of each city's place vectors (appendix A.1.1)."""

    slice_share: float = Field(default=0.5, gt=0, lt=1, description="A city's earliest training events that it sees.")
    epochs: int = Field(default=20, ge=1, description="Most passes over that slice.")
    budget: float = Field(default=0.3, gt=0, description="Most steps, as a share of `steps`.")
    batch_size: int = Field(default=1024, ge=1, description="Visits in a step.")
    negatives: int = Field(default=4, ge=1, description="Negatives for each visit.")
    rate: float = Field(default=0.01, gt=0, description="Adam's learning rate.")


class TeacherConfig(Settings):
    """The teachers that measure each base city's difficulty (Eq. 10)."""

    metric: Literal["auc", "ndcg"] = Field(default="ndcg", description="Score on the held-out users (Φ).")
    budget: float = Field(default=0.04, gt=0, description="A teacher's steps, as a share of `steps`.")
    valid_share: float = Field(default=0.25, gt=0, lt=1, description="Share of the city's users held out.")
    rate: float = Field(default=0.005, gt=0, description="Adam's learning rate.")


class AdaptConfig(Settings):
    """Local steps of the meta methods (Eq. 5), in training and when adapting to a city."""

    steps: int = Field(default=1, ge=0, description="Local steps; 0 leaves the starting weights as they are.")
    rate: float = Field(default=0.02, gt=0, description="Local learning rate (α).")
    scope: Literal["all", "head", "city"] = Field(
        default="head", description="What adapts: every weight, the last layer, or one vector for the city."
    )
    learn_rates: bool = Field(default=True, description="Meta-learn a local rate for each parameter.")


class MetaConfig(Settings):
    """The loop over base cities (Eq. 6, Algorithm 1)."""

    rate: float = Field(default=0.012, gt=0, description="Adam's learning rate (β).")
    final_rate_share: float = Field(default=0.05, ge=0, le=1, description="The rate falls linearly to this share.")
    weight_decay: float = Field(default=0.3, ge=0, description="Decoupled weight decay.")
    second_order: bool = Field(default=True, description="Differentiate through the local steps.")
    city_batch: int = Field(default=4, ge=1, description="Cities in a step (B_c).")
    user_batch: int = Field(default=256, ge=1, description="Users of each city in a step (B_u).")
    cap_batches: bool = Field(
        default=True, description="Draw at most a third of a city's users, and leave a city of the pool out."
    )
    averaging: float = Field(
        default=0.1, ge=0, le=1, description="Keep a moving average of the weights over this share of the steps."
    )
    validations: int = Field(default=8, ge=1, description="Checkpoints scored on the validation cities.")
    select_by: Literal["ndcg", "likelihood"] = Field(
        default="likelihood", description="The validation figure that picks the checkpoint."
    )


class HardnessConfig(Settings):
    """Hardness-aware sampling (section 3.3.2)."""

    keep_users: float = Field(default=0.25, ge=0, le=1, description="Share of hardest users kept (k_u, Eq. 8).")
    keep_cities: float = Field(default=0.25, ge=0, le=1, description="Share of hardest cities kept (k_c, Eq. 9).")


class CurriculumConfig(Settings):
    """Which base cities may be drawn when, under `caml` and `chaml`. The defaults give Eq. 11."""

    order: Literal["easiest-first", "hardest-first", "largest-first", "random"] = Field(
        default="easiest-first", description="Which cities come first: by the teachers, by size, or by the seed."
    )
    pacing: Literal["single-step", "linear", "exponential"] = Field(
        default="single-step", description="How the pool grows from start_share to all the cities."
    )
    start_share: float = Field(default=0.5, gt=0, le=1, description="Share of the cities to start with (ξ).")
    switch_at: float = Field(default=0.15, ge=0, le=1, description="Share of the steps after which all join (η / M).")


class FinetuneConfig(Settings):
    """Training on one city with Adam, under `none`, `finetune` and `pooled`. Held-out users pick the best step."""

    budget: float = Field(default=0.02, ge=0, description="Steps under `pooled`, as a share of `steps`.")
    rate: float = Field(default=0.0005, gt=0, description="Learning rate under `pooled`.")
    scratch_budget: float = Field(default=0.1, gt=0, description="Steps under `none`, as a share of `steps`.")
    scratch_rate: float = Field(default=0.003, gt=0, description="Learning rate under `none`.")
    relay_rate: float = Field(default=0.003, gt=0, description="Learning rate in the relay of `finetune`.")
    relay_users: int = Field(default=64, ge=1, description="Users in a step under `finetune`; the paper has 256.")
    after_relay_budget: float = Field(default=0.05, ge=0, description="Steps after the relay, as a share of `steps`.")
    after_relay_rate: float = Field(default=0.003, gt=0, description="Learning rate after the relay.")


class S2MetaConfig(Settings):
    """s2Meta (Du et al., KDD 2019), whose learned controllers make the local updates and decide when to stop."""

    rate: float = Field(default=0.001, gt=0, description="Adam's learning rate; the stop controller gets half of it.")
    local_rate: float = Field(default=0.1, gt=0, lt=1, description="Where the input gates start; the authors use 0.5.")
    min_updates: int = Field(default=4, ge=0, description="Local updates before the stop controller may stop.")
    max_updates: int = Field(default=20, ge=1, description="Most local updates.")
    support_users: int = Field(default=32, ge=1, description="Users drawn afresh for each local update.")
    query_users: int = Field(default=48, ge=1, description="Users in a task's query.")

    @model_validator(mode="after")
    def _leaves_room_to_stop(self) -> Self:
        if self.min_updates > self.max_updates:
            raise ValueError(f"min_updates ({self.min_updates}) must not be above max_updates ({self.max_updates})")
        return self
