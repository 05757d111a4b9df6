"""The base of every settings class."""

import difflib
from collections.abc import Iterable
from typing import Any

from pydantic import BaseModel, ConfigDict, model_validator


def suggestion(word: str, known: Iterable[str]) -> str:
    """Return a sentence that offers the nearest of `known`, or lists them when none is near."""
    names = sorted(known)
    by_folded = {name.casefold(): name for name in names}
    nearest = difflib.get_close_matches(word.casefold(), by_folded, n=1)
    if nearest:
        return f"Did you mean {by_folded[nearest[0]]!r}?"
    return "Choose from: " + ", ".join(names[:30]) + (", ..." if len(names) > 30 else ".")


class Settings(BaseModel):
    """Frozen and strict, so one object can be the file, the Prefect form, the cache key and MLflow's parameters."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, values: Any) -> Any:
        if isinstance(values, dict):
            for key in values:
                if key not in cls.model_fields:
                    raise ValueError(f"unknown setting {key!r}. {suggestion(str(key), cls.model_fields)}")
        return values
