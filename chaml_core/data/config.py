"""Settings for the cities' roles and for how events become samples."""

from datetime import datetime
from typing import Literal, Self

from pydantic import Field, model_validator

from chaml_core.runtime.settings import Settings

Role = Literal["base", "valid", "target", "unused"]


class RolesConfig(Settings):
    """Which cities teach, which choose the checkpoint and which are tested. The rest get a role by size."""

    base: list[str] = Field(default=[], description="Cities with plenty of data, to learn from.")
    valid: list[str] = Field(default=[], description="Cities that choose the checkpoint.")
    target: list[str] = Field(default=[], description="Cities with little data, on which results are reported.")
    min_users: int = Field(default=5, ge=2, description="A city needs this many users with a training sample.")
    min_samples: int = Field(default=50, ge=10, description="A city needs this many training samples.")

    @model_validator(mode="after")
    def _one_role_a_city(self) -> Self:
        given: dict[str, str] = {}
        for role in ("base", "valid", "target"):
            for city in getattr(self, role):
                if given.setdefault(city, role) != role:
                    raise ValueError(f"{city!r} is given two roles, {given[city]} and {role}")
        return self


class UserSplitConfig(Settings):
    """The paper's split, read when `samples.split` is `user`."""

    last_records: int = Field(default=10, ge=3, description="Records kept of each user.")
    min_history: int = Field(default=5, ge=1, description="Records before a user's first sample.")  # m in Eq. 1
    support: int = Field(default=2, ge=1, description="A user's first samples are for adapting, the rest for testing.")
    max_base_users: int = Field(default=20_000, ge=2, description="Users kept in a base city.")
    max_other_users: int = Field(default=500, ge=2, description="Users kept in any other city.")

    @model_validator(mode="after")
    def _leaves_a_query(self) -> Self:
        if self.last_records <= self.min_history + self.support:
            raise ValueError("last_records must be above min_history + support, or no record is left as a query")
        return self


class SampleConfig(Settings):
    """How events are split into training and test."""

    split: Literal["time", "user"] = Field(
        default="time", description="`time`: one cut for all cities. `user`: the paper's split within each user."
    )
    cut: datetime | None = Field(
        default=None, description="Events from this time on are the test (UTC if no zone). Empty: use test_share."
    )
    test_share: float = Field(default=0.15, gt=0, lt=1, description="Share of all events, the latest, to test on.")
    steady_share: float = Field(
        default=0.05,
        ge=0,
        description="A home folder keeps its last cut, and so its starting weights, until this share of events is new.",
    )
    min_history: int = Field(default=1, ge=1, description="Earlier events that a sample needs.")  # m in Eq. 1
    support_share: float = Field(default=0.4, gt=0, lt=1, description="A user's earliest samples that are support.")
    user_split: UserSplitConfig = UserSplitConfig()
